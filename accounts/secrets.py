"""A project's secrets. Only a job's launch ever reads one back."""

from collections.abc import Collection
from typing import Annotated

from django.contrib.auth.models import User
from pydantic import AfterValidator, Field

from accounts.models import Project, Secret
from jcs_common.encryption import decrypt, encrypt
from jcs_common.names import check_variable_name
from jcs_common.schema import Scalar, Schema

MAX_VALUE_BYTES = 64 << 10


def _within_limit(value: str) -> str:
    if len(value.encode()) > MAX_VALUE_BYTES:
        raise ValueError("A secret is limited to 64 KiB.")
    return value


class SecretSpec(Schema):
    name: Annotated[str, Field(max_length=128), AfterValidator(check_variable_name)]
    value: Annotated[Scalar, Field(min_length=1), AfterValidator(_within_limit)]


def set_secret(project: Project, spec: SecretSpec, user: User) -> tuple[Secret, bool]:
    fields = {"encrypted_value": encrypt(spec.value), "updated_by": user.username}
    return project.secrets.update_or_create(name=spec.name, defaults=fields)


def read_secrets(project_id: int, names: Collection[str]) -> dict[str, str]:
    """Those of `names` that exist."""
    rows = Secret.objects.filter(project=project_id, name__in=names) if names else []
    return {secret.name: decrypt(secret.encrypted_value) for secret in rows}
