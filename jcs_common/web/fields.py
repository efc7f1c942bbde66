from typing import Any

from rest_framework import serializers


class OptionalText(serializers.CharField):
    """Null in place of empty text."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def to_representation(self, value: Any) -> Any:
        return str(value) or None
