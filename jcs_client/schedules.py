import uuid

from jcs_client.base import Connection, Object
from jcs_client.transport import route


class ScheduleCalls(Connection):
    """`apply` defines a schedule."""

    def schedules(self) -> list[Object]:
        return self._list("schedules/")

    def schedule(self, name: str) -> Object:
        return self._call("GET", route("schedules", name))

    def run_schedule(self, name: str) -> Object:
        """Submit its task now, as this client's user, and return the task."""
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        return self._call("POST", route("schedules", name, "run"), headers=headers, repeatable=True)

    def pause_schedule(self, name: str) -> Object:
        return self._call("POST", route("schedules", name, "pause"), repeatable=True)

    def resume_schedule(self, name: str) -> Object:
        """This client's user becomes its owner."""
        return self._call("POST", route("schedules", name, "resume"), repeatable=True)

    def delete_schedule(self, name: str) -> None:
        """The tasks that it has submitted stay."""
        self._call("DELETE", route("schedules", name))
