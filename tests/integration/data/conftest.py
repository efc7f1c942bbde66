import pytest

from storage.transfers import direct
from tests.support.files import write_tree


@pytest.fixture
def store(place, api, scheduler):
    """The project's store, of each kind."""
    api.apply({"kind": "Store", "name": "tested", "default_for": "default", **place.definition})
    api.call("PATCH", "clusters/local/", {"direct_transfers": place.is_direct})
    direct._findings.clear()
    return place


@pytest.fixture
def dataset(api, tmp_path):
    api.push("data", write_tree(tmp_path / "data", {"rows": "1,2\n"}))
    return {"dataset": "data"}
