from contextlib import contextmanager

import psycopg
import redis

from jcs_project.up import postgres, valkey
from jcs_project.up.children import stop_all
from tests.support.waiting import eventually


def _answer(home):
    config = postgres.django_config(home)
    try:
        psycopg.connect(host=config["HOST"], dbname=config["NAME"], user=config["USER"]).close()
        with redis.Redis.from_url(valkey.url(home)) as broker:
            return broker.ping()
    except (psycopg.OperationalError, redis.ConnectionError):
        return False


@contextmanager
def running_servers(home, postgres_options=(), valkey_options=()):
    """PostgreSQL and Valkey, with no JCS on them."""
    home.create()
    database, broker = postgres.server(home), valkey.server(home)
    database.command = [*database.command, "--fsync=off", *postgres_options]
    broker.command = [*broker.command, *valkey_options]
    try:
        database.start()
        broker.start()
        eventually(lambda: _answer(home))
        yield database, broker
    finally:
        stop_all([database, broker], 30)
