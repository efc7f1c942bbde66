"""The task file as JSON Schema, for editors. JCS itself checks more, and forgives more."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from jobs.spec.schema import TaskSpec

_SCALARS = ["string", "number", "boolean"]


class _ForEditors(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> dict[str, Any]:
        """An editor's YAML parser takes `command: true` for a boolean; to JCS it is text."""
        return super().str_schema(schema) | {"type": _SCALARS}


def json_schema() -> dict[str, Any]:
    generated = TaskSpec.model_json_schema(schema_generator=_ForEditors)
    return {
        "$schema": _ForEditors.schema_dialect,
        **generated,
        "title": "JCS task",
        "anyOf": [{"required": [name]} for name in ("command", "jobs", "per_cluster")],
    }
