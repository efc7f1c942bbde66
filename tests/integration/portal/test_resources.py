from clusters.models import Cluster
from tests.integration.harness import cluster
from tests.integration.web.helpers import project_with


def amounts(api, cluster_id):
    (found,) = api.pcm("schedule/queryResources", {"clusterIDs": [cluster_id]})
    return {
        (each["type"], each["name"]): (each["available"]["value"], each["total"]["value"], each["total"]["unit"])
        for each in found["resources"]
    }


def test_clusters_are_answered_by_their_ids_as_text(api):
    found = api.pcm("schedule/queryResources", {})

    assert [(each["clusterID"], each["clusterType"], each["region"]) for each in found] == [
        (str(cluster().pk), "local", ""),
        ("1001", "local", "north"),
        ("south-1", "local", ""),
    ]
    assert "clusterIDs.1: Unknown clusterID" in api.pcm(
        "schedule/queryResources", {"clusterIDs": [1001, 0]}, status=400
    )


def test_what_our_jobs_and_others_hold_is_not_available(api, scheduler, puppet):
    api.call("PATCH", "clusters/north/", {"cache_size": "100Gi"})
    resources = {"cpu": 2.5, "memory": "4Gi", "gpu": 1}
    scheduler.reach(api.start(puppet.command(), clusters="north", resources=resources), "running")

    assert amounts(api, 1001) == {
        ("CPU", ""): (5.5, 8, "core"),
        ("MEMORY", ""): (12, 16, "GiB"),
        ("GPU", "A100"): (3, 4, "card"),
        ("STORAGE", ""): (100, 100, "GiB"),
    }
    north, (node,) = Cluster.objects.filter(name="north"), cluster("north").inventory
    north.update(others={"cpu": 1000, "gpu": 2}, inventory=[node | {"used": {"cpu": 3500, "gpu": 3}}])
    assert [free for free, *_ in amounts(api, 1001).values()] == [4.5, 12, 1, 100]
    north.update(status="draining")
    assert [free for free, *_ in amounts(api, 1001).values()] == [0] * 4


def test_nothing_is_available_where_the_caller_may_not_run(api):
    (ada,) = project_with(api, "vision", ada="member")
    api.call("PATCH", "clusters/north/", {"projects": ["default"]})

    assert (amounts(ada, 1001)["CPU", ""], amounts(ada, "south-1")["CPU", ""]) == ((0, 8, "core"), (8, 8, "core"))
