"""Which copies and versions are in use. Higher apps, such as jobs, know that and register callbacks here."""

from collections.abc import Callable, Collection, Sequence
from typing import Protocol

from django.db.models import Exists, Q

from accounts.models import Project
from clusters.models import Cluster
from storage.models import Store, Version


class Users(Protocol):
    def hold_copy(self) -> Exists:
        """A filter for copies that an attempt reads, or is about to read."""

    def await_copy(self) -> Exists:
        """A filter for copies that an attempt needs before it can start."""

    def used_build(self) -> Exists:
        """A filter for builds that an attempt was given."""

    def keep_tree(self) -> Exists:
        """A filter for trees that are jobs' checkpoints."""

    def needing(self, versions: Collection[Version]) -> Sequence[str]:
        """The names of some unfinished jobs that read one of these."""

    def may_use(self, project: Project, cluster: Cluster) -> bool:
        """Whether the project's jobs can run there."""

    def a_log_in(self, store: Store) -> str | None:
        """The name of one log's object."""


Reader = Callable[[Collection[Version]], Sequence[str]]
_users: list[Users] = []
_readers: set[Reader] = set()


def register(users: Users) -> None:
    _users[:] = [users]


def register_reader(reader: Reader) -> None:
    """Register a callback that, given versions, names some of the things other than jobs that need them."""
    _readers.add(reader)


def readers_of(versions: Collection[Version]) -> list[str]:
    return [name for reader in _readers for name in reader(versions)]


def users() -> Users:
    return _users[0]


def is_pinned() -> Q:
    return Q(users().hold_copy()) | Q(is_requested=True)


def is_awaited() -> Q:
    return Q(users().await_copy()) | Q(is_requested=True)
