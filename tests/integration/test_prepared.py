from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction

from accounts.models import Project
from jcs_common.database import after_commit
from jcs_common.leases import update_unlocked
from jcs_common.prepared import among, any_row_of, prepared, updating
from jobs.models import LineWait
from jobs.states import Phase

NAMES = ["o'hara", "100%s", 'a,"b}', "数据", "running"]


@pytest.fixture(autouse=True)
def ids():
    return {name: Project.objects.create(name=name).pk for name in NAMES}


def elsewhere(work):
    """On another thread, and so on another connection."""

    def run():
        try:
            return work()
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()


@prepared
def named(names):
    return Project.objects.filter(among(names, "name")).order_by("pk")


def test_a_query_is_written_once_for_each_shape(ids):
    written = []

    @prepared
    def beside(pk, *, is_after):
        written.append(is_after)
        rows = Project.objects.filter(pk__gt=pk) if is_after else Project.objects.filter(pk=pk)
        return rows.order_by("pk").values_list("name", flat=True)

    assert [beside(ids[name], is_after=False) for name in NAMES] == [[name] for name in NAMES]
    assert beside(ids[NAMES[2]], is_after=True) == NAMES[3:]
    assert written == [False, True]


@pytest.mark.parametrize("names", [[], NAMES, set(NAMES[:2]), dict.fromkeys(NAMES[2:]), [Phase.RUNNING]])
def test_any_collection_of_any_text_finds_its_rows(names):
    expected = [name for name in NAMES if name in names]

    assert [each.name for each in named(names)] == expected
    assert [each.name for each in Project.objects.filter(among(names, "name")).order_by("pk")] == expected


def test_a_queryset_or_a_generator_is_read_as_its_values():
    stored = Project.objects.filter(name__in=NAMES).values_list("name", flat=True)

    assert [each.name for each in named(stored)] == NAMES
    assert [each.name for each in named(name for name in NAMES)] == NAMES


def test_an_update_finds_rows_by_a_key_of_any_name():
    LineWait.objects.create(shape="wide")

    assert update_unlocked(LineWait.objects.all(), message="changed") == ["wide"]
    assert LineWait.objects.get().message == "changed"


def test_each_thread_asks_on_its_own_connection():
    with transaction.atomic():
        Project.objects.create(name="uncommitted")

        assert len(named(["uncommitted"])) == 1
        assert elsewhere(lambda: named(["uncommitted"])) == []


def test_statements_take_arguments_too(ids):
    rename = prepared(lambda old, new: updating(Project.objects.filter(name=old), name=new))
    exists = prepared(lambda name: any_row_of(Project.objects.none(), Project.objects.filter(name=name)))

    assert rename("o'hara", "new") == [ids["o'hara"]]
    assert exists("new")
    assert not exists("o'hara")


def test_an_update_of_unlocked_rows_passes_over_the_locked(ids):
    ours = Project.objects.filter(name__in=NAMES).order_by("pk")
    with transaction.atomic():
        ours.select_for_update().first()

        changed = elsewhere(lambda: update_unlocked(ours, 1, name="changed"))

    assert changed == [ids[NAMES[1]]]
    assert update_unlocked(ours.filter(pk__in=[]), name="nothing") == []


def test_what_fails_after_a_commit_stops_neither_the_caller_nor_the_rest(caplog):
    done = []
    with transaction.atomic():
        after_commit(int, "not a number")
        after_commit(done.append, "next")

    assert done == ["next"]
    assert "not a number" in caplog.text
