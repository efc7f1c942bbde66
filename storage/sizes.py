"""Size classes of transfers. Each has its own threads, so that a transfer waits only for others of its class."""

from enum import IntEnum

from django.db.models import Case, F, When


class SizeClass(IntEnum):
    SMALL = 0
    MEDIUM = 1
    LARGE = 2


# The most that a class takes. Entries are files, links and folders.
MOST_BYTES = {SizeClass.SMALL: 16 << 20, SizeClass.MEDIUM: 1 << 30}
MOST_ENTRIES = {SizeClass.SMALL: 2000, SizeClass.MEDIUM: 20_000}


class Outgrown(Exception):
    """A transfer has turned out to belong to a larger class. `size` is its bytes, if those are known."""

    def __init__(self, size: int = 0) -> None:
        self.size = size

    def class_after(self, current: int) -> SizeClass:
        """The class that takes the transfer over: at least the next one, since its bytes may be unknown."""
        return max(class_of(self.size), SizeClass(current + 1))


def class_of(size: int, entries: int = 0) -> SizeClass:
    fitting = (each for each in MOST_BYTES if size <= MOST_BYTES[each] and entries <= MOST_ENTRIES[each])
    return next(fitting, SizeClass.LARGE)


def class_of_copy() -> Case:
    """As `class_of`, in SQL. A copy that was whole when last seen only needs another look, which is small work."""
    folders = F("tree__folder_count")
    fitting = (
        When(size__lte=MOST_BYTES[each], tree__file_count__lte=MOST_ENTRIES[each] - folders, then=each.value)
        for each in MOST_BYTES
    )
    return Case(When(checked_at__isnull=False, then=SizeClass.SMALL.value), *fitting, default=SizeClass.LARGE.value)
