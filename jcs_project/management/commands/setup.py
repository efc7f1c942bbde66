import gc
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError
from django.db import connection

from jcs_common.db.database import DATABASE_DOWN
from jcs_common.errors import UserError
from jcs_common.runtime.home import Home
from jcs_project import defaults, moved_home, schedule
from jcs_project.postgresql.base import with_remedy

_SETUP_LOCK = 0x4A4353


class Command(BaseCommand):
    help = "Migrate, and create what a new installation needs. Safe to repeat."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--wait", type=float, default=20, help="Seconds to wait for the database.")

    def handle(self, *args: Any, **options: Any) -> None:
        _await_database(options["wait"])
        with _alone():
            self._set_up()
        gc.freeze()  # `jcs up` waits for this process, which would take Django apart object by object as it exits.

    def _set_up(self) -> None:
        call_command("migrate", verbosity=0, skip_checks=True)
        home = Home.locate()
        home.create()
        home.note_outside()
        moved_home.follow(home)
        try:
            password = defaults.create_defaults()
        except UserError as refusal:
            raise CommandError(str(refusal)) from None
        if password:
            self.stdout.write(f"Created the user admin. This is shown only once.\n  password: {password}")
            self.stdout.flush()
        schedule.add_missing_entries()
        defaults.ensure_home_token(home)


@contextmanager
def _alone() -> Iterator[None]:
    """Hold the setup lock, since several machines may start at once.

    It is a transaction lock, because a pooler's session never ends.
    """
    with closing(connection.copy()) as holder:
        try:
            holder.set_autocommit(False)
            with holder.cursor() as cursor:
                cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_SETUP_LOCK])
        except DATABASE_DOWN as error:
            raise CommandError(f"Cannot use the database: {with_remedy(error)}") from None
        yield


def _await_database(seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return connection.ensure_connection()
        except DATABASE_DOWN as error:
            if time.monotonic() > deadline:
                raise CommandError(f"Cannot connect to the database: {error}") from None
            time.sleep(0.05)
