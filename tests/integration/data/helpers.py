import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from django.db import connection

from jcs_common.formats.packing import BLOB_SIZE
from tests.integration.harness import cluster
from tests.support.files import write_tree

THREE_BLOBS = random.Random(0).randbytes(3 * BLOB_SIZE)


def push_files(api, name, folder, files):
    return api.push(name, write_tree(folder / name, files))


def on_disk(folder="copies", cluster_name="local"):
    return sorted(Path(cluster(cluster_name).workdir, folder).iterdir())


def version(api, reference):
    name, _, number = reference.partition(":")
    return api.get(f"packages/{name}/versions/{number or 'latest'}/")


def object_holding(store, content):
    return next(name for name in store.names() if store.read(name) == content)


@contextmanager
def meanwhile(step, *arguments):
    """Runs a step in another thread, as a second worker would. It has ended when the block does."""

    def run():
        try:
            step(*arguments)
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        yield (running := pool.submit(run))
        running.result()


@contextmanager
def held(store, allowance, step, cluster_name="local"):
    """Runs a step whose transfer stands still, after this many bytes, until the block ends."""
    store.valve.shut(allowance)
    with meanwhile(step, cluster(cluster_name)) as running:
        try:
            store.valve.await_hold()
            yield running
        finally:
            store.valve.open()


def is_anyone_waiting_for_a_lock():
    with connection.cursor() as cursor:
        cursor.execute("SELECT count(*) FROM pg_locks WHERE NOT granted")
        return cursor.fetchone()[0]
