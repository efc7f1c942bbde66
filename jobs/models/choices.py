from enum import StrEnum


def choices(values: type[StrEnum]) -> list[tuple[str, str]]:
    """Django's choices from an enum that knows nothing of Django."""
    return [(value.value, value.value) for value in values]
