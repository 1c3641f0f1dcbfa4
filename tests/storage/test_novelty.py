import numpy as np
import pytest

from stream_cssl.scheduling.novelty import Witness, can_witness, judge

DAY = 86_400


def alarms(signatures):
    witnesses, found = [], []
    for at, signature in enumerate(np.float32(signatures)):
        judgement = judge(witnesses, Witness(at, 0, signature))
        witnesses = judgement.witnesses
        found += [(witnesses[0].place, at)] * judgement.shifted
    assert len(witnesses) <= 35
    return found


def scenes(count, grounds, seed=0):
    """Random mixes of these kinds of ground, with noise."""
    random = np.random.default_rng([seed, *grounds])
    return random.dirichlet(np.ones(len(grounds)), count) @ np.eye(64)[grounds] + random.normal(0, 0.02, (count, 64))


@pytest.mark.parametrize("seed", range(5))
def test_a_shift_is_found_at_its_first_scene_two_scenes_later(seed):
    feed = [*scenes(8, [0, 1], seed), *scenes(12, [2, 3], seed), *scenes(3, [0, 1], seed + 9)]
    assert alarms(feed) == [(8, 10), (20, 22)]


def test_an_unchanged_feed_has_under_one_alarm_in_two_hundred():
    assert len(alarms(scenes(600, [0, 1, 2, 3]))) < 3


def test_two_odd_scenes_are_no_shift():
    assert alarms([*scenes(12, [0, 1]), *scenes(2, [5]), *scenes(6, [0, 1], 1)]) == []


def test_a_run_of_tiles_that_the_feed_has_shown_before_is_no_shift():
    assert alarms([*scenes(20, [0, 1]), *scenes(6, [0])]) == []


@pytest.mark.parametrize("value", [0, 0.1])
def test_identical_scenes_are_no_shift(value):
    assert alarms(np.full((12, 64), value)) == []


def test_who_can_witness():
    witnesses = [Witness(0, day * DAY, None) for day in (100, 101, 9999, 102, 103)]
    assert can_witness(witnesses, 96 * DAY, chips=8, clear_share=0.7)
    assert not can_witness(witnesses, 94 * DAY, chips=8, clear_share=0.7)
    assert not can_witness(witnesses, 96 * DAY, chips=7, clear_share=0.7)
    assert not can_witness(witnesses, 96 * DAY, chips=8, clear_share=0.6)
