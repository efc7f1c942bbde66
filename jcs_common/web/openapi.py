from typing import Any

from drf_spectacular.openapi import AutoSchema

from jcs_common.web.errors import ErrorSerializer


class SchemaWithErrors(AutoSchema):
    """Every route can fail, and all fail in one shape."""

    error_shape: Any = ErrorSerializer

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        error = self._get_response_for_code(self.error_shape, "400", direction=direction)  # type: ignore[no-untyped-call]
        error["description"] = "The request was refused, or failed."
        return super()._get_response_bodies(direction) | {"4XX": error, "5XX": error}
