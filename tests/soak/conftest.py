import pytest


@pytest.fixture
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def only_in_full(full):
    if not full:
        pytest.skip("`make soak` runs it")
