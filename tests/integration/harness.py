import io
import json
import tarfile
from pathlib import Path

from django.contrib.auth.models import User
from django.db.models.functions import Now
from django.test import Client

from accounts.tokens import issue_token
from clusters import health
from clusters.models import Cluster, Health
from experiments import admission
from experiments.metrics import reading
from experiments.models import JobMetrics
from inference import checking, reconciling
from inference.models import Checkup
from jobs.models import Attempt, CheckpointFolder
from jobs.states import FINAL, Phase
from jobs.steps import build, clean, collect, gather, launch, loop, place, poll, restore, save, stage, sync
from storage import cache
from storage.models import Build, Copy
from storage.sizes import SizeClass
from tests.support.waiting import eventually


class Api:
    """The REST API as one user. Each call checks its status, and returns the JSON."""

    def __init__(self, token, act_as=None):
        acting = {} if act_as is None else {"JCS-Act-As": act_as}
        self.http = Client(headers={"Authorization": f"Bearer {token}", **acting}, SERVER_NAME="localhost")

    @classmethod
    def of(cls, username):
        return cls(issue_token(User.objects.get_or_create(username=username)[0], "test")[1])

    def call(self, method, path, body=b"", *, status=200, **options):
        data = body if isinstance(body, bytes | str) else json.dumps(body)
        response = self.http.generic(method, f"/api/v1/{path}", data, "application/json", **options)
        assert response.status_code == status, response.content
        return response.json() if response.content else None

    def get(self, path, **options):
        return self.call("GET", path, **options)

    def post(self, path, body=b"", **options):
        return self.call("POST", path, body, **options)

    def pcm(self, path, body, *, status=200, **options):
        """The portal API's `data`, or the `message` of a refusal."""
        response = self.http.post(f"/pcm/v1/{path}", json.dumps(body), "application/json", **options)
        answer = response.json()
        assert (response.status_code, answer["code"], list(answer)) == (status, status, ["code", "message", "data"]), (
            answer
        )
        return answer["data" if status == 200 else "message"]

    def apply(self, *definitions):
        return self.post("apply/", list(definitions))

    def submit(self, **task):
        return self.post("tasks/", task, status=201)

    def start(self, command, **fields):
        """Submit one job, and return it."""
        return self.job(self.submit(command=command, **fields)["jobs"][0])

    def job(self, job):
        return self.get(f"jobs/{job['id']}/")

    def states(self, job):
        """Every state that the job has had."""
        return [event["data"]["state"] for event in self.get(f"jobs/{job['id']}/events/")["results"]]

    def log(self, job, query=""):
        return self.get(f"jobs/{job['id']}/logs/?{query}")["text"]

    def push(self, name, folder: Path, status=201):
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(folder, ".")
        return self.post(f"packages/{name}/versions/", archive.getvalue(), status=status)

    def pull(self, reference, folder: Path):
        name, _, number = reference.partition(":")
        response = self.http.get(f"/api/v1/packages/{name}/versions/{number or 'latest'}/archive/")
        with tarfile.open(fileobj=io.BytesIO(b"".join(response.streaming_content))) as tar:
            tar.extraction_filter = lambda member, _: member
            tar.extractall(folder)
        return folder


def cluster(name="local"):
    return Cluster.objects.get(name=name)


def poll_and_read(where):
    poll.poll(where, reading.Reader())
    reading.read_running(where)


def stage_any(where):
    # With nothing to stage, these calls would still take over a third of a tick.
    if Copy.objects.filter(due_at__isnull=False).exists():
        for size in SizeClass:
            stage.stage(where, size)


def collect_any(where):
    for size in SizeClass:
        collect.collect(where, size)


def save_any(where):
    for size in SizeClass:
        save.save(where, size)


def restore_any(where):
    for size in SizeClass:
        restore.restore(where, size)


def skip_waits():
    """Make due all that is backing off, but not what is leased or kept on purpose."""
    Cluster.objects.update(retry_at=None)
    Cluster.objects.filter(poll_every=None).update(poll_due_at=None)
    waiting = Attempt.objects.filter(due_at__isnull=False, lease_token=None)
    waiting.exclude(phase=Phase.CLEANING, failures=0).update(due_at=Now())
    JobMetrics.objects.filter(due_at__isnull=False).update(due_at=Now())
    for model in (Copy, Build, CheckpointFolder):
        model.objects.filter(due_at__isnull=False, lease_token=None).update(due_at=Now())


class Scheduler:
    """Runs the steps as the workers would."""

    def __init__(self, api):
        self.api = api

    def add_cluster(self, name, **fields):
        self.api.apply({"kind": "Cluster", "name": name, "driver": "local", "capacity": {"cpu": 8}, **fields})
        return cluster(name)

    def tick(self):
        skip_waits()
        loop.job_loop()
        for each in health.contactable().exclude(health=Health.HEALTHY):
            sync.sync(each)
        gather.gather()
        admission.admit()
        place.place()
        for step in (
            restore_any,
            save_any,
            restore_any,
            stage_any,
            build.build,
            launch.launch,
            poll_and_read,
            collect_any,
            clean.clean,
            cache.remove_evicted,
        ):
            for each in health.contactable():
                step(each)

    def until(self, condition, explain=lambda: ""):
        return eventually(lambda: self.tick() or condition(), explain=explain)

    def reach(self, job, *states):
        """The job, once it is in one of these states."""

        def arrived():
            current = self.api.job(job)
            assert current["state"] in states or current["state"] not in FINAL, current
            return current["state"] in states and current

        return self.until(arrived, lambda: self.api.job(job))

    def finish(self, job):
        return self.reach(job, *FINAL)

    def run(self, command, **fields):
        return self.finish(self.api.start(command, **fields))

    def run_task(self, **task):
        return self.finish_task(self.api.submit(**task))

    def finish_task(self, task):
        """Its jobs by name, once all have ended."""
        return {job["name"]: self.finish(job) for job in task["jobs"]}


class ServiceScheduler(Scheduler):
    def tick(self):
        reconciling.reconcile()
        super().tick()
        Checkup.objects.update(due_at=Now())
        for each in Cluster.objects.all():
            checking.check(each)

    def settle(self, *states, name="chat"):
        """The service, once its instances are in just these states."""

        def arrived():
            service = self.api.get(f"services/{name}/")
            return sorted(each["state"] for each in service["running"]) == sorted(states) and service

        return self.until(arrived, lambda: self.api.get(f"services/{name}/"))
