from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_cssl.config.schema import ScheduleSettings
from stream_cssl.scheduling.boundaries import close_due_tasks
from stream_cssl.scheduling.thinning import chips_allowed
from stream_cssl.state.ledger import Ledger

SETTINGS = ScheduleSettings(min_chips=20, max_chips=100, max_age=timedelta(seconds=60))


def new_ledger():
    ledger = Ledger(None)
    ledger.migrate()
    return ledger


def store(ledger, chips, at):
    first = ledger.total("chips_stored") + 1
    ledger.execute("INSERT INTO shards VALUES (?, ?, ?, 0, '', ?)", f"chips/{first}", first, chips, at)
    ledger.count("chips_stored", chips)


def close(ledger, now, **options):
    return [(t.first_chip, t.last_chip, t.reason) for t in close_due_tasks(ledger, SETTINGS, now, **options)]


def test_a_backlog_becomes_several_tasks_once():
    ledger = new_ledger()
    store(ledger, 250, at=0)
    assert close(ledger, 1) == [(1, 100, "max_chips"), (101, 200, "max_chips")]
    assert close(ledger, 59) == []
    assert close(ledger, 60) == [(201, 250, "age")]


def test_age_waits_for_min_chips():
    ledger = new_ledger()
    store(ledger, 19, at=0)
    assert close(ledger, 1000, remainder="idle") == []
    store(ledger, 5, at=1001)
    assert close(ledger, 1002) == [(1, 24, "age")]


def test_idle_closes_a_remainder():
    ledger = new_ledger()
    store(ledger, 120, at=0)
    assert close(ledger, 1, remainder="idle") == [(1, 100, "max_chips"), (101, 120, "idle")]


def shift(ledger, first_chip, seen_at_chip):
    ledger.execute("INSERT INTO shifts VALUES (?, ?)", first_chip, seen_at_chip)


def test_a_shift_closes_a_task_that_has_min_chips():
    ledger = new_ledger()
    store(ledger, 90, at=0)
    for first_chip in (20, 41, 61):
        shift(ledger, first_chip, first_chip + 5)
    assert close(ledger, 1) == [(1, 40, "drift"), (41, 60, "drift")]


def test_chips_that_may_hide_a_shift_wait():
    ledger = new_ledger()
    store(ledger, 250, at=0)
    assert close(ledger, 99, watched_through=199) == [(1, 100, "max_chips")]


def test_by_hand_even_a_few_chips_close_and_no_task_is_too_large():
    ledger = new_ledger()
    store(ledger, 105, at=0)
    assert close(ledger, 1, remainder="manual") == [(1, 100, "max_chips"), (101, 105, "manual")]
    assert close(ledger, 2, remainder="manual") == []


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(1, 30) | st.integers(1, 150), st.integers(1, 90), st.booleans()), max_size=25))
def test_boundaries_do_not_depend_on_when_the_scheduler_looks(arrivals):
    watched, unwatched, now, promptly, first_chips = new_ledger(), new_ledger(), 0, [], []
    for chips, gap, confirms_a_shift in arrivals:
        promptly += close(watched, now + gap - 0.5)
        now += gap
        first_chips.append(watched.total("chips_stored") + 1)
        for ledger in (watched, unwatched):
            store(ledger, chips, now)
            if confirms_a_shift and len(first_chips) > 2:
                shift(ledger, first_chips[-3], first_chips[-1])
        promptly += close(watched, now)
    promptly += close(watched, now + 99)
    assert close(unwatched, now + 99) == promptly
    assert [chip for first, last, _ in promptly for chip in range(first, last + 1)] == list(
        range(1, promptly[-1][1] + 1 if promptly else 1)
    )
    assert all(20 <= last - first + 1 <= 100 for first, last, _ in promptly)


@pytest.mark.parametrize("trained_per_scene", [0, 0.5, 30, 200])
def test_a_fast_feed_is_thinned_evenly_and_its_lag_is_bounded(trained_per_scene):
    untrained, taken = 0, []
    for scene in range(3000):
        taken.append(chips_allowed(scene, None, int(untrained), backlog_chips=1000, per_scene=100))
        untrained = max(untrained + taken[-1] - trained_per_scene, 0)
        assert untrained <= 2001
    settled = taken[-1000:]
    assert sum(settled) == pytest.approx(1000 * min(trained_per_scene, 100), abs=20)
    assert max(settled) - min(settled) <= 2
