import pytest

from tests.support.system import System


@pytest.fixture
def own_system(tmp_path):
    with System(tmp_path) as running:
        running.client.update_cluster("local", capacity={"cpu": 16})
        yield running
