"""JCS behind a real PgBouncer, with a broker that speaks TLS: how managed servers usually come."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import environ
import psycopg
import pytest
from django.db import OperationalError, connection
from django.db.backends.base.base import NO_DB_ALIAS

from jcs_common.runtime.home import Home
from jcs_project.postgresql import base
from jcs_project.up.children import stop_all
from tests.lab.pgbouncer import PgBouncer
from tests.support.files import write_tree
from tests.support.servers import running_servers, with_tls
from tests.support.system import System, free_port
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters
SETTINGS = "SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('jit')"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder, database_port, broker_port = tmp_path_factory.mktemp("pooled"), free_port(), free_port()
    with (
        running_servers(Home(folder / "servers"), database_port, None, with_tls(folder, broker_port)) as (database, _),
        PgBouncer(database_port) as pooler,
    ):
        yield SimpleNamespace(
            folder=folder,
            database=database,
            pooler=pooler,
            direct=f"postgresql://jcs@127.0.0.1:{database_port}/jcs",
            broker=f"rediss://127.0.0.1:{broker_port}/2?ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={folder}/cert.pem",
        )


@pytest.fixture
def connect(django_db_blocker):
    def to(url):
        return closing(base.DatabaseWrapper(connection.settings_dict | environ.Env.db_url_config(url), NO_DB_ALIAS))

    with django_db_blocker.unblock():
        yield to


def system_on(servers, mode, **more):
    return System(servers.folder, DATABASE_URL=servers.pooler.url(mode), REDIS_URL=servers.broker, **more)


def row(database, query):
    with database.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()


def open_sessions(servers, count):
    """In the pool of transactions. JCS has set nothing in them."""
    clients = [psycopg.connect(servers.pooler.url("transaction")) for _ in range(count)]
    for client in clients:
        client.execute("RESET ALL")
    for client in clients:
        client.commit()
        client.close()


def test_others_who_use_the_pool_get_none_of_our_settings(servers, connect):
    with connect(servers.pooler.url("transaction")) as ours:
        row(ours, "SELECT 1")

    with psycopg.connect(servers.pooler.url("transaction"), autocommit=True) as other:
        assert other.execute(SETTINGS).fetchone() == ("0", "on")


def test_machines_migrate_at_once_and_leave_no_lock_in_the_pool(servers):
    system = system_on(servers, "transaction")
    command = [system.program, "serve", "migrate"]

    runs = [subprocess.Popen(command, env=system.env, stdout=subprocess.PIPE, text=True) for _ in range(2)]

    assert sorted(("Created the user" in run.communicate()[0], run.returncode) for run in runs) == [(0, 0), (1, 0)]
    with psycopg.connect(servers.direct, autocommit=True) as database:
        eventually(lambda: not database.execute("SELECT FROM pg_locks WHERE locktype = 'advisory'").rowcount)


@pytest.mark.parametrize("mode", ["transaction", pytest.param("session", marks=pytest.mark.thorough)])
def test_jobs_run_with_their_data_and_flower_sees_the_broker(servers, tmp_path, mode):
    open_sessions(servers, 3)
    with system_on(servers, mode, options=["--flower"] if mode == "transaction" else []) as system:
        system.jcs("package", "push", write_tree(tmp_path / "data", {"rows": mode}), "data")
        tasks = [system.client.run('cp "$SCH_DATA_IN/rows" "$JCS_OUTPUT"', inputs={"dataset": "data"}) for _ in "ab"]
        job, _ = (system.client.wait(task, 60)["jobs"][0] for task in tasks)
        system.jcs("package", "pull", job["output"], tmp_path / "back")

        assert (tmp_path / "back/rows").read_text() == mode
        assert all(system.client.wait(task, 60)["state"] == "succeeded" for task in tasks)
        assert system.http.get(f"{system.url}/api/v1/jobs/", headers=system.bearer).ok
        if system.options:
            login, flower = ("admin", (system.home / "flower_password").read_text().strip()), system.port + 2
            ask = lambda: system.http.get(f"http://127.0.0.1:{flower}/api/queues/length", auth=login)  # noqa: E731
            eventually(lambda: ask().json()["active_queues"])
        else:
            # More threads than the pool has sessions, each of which must hand its session back.
            with ThreadPoolExecutor(40) as users:
                assert all(answer.ok for answer in users.map(system.get, ["/readyz"] * 40))
            eventually(lambda: sum(each["database"] == mode for each in servers.pooler.show("CLIENTS")) <= 4)

    assert not any(word in system.output for word in ("ERROR", "Traceback", "lab-password"))


def test_each_transaction_has_the_settings_whichever_session_it_gets(servers, connect):
    with connect(servers.pooler.url("transaction")) as database:
        database.ensure_connection()
        open_sessions(servers, sum(each["database"] == "transaction" for each in servers.pooler.show("SERVERS")))
        database.set_autocommit(False)

        assert row(database, SETTINGS) == ("30s", "off")


def test_rows_are_read_in_chunks_although_the_session_changes(servers, connect):
    open_sessions(servers, 3)
    with connect(servers.pooler.url("transaction")) as database, database.chunked_cursor() as cursor:
        cursor.execute("SELECT generate_series(1, 3)")

        assert [cursor.fetchmany(1) for _ in range(3)] == [[(1,)], [(2,)], [(3,)]]


@pytest.mark.parametrize(("query", "jit"), [("", "off"), ("?options=-c%20jit%3Don", "on")])
def test_a_direct_connection_has_the_settings_unless_its_url_gives_others_and_is_kept(servers, connect, query, jit):
    with connect(servers.direct + query) as database:
        assert row(database, SETTINGS) == ("30s", jit)
        database.close_if_unusable_or_obsolete()
        assert database.connection


def test_what_cannot_work_is_refused_with_the_remedy(servers, connect):
    assert "pool_mode = transaction" in system_on(servers, "statement").jcs("serve", "migrate", code=1).stderr
    with (
        connect(servers.pooler.url("session?options=-c%20jit%3Don")) as database,
        pytest.raises(OperationalError, match="Take `options` out of DATABASE_URL"),
    ):
        database.ensure_connection()


def test_a_full_pool_is_an_error_with_the_remedy(servers, connect, monkeypatch):
    url = servers.pooler.url("small")
    with connect(url) as first, connect(url) as second:
        first.ensure_connection()
        monkeypatch.setattr(base, "FIRST_ANSWER_TIMEOUT", 0.2)
        with pytest.raises(OperationalError, match="raise default_pool_size"):
            second.ensure_connection()
        monkeypatch.undo()

        first.close_if_unusable_or_obsolete()  # As after each request and step.

        assert row(second, "SELECT 1") == (1,)


def test_a_database_that_is_down_behind_the_pooler_is_an_error_and_no_long_wait(servers, connect, monkeypatch):
    monkeypatch.setattr(base, "FIRST_ANSWER_TIMEOUT", 0.2)
    stop_all([servers.database], 30)
    try:
        with connect(servers.pooler.url("transaction")) as database, pytest.raises(OperationalError):
            row(database, "SELECT 1")
    finally:
        servers.database.start()
