import pytest

from tests.support.system import System


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """Shared by the tests that break nothing. Its home has a path that no Unix socket could."""
    with System(tmp_path_factory.mktemp("shared"), home="a hôme with a long name " + "x" * 80) as running:
        running.client.update_cluster("local", capacity={"cpu": 16})
        yield running


@pytest.fixture
def own_system(tmp_path):
    with System(tmp_path) as running:
        running.client.update_cluster("local", capacity={"cpu": 16})
        yield running
