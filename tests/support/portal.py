"""Bodies for the portal API."""

import json


def candidate(cluster_id, command="true", resources=None, **runtime):
    resources = resources or [{"type": "CPU", "name": "", "number": 1}]
    return {"clusterID": cluster_id, "resources": resources, "runtime": {"command": command, **runtime}}


def places(where):
    return [{"clusterID": key, "jsonData": json.dumps({"id": str(place), "name": "x"})} for key, place in where.items()]


def item(package_id, where=None, **fields):
    """`where` has its path on each cluster, by id."""
    return {"dataName": f"data {package_id}", "packageID": package_id, "clusters": places(where or {}), **fields}


def order(*candidates, name="digits", strategy="leastLoadFirst", **data):
    resources = {"scheduleStrategy": strategy, "clusters": list(candidates)}
    return {"name": name, "description": "", "jobResources": resources, "dataDistributes": data}


def moved(task_id, **by_type):
    """Each type has, by packageID, its path on each cluster."""
    scheduled = [
        {
            "dataType": kind,
            "results": [{"packageID": key, "clusters": places(where), "status": True} for key, where in each.items()],
        }
        for kind, each in by_type.items()
    ]
    return {"taskID": task_id, "scheduledDatas": scheduled}
