"""Fills a running JCS with finished jobs, as copies of one that really ran.

Half are tasks of their own, and half are in sweeps. The oldest fifth belong to the project, queue, user and cluster
`old`, which is the hardest case for a list that starts at the newest; but the very first 200 belong to `rare`.
The user `both` is in those two projects.
"""

import psycopg

from jcs_common.runtime.home import Home
from jcs_project.up import postgres
from jobs.labels import label_digest
from tests.support.system import System

SWEEP = 5000
_FIRST = 1000  # Above the id of any real row.


class History:
    def __init__(self, system: System) -> None:
        client = system.client
        client.create_user("both")
        for name in ("old", "rare"):
            client.create_user(name)
            members = {name: "admin", "both": "admin"}
            client.apply({"kind": "Project", "name": name, "members": members}, {"kind": "Queue", "name": name})
            client.apply({"kind": "Cluster", "name": name, "driver": "local"})
        client.apply({"kind": "Webhook", "name": "portal", "url": "http://127.0.0.1:9/", "status": "paused"})
        original = client.run(
            'echo ${{ params.n }} >"$JCS_OUTPUT/n"', sweep={"n": ["1"]}, clusters=["local"], labels={"a": "b"}
        )
        assert client.wait(original)["state"] == "succeeded"
        config = postgres.django_config(Home(system.home))
        self._database = psycopg.connect(host=config["HOST"], dbname="jcs", user="jcs", autocommit=True)
        self._database.execute("SET session_replication_role = replica")  # Checking each foreign key takes minutes.

    def fill(self, jobs: int) -> None:
        # Blocks of ids alternate: first tasks of one job, then one sweep.
        self._database.execute(f"""
            CREATE TEMP TABLE plan AS
            SELECT n + {_FIRST} AS id, n / {SWEEP} % 2 = 1 AS in_sweep, task + {_FIRST} AS task,
                CASE WHEN n % 20 = 7 THEN 'failed' ELSE 'succeeded' END AS state,
                now() - ({jobs} - n) * interval '10 s' AS at, owner,
                (SELECT id FROM accounts_project WHERE name = owner) AS project,
                (SELECT id FROM jobs_queue WHERE name = owner) AS queue,
                (SELECT id FROM auth_user WHERE username = replace(owner, 'default', 'admin')) AS person,
                (SELECT id FROM clusters_cluster WHERE name = replace(owner, 'default', 'local')) AS cluster
            FROM generate_series(0, {jobs} - 1) n,
                LATERAL (SELECT CASE WHEN n / {SWEEP} % 2 = 1 THEN n - n % {SWEEP} ELSE n END) _(task),
                LATERAL (
                    SELECT CASE WHEN task < 200 THEN 'rare' WHEN task < {jobs} / 5 THEN 'old' ELSE 'default' END
                ) __(owner)
        """)
        size, cluster = f"CASE WHEN p.in_sweep THEN {SWEEP} ELSE 1 END", "replace(p.owner, 'default', 'local')"
        is_task, has_output = "p.id = p.task", "p.id % 10 = 0"
        owned = {"project_id": "p.project", "queue_id": "p.queue", "state": "p.state", "created_at": "p.at"}
        self._copy(
            "jobs_task",
            is_task,
            **owned,
            user_id="p.person",
            name="'train-' || p.id",
            asked_name="'train'",
            job_count=size,
            idempotency_key="''",
            counts=f"jsonb_build_object(p.state, {size})",
            labels="jsonb_build_object('team', p.owner)",
        )
        digests = (f"WHEN '{name}' THEN {label_digest('team', name)}" for name in ("default", "old", "rare"))
        self._copy("jobs_label", is_task, task_id="p.id", digest=f"CASE p.owner {' '.join(digests)} END")
        self._copy("jobs_sweep", f"{is_task} AND p.in_sweep", task_id="p.id", size=str(SWEEP))
        self._copy("storage_package", has_output, project_id="p.project", name="'model-' || p.id")
        self._copy("storage_version", has_output, package_id="p.id")
        self._copy(
            "jobs_job",
            "true",
            **owned,
            task_id="p.task",
            cluster=cluster,
            ended_at="p.at",
            name=f"CASE WHEN p.in_sweep THEN 'main.' || p.id % {SWEEP} ELSE 'main' END",
            sweep_id="CASE WHEN p.in_sweep THEN p.task END",
            output_id=f"CASE WHEN {has_output} THEN p.id END",
        )
        self._copy(
            "jobs_attempt",
            "true",
            job_id="p.id",
            key="'key-' || p.id",
            cluster_id="p.cluster",
            cluster_name=cluster,
            phase="'closed'",
            due_at="NULL",
            outcome="p.state",
            **{f"{name}_at": "p.at" for name in ("queued", "placed", "started", "finished", "ended")},
        )
        self._copy("events_event", "true", project_id="p.project", subject="'job:' || p.id", type="'job.' || p.state")
        self._copy("events_delivery", "true", event_id="p.id", state="'delivered'", due_at="NULL")
        self._copy("events_auditentry", is_task, shown_in_id="p.project", user="p.owner", name="'train-' || p.id")
        self._database.execute("VACUUM ANALYZE")
        self._database.execute("CHECKPOINT")

    def _copy(self, table: str, where: str, **changed: str) -> None:
        columns = [each.name for each in self._database.execute(f"SELECT * FROM {table} LIMIT 0").description or []]
        values = ", ".join(({"id": "p.id"} | changed).get(name, f't."{name}"') for name in columns)
        template = f"(SELECT * FROM {table} ORDER BY id DESC LIMIT 1) t"
        self._database.execute(
            f"INSERT INTO {table} SELECT {values} FROM plan p, {template} WHERE {where} ORDER BY p.id"
        )
        self._database.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
