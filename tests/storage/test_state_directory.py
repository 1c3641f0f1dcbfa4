import pytest

from stream_cssl import UserError, open_buffer


def test_a_newer_format_is_refused(feed):
    feed.state.prepare()
    feed.rows("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="upgrade stream-cssl"):
        feed.ingest()


def test_a_lost_ledger_does_not_get_the_chips_swept_away(feed):
    feed.add()
    feed.ingest()
    feed.state.ledger_file.unlink()
    with pytest.raises(UserError, match="restore it"):
        feed.ingest()
    assert list(feed.state.buffer.glob("chips/*/pixels/c.*"))


def test_looking_creates_nothing(feed):
    assert feed.status["chips"] == 0
    with pytest.raises(UserError, match="not a state directory"):
        open_buffer(feed.state.root)
    assert not feed.state.root.exists()


@pytest.mark.parametrize("change", [{"size": 32}, {"bands": ["red"]}, {"resolution": 20}])
def test_the_chip_layout_cannot_change(feed, change):
    feed.add()
    feed.ingest()
    feed.configure(chips=change)
    with pytest.raises(UserError, match=rf"chips\.{next(iter(change))}.*new `state_dir`"):
        feed.ingest()
