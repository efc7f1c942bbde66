from typing import Any

from accounts.access import Caller
from inference import operations, revisions
from inference.models import Service
from inference.spec import POLICY_FIELDS, ServiceSpec
from jcs_common.definitions import Definition


class ServiceDefinition(Definition[Service, ServiceSpec]):
    """Any member of its project may write one. Without a caller, it can only parse and describe."""

    model = Service
    spec = ServiceSpec
    observed = Definition.observed | {"state", "message", "url", "user", "revision", "wanted", "running", "errors"}

    def __init__(self, caller: Caller | None = None, project: str | None = None) -> None:
        self._caller, self._project = caller, project

    @property
    def caller(self) -> Caller:
        assert self._caller
        return self._caller

    def identity(self, spec: ServiceSpec) -> dict[str, Any]:
        project = self.caller.project_to_change(spec.project, self._project, "service")
        return {"project": project, "name": spec.name, "deleted_at": None}

    def write(self, row: Service, spec: ServiceSpec) -> None:
        before = self.describe(row) if row.pk else None
        policy = spec.model_dump(mode="json", include=set(POLICY_FIELDS))
        policy["instances"]["max"] = spec.instances.most
        if not row.pk:
            row.user, row.policy = self.caller.user, policy
            row.state = ""  # So that its first state is an event too.
            row.save()
        revisions.adopt(row, spec, self.caller)
        revisions.check_model_is_free(row, row.target.model)
        operations.set_policy(row, policy)
        if self.describe(row) != before or not Caller(row.user).is_member(row.project):
            row.user = self.caller.user
            operations.commit(row, self.caller)

    def describe(self, row: Service) -> dict[str, Any]:
        target, scaling = row.target, row.policy["instances"]
        return {
            "name": row.name,
            "project": row.project.name,
            **target.template,
            "model": target.model,
            "health": target.health or None,
            **row.policy,
            "instances": scaling["min"] if scaling["min"] == scaling["max"] else scaling,
        }

    def delete(self, row: Service) -> None:
        operations.delete(row, self.caller)
