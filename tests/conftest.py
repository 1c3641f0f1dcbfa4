import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# No test may find a developer's own AWS account, or look for one on the network.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ.update(CPL_AWS_AUTODETECT_EC2="NO", AWS_ACCESS_KEY_ID="unused", AWS_SECRET_ACCESS_KEY="unused")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/soak at its full size")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("STREAM_CSSL_TEST_DATA")
    if not folder:
        pytest.skip("set STREAM_CSSL_TEST_DATA to run the tests on real imagery")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def series(real_data):
    return real_data / "scenes" / "sentinel2-series"


@pytest.fixture
def feed(tmp_path):
    # Imported here, so that tests/learning runs where only torch and timm are installed.
    from tests.support.feeds import Feed

    return Feed(tmp_path)


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    from tests.support.feeds import Feed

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
