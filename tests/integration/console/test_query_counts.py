"""No list asks the database once for each row."""

from django.contrib import admin
from django.db import connection
from django.db.models.functions import Now
from django.test.utils import CaptureQueriesContext

from console.links import page_of
from experiments.notices import collecting
from inference.models import Gateway
from jobs.steps import place
from tests.integration.harness import Api, ServiceScheduler, cluster
from tests.integration.web.helpers import push
from tests.integration.web.routes import routes_of
from tests.support.portal import candidate, order


def add_one_of_everything(api, scheduler, steering, tmp_path, name):
    Api.of(name)
    api.apply(
        {"kind": "Project", "name": name, "members": {name: "member"}},
        {"kind": "Cluster", "name": name, "driver": "local"},
        {"kind": "Queue", "name": name, "quota": {"cpu": 4}},
        {"kind": "Store", "name": name, "url": str(tmp_path / name), "default_for": name},
        {"kind": "Webhook", "name": name, "url": "http://127.0.0.1:9/", "status": "paused"},
        steering.definition(name, clusters=["local"]),
    )
    api.call("PUT", "secrets/default/", {"value": name}, status=200 if name != "a" else 201)
    api.post("secrets/", {"name": name, "value": name}, status=201)
    api.apply({"kind": "Flavour", "name": name, "resources": {}}, {"kind": "Image", "name": name, "reference": name})
    for package in (name, "shared"):
        push(api, package, name.encode())
    api.post("uploads/", {}, status=201)
    api.pcm("schedule/createTask", order(candidate(cluster().pk)))
    first = {"name": "a", "command": 'date >"$JCS_OUTPUT/a"', "inputs": {"data": name}, "sweep": {"n": [1]}}
    scheduler.run_task(jobs=[first, {"command": "false", "after": "a"}], queue=name)
    ServiceScheduler(api).settle("ready", name=name)
    Gateway.objects.create(name=name, routes_as_of=Now())
    api.apply({"kind": "Schedule", "name": name, "cron": "@daily", "task": {"command": "x", "notify": "cancelled"}})
    api.post(f"tasks/{api.post(f'schedules/{name}/run/', status=201)['id']}/cancel/")
    collecting.collect()


def leave_some_unfinished(api, names):
    for name in names:
        api.apply({"kind": "Queue", "name": f"paused-{name}", "status": "paused"})
        api.start("true", queue=f"paused-{name}")
        api.start("true", inputs={"data": name}, clusters=name)
    place.place()


def test_more_rows_take_no_more_queries(api, scheduler, steering, browser, tmp_path):
    paths = [route.split()[1] for route in routes_of(api) if route.startswith("GET") and "{" not in route]
    pages = {f"/api/v1/{path}": api.http for path in [*paths, "packages/shared/versions/", "webhooks/a/deliveries/"]}
    pages |= {"/metrics": api.http, "/admin/": browser}
    pages |= {page_of(model, "changelist"): browser for model in admin.site._registry}

    def counts_with(names):
        for name in names:
            add_one_of_everything(api, scheduler, steering, tmp_path, name)
        leave_some_unfinished(api, names)
        counts = {}
        for page, client in pages.items():
            with CaptureQueriesContext(connection) as queries:
                assert client.get(page).status_code == 200
            counts[page] = len(queries)
        return counts

    few, many = counts_with("ab"), counts_with("cde")

    assert {page: (few[page], many[page]) for page in pages if many[page] > few[page]} == {}
