"""Every route of the schema, with a request that works on the things of the project `vision`."""

import hashlib
import json

from accounts.models import Token
from events.models import Delivery
from jobs.steps import place
from tests.integration.harness import Api, cluster
from tests.integration.web.helpers import add_catalogue, push, tar
from tests.support.portal import candidate, item, order


def routes_of(api):
    """Without those of `jcs login --browser`, which take no token."""
    paths = {path: each for path, each in api.get("schema/?format=json")["paths"].items() if "/logins/" not in path}
    return [f"{method.upper()} {path.removeprefix('/api/v1/')}" for path in paths for method in paths[path]]


def _unused_build(owner):
    """The id of an environment whose job was cancelled before a worker could build it."""
    job = owner.start("true", python={})
    place.place()
    owner.post(f"jobs/{job['id']}/cancel/")
    return owner.job(job)["environment"]["id"]


class Vision:
    def __init__(self, api, folder):
        owner = Api.of("owen")
        api.apply(
            {"kind": "Project", "name": "vision", "members": {"owen": "admin"}},
            {"kind": "Cluster", "name": "local", "driver": "local", "projects": "all"},
            {"kind": "Webhook", "name": "default", "project": "vision", "url": "http://127.0.0.1:9/"},
            {"kind": "Schedule", "name": "default", "project": "vision", "cron": "@daily", "task": {"command": "x"}},
        )
        task = owner.submit(command="true", name="secret", hold=True)
        push(owner, "weights")
        api.post("clusters/local/check/run/", {}, status=201)
        add_catalogue(api, "default", "vision")
        service, local = {"name": "default", "command": "x"}, cluster().pk
        self.ids = {
            "environments": _unused_build(owner),
            "tasks": task["id"],
            "jobs": task["jobs"][0]["id"],
            "tokens": Token.objects.get(user__username="owen").pk,
            "services": owner.post("services/", service, status=201)["running"][0]["id"],
            "uploads": owner.post("uploads/", {}, status=201)["id"],
            "webhooks": Delivery.objects.first().pk,
        }
        self.names = {"packages": "weights", "projects": "vision", "clusters": "local", "users": "owen"}
        held = {"taskID": owner.pcm("schedule/createTask", order(candidate(local)))["taskID"]}
        served = {kind: [item(1, {local: "/x"})] for kind in ("code", "model", "image")}
        definitions = {
            "clusters": {"driver": "local", "region": "north"},
            "flavours": {"resources": {"cpu": 2}},
            "images": {"reference": "other"},
            "projects": {"description": "Changed"},
            "queues": {"weight": 2},
            "schedules": {"cron": "@hourly", "task": {"command": "y"}},
            "secrets": {"value": "other"},
            "services": {"command": "y"},
            "stores": {"url": str(folder / "store")},
            "users": {"email": "owen@example.org"},
            "webhooks": {"url": "http://127.0.0.1:9/other"},
        }
        (folder / "data").mkdir()
        self.bodies = {
            **{f"POST {noun}/": fields | {"name": "new"} for noun, fields in definitions.items()},
            **{f"{verb} {noun}/{{name}}/": each for noun, each in definitions.items() for verb in ("PUT", "PATCH")},
            "POST apply/": {"kind": "Service", "name": "applied", "command": "x"},
            "POST jobs/{id}/move/": {"cluster": "local"},
            "POST jobs/{id}/sessions/": {"purpose": "exec"},
            "POST packages/{name}/register/": {"source": f"local:{folder / 'data'}"},
            "POST packages/{name}/versions/": tar({"file": b"changed"}),
            "POST services/{name}/scale/": {"instances": 2},
            "POST tasks/": {"command": "x"},
            "POST tasks/{id}/priority/": {"priority": "high"},
            "POST tokens/": {"name": "new"},
            "PUT projects/{name}/members/{user}/": {"role": "viewer"},
            "POST /pcm/v1/inference/createTask": order(candidate(local), **served),
            "POST /pcm/v1/schedule/cancelTask": held,
            "POST /pcm/v1/schedule/createTask": order(candidate(local)),
            "POST /pcm/v1/schedule/runTask": held,
        }

    def parameters(self, template):
        noun = template.partition("/")[0]
        others = {"number": 1, "digest": hashlib.sha256(b"x").hexdigest(), "cluster": "local", "user": "owen"}
        return {"id": self.ids.get(noun), "name": self.names.get(noun, "default"), **others}

    def call(self, caller, route, name=None):
        method, template = route.split()
        noun = template.partition("/")[0]
        path = template.format(**self.parameters(template) | ({"name": name} if name else {}))
        query = "" if "{id}" in template and noun in ("tasks", "jobs", "tokens") else "?project=vision"
        body = self.bodies.get(route, {})
        content = body if isinstance(body, bytes) else json.dumps(body)
        return caller.http.generic(method, f"{'/api/v1/' if noun else ''}{path}{query}", content)
