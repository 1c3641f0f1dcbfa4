import shutil

import pytest

from tests.support.feeds import Feed


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    feed = Feed(tmp_path_factory.mktemp("trained"))
    feed.add()
    feed.add()
    feed.ingest()
    feed.learn()
    return feed


@pytest.fixture
def trained(trained_once, feed):
    """Two scenes of 64 chips at one place, and two versions."""
    shutil.copytree(trained_once.state.root, feed.state.root)
    feed.add()
    feed.add()
    feed.rows(f"UPDATE sources SET name = '{feed.config.sources[0].label}'")
    return feed
