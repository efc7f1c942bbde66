import pytest

from clusters.drivers.base import ClusterConfig
from clusters.drivers.local import LocalDriver
from tests.contract.site import Site


@pytest.fixture
def site(tmp_path):
    site = Site(LocalDriver(ClusterConfig(str(tmp_path / "it's a $workdir"), "here")))
    yield site
    site.stop_all()
