from collections.abc import Mapping
from typing import Any

from accounts.access import Caller
from accounts.definitions import DefinitionInProject
from inference import operations, revisions
from inference.models import Service
from inference.spec import POLICY_FIELDS, ServiceSpec
from jcs_common.db.definitions import Definition
from jobs.spec.advice import advice_on
from jobs.spec.schema import JobFields
from jobs.warnings import JobWarning

_OBSERVED = {"state", "message", "url", "user", "revision", "wanted", "running", "errors", "models", "warnings"}


class ServiceDefinition(DefinitionInProject[Service, ServiceSpec]):
    """The definition of a service, which any member of its project may write.

    Without a caller, it can only parse and describe.
    """

    model = Service
    spec = ServiceSpec
    observed = Definition.observed | _OBSERVED

    def parse(self, data: Any) -> ServiceSpec:
        """Parse a spec, which may be an API response that was sent back.

        A response has only the first name in `model`, so the other names are restored from `models`.
        """
        if isinstance(data, Mapping) and isinstance(names := data.get("models"), list) and names:
            data = {**data, "model": names} if data.get("model") in (None, names[0]) else data
        return super().parse(data)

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
        revisions.check_names_are_free(row, row.target)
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
            "model": list(target.model_names) if target.aliases else target.model,
            "health": target.health or None,
            **row.policy,
            "instances": scaling["min"] if scaling["min"] == scaling["max"] else scaling,
        }

    def delete(self, row: Service) -> None:
        operations.delete(row, self.caller)


def warnings_of(service: Service) -> list[JobWarning]:
    """The service's warnings.

    The stored fields are not validated again, because a limit may have been lowered since they were applied.
    """
    template = service.target.template
    per_cluster = {name: _unchecked(each) for name, each in template.get("per_cluster", {}).items()}
    return advice_on(_unchecked(template | {"per_cluster": per_cluster}))


def _unchecked(fields: Mapping[str, Any]) -> JobFields:
    stated: dict[str, Any] = {"command": None, **fields}
    return JobFields.model_construct(**stated)
