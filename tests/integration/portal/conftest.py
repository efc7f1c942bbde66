import pytest


@pytest.fixture(autouse=True)
def _clusters(scheduler):
    """Portals call them 1001 and `south-1`."""
    gpus = {"cpu": 8, "memory": "16Gi", "gpu": "A100:4"}
    scheduler.add_cluster("north", external_id=1001, region="north", storage_type="nfs", capacity=gpus)
    scheduler.add_cluster("south", external_id="south-1", storage_type="obs", capacity={"cpu": 8, "npu": 2})
