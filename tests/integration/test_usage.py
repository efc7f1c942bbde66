import csv
from datetime import UTC, datetime, timedelta

import pytest
from django.db.models import F

from clusters.models import Cluster
from jobs.models import Attempt, Meter
from jobs.services.operate import write_off
from tests.integration.web.helpers import project_with, refusal

MIDNIGHT = datetime(2025, 3, 1, tzinfo=UTC)
NONE = dict.fromkeys(["gpu_hours", "npu_hours", "mlu_hours", "dcu_hours", "gcu_hours"], 0)
NONE |= dict.fromkeys(["preemptions", "borrowed_gpu_hours", "preempted_gpu_hours"], 0)
NONE |= dict.fromkeys(["used_cpu_hours", "peak_memory_gib_hours", "used_gpu_hours"], 0)
NONE |= dict.fromkeys(["measured_cpu_hours", "measured_memory_gib_hours", "measured_gpu_hours"], 0)


def ran(job, start, end, **changes):
    """In hours from midnight."""
    times = {"started_at": MIDNIGHT + timedelta(hours=start), "finished_at": MIDNIGHT + timedelta(hours=end)}
    Attempt.objects.filter(job=job["id"]).update(**times, cpu_seconds=None, peak_memory=None, **changes)
    Meter.objects.all().delete()


@pytest.fixture
def ada(api, scheduler):
    (ada,) = project_with(api, "=vision", ada="member")
    scheduler.add_cluster("big", capacity={"cpu": 8, "memory": "8Gi", "gpu": 2, "npu": 1})
    api.apply({"kind": "Queue", "name": "research"})
    resources = {"cpu": 2, "memory": "4Gi", "gpu": 2, "npu": 1}
    ran(scheduler.finish(ada.start("false", resources=resources, queue="research", retries=1)), -1, 2)
    ran(scheduler.run("true", resources={"cpu": 0.5}, clusters="local"), 1, 5)
    api.submit(command="true", hold=True)
    return ada


def cpu_hours(api, query):
    return api.get(f"usage/?{query}")["total"]["cpu_hours"]


def test_every_attempt_is_charged_for_what_it_held(api, ada):
    report = api.get("usage/")

    assert sorted(report["results"], key=lambda row: row["user"]) == [
        {"project": "=vision", "user": "ada", "queue": "research", "cluster": "big", "attempts": 2}
        | NONE
        | {"cpu_hours": 12, "memory_gib_hours": 24, "accelerator_hours": 18, "gpu_hours": 12, "npu_hours": 6},
        {"project": "default", "user": "admin", "queue": "default", "cluster": "local", "attempts": 1}
        | NONE
        | {"cpu_hours": 2, "memory_gib_hours": 0, "accelerator_hours": 0},
    ]
    assert (report["total"]["cpu_hours"], report["total"]["attempts"]) == (14, 3)
    assert cpu_hours(ada, "") == 12
    attempt = Attempt.objects.get(cluster_name="local")
    Attempt.objects.filter(pk=attempt.pk).update(shares=attempt.shares * 3)
    assert cpu_hours(api, "cluster=local") == 6


def test_a_period_counts_only_its_own_part_of_an_attempt(api, ada):
    assert [cpu_hours(api, query) for query in ("to=2025-03-01", "from=2025-03-01", "from=2025-03-02")] == [4, 10, 0]
    assert cpu_hours(api, "from=2025-03-01T01:30:00Z&to=2025-03-01T05:00:00+02:00") == 2.75
    assert [
        cpu_hours(api, each) for each in ("user=admin", "queue=research", "project=default", "from=2999-01-01")
    ] == [2, 12, 2, 0]
    rows = api.get("usage/?group_by=cluster,user")["results"]
    assert [(row["cluster"], row["user"], "queue" in row) for row in rows] == [
        ("big", "ada", False),
        ("local", "admin", False),
    ]


def test_csv_has_the_same_rows_and_no_formulas(api, ada):
    answer = ada.http.get("/api/v1/usage/?format=csv&group_by=project")

    (row,) = csv.DictReader(answer.text.splitlines())
    (expected,) = ada.get("usage/?group_by=project")["results"]
    assert (answer["Content-Type"], row.pop("project")) == ("text/csv; charset=utf-8", "'=vision")
    assert {name: float(value) for name, value in row.items()} | {"project": "=vision"} == expected
    assert ada.http.get("/api/v1/usage/?group_by=project", headers={"Accept": "text/csv"}).text == answer.text


def test_a_running_job_counts_until_now_or_until_it_is_written_off(api, scheduler, puppet):
    scheduler.reach(api.start(puppet.command()), "running")
    Attempt.objects.update(started_at=F("started_at") - timedelta(hours=2))
    first = cpu_hours(api, "to=2999-01-01")
    assert 2 < first < cpu_hours(api, "") < 2.1

    Cluster.objects.update(status="offline")
    write_off(Attempt.objects.get(), "admin")

    assert first < cpu_hours(api, "") == cpu_hours(api, "")


def test_a_bad_question_is_refused(api):
    for query, attr, words in [
        ("from=03/01/2025", "from", "Write it like 2025-03-01"),
        ("from=2025-03-01&to=2025-03-01", "to", "must be after"),
        ("group_by=users", "group_by", "Did you mean 'user'?"),
        ("format=xml", "format", "Unknown format"),
        ("form=2025-03-01", "form", "Unknown query parameter"),
    ]:
        found = refusal(api, "GET", f"usage/?{query}")
        assert (found[1], words in found[2]) == (attr, True), found


def test_a_mistyped_filter_does_not_read_as_no_usage(api):
    assert "Did you mean 'local'?" in api.get("usage/?cluster=locl", status=400)["errors"][0]["detail"]
