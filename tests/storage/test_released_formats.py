"""State directories as released formats wrote them. They are never written again.

Each holds generated scenes 1 and 2, a quarantined scene, a version trained on the first 100 chips, and that version's
embeddings of the first four.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from stream_cssl import UserError, load_encoder
from stream_cssl.state.ledger import FORMAT
from tests.support.feeds import digital_numbers, tiles


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_released_state_directory_opens_whole_and_goes_on(feed, number):
    with tarfile.open(Path(__file__).parent / "formats" / f"{number}.tar.xz") as archive:
        archive.extractall(feed.folder, filter="data")
    expected = np.concatenate([tiles(digital_numbers(scene) * 1e-4 - 0.1, 16) for scene in (1, 2)])
    np.testing.assert_allclose(feed.buffer[:], expected, atol=1e-6)
    embeddings = load_encoder(feed.state.encoders / "v0001")(expected[:4])
    np.testing.assert_allclose(embeddings, np.load(feed.folder / "embeddings.npy"), atol=1e-4)
    assert (feed.status["serving"], list(feed.reasons)) == ("v0001", ["one band"])

    assert feed.status["space"] == feed.card("v0001")["space"]
    assert feed.rows("SELECT pinned FROM versions") == [(number == 1,)]

    feed.add("scene-1")
    feed.add("scene-2 reprocessed")
    feed.add("new", day=9)
    assert (feed.ingest()["scenes"], feed.status["chips"]) == (4, 192)
    card = feed.card(feed.learn()["serving"])
    assert (card["teacher"], card["task"], card["training"]["replayed_chips"]) == ("v0001", 2, 9)


def test_nothing_is_migrated_under_a_running_daemon(feed):
    with tarfile.open(Path(__file__).parent / "formats" / "1.tar.xz") as archive:
        archive.extractall(feed.folder, filter="data")
    with feed.state.lock("serve"), pytest.raises(UserError, match="stop it first"):
        feed.state.current_ledger()
    assert feed.rows("PRAGMA user_version") == [(1,)]
