"""Real PostgreSQL, Valkey and local clusters. The tests run the steps themselves, to choose their order."""

import subprocess
from collections import Counter
from unittest import mock

import pytest
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client, TransactionTestCase

from jcs_common.runtime.home import Home
from jcs_project import defaults
from jobs.models import Attempt, Job, Task
from jobs.states import FINAL, POLLED
from tests.integration.harness import Api, Scheduler
from tests.support.commands import kill_all, processes_in
from tests.support.databases import add_migrated_database
from tests.support.servers import running_servers


@pytest.fixture(scope="session")
def django_db_modify_db_settings():
    """pytest-django asks for this just before it creates the test database."""
    add_migrated_database(Home.locate())
    with running_servers(Home.locate()), mock.patch.object(TransactionTestCase, "_fixture_teardown", _empty_tables):
        yield


def _empty_tables(_):
    """Django's own flush makes every table's files and every permission anew, which takes longer than most tests."""
    tables = set(connection.introspection.django_table_names()) - {"auth_permission", "django_content_type"}
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("".join(f"DELETE FROM {table};" for table in sorted(tables)))


@pytest.fixture(autouse=True)
def _new_installation(transactional_db, settings, tmp_path):
    settings.JCS_HOME = tmp_path / "home"
    defaults.create_defaults()
    yield
    if Attempt.objects.filter(phase__in=POLLED).exists():  # Jobs would outlive the test.
        kill_all(processes_in(tmp_path / "home/workdirs"))
    # A task's state follows from counts that it keeps, so every test also checks those.
    kept = {
        (task, state): count
        for task, counts in Task.objects.values_list("pk", "counts")
        for state, count in counts.items()
    }
    assert kept == Counter(Job.objects.values_list("task", "state"))
    excused = Counter(Job.objects.filter(is_excused=True, state__in=FINAL).values_list("task", "state"))
    assert excused == {
        (task, state): count
        for task, counts in Task.objects.values_list("pk", "excused")
        for state, count in counts.items()
    }


@pytest.fixture
def api():
    """An operator's."""
    return Api.of("admin")


@pytest.fixture
def scheduler(api):
    api.apply({"kind": "Cluster", "name": "local", "driver": "local", "capacity": {"cpu": 8}})
    return Scheduler(api)


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def browser():
    """An operator's, logged in to the admin."""
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get(username="admin"))
    return client
