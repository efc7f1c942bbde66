import os
from typing import Any

from pydantic import Field, field_validator

from accounts.models import Project
from jcs_common.definitions import Definition, DefinitionSpec, all_by_name
from jcs_common.errors import Conflict, Invalid
from jcs_common.schema import FieldError, Reference, Several
from storage.models import DEFAULT_STORE, ProjectStore, Store


class StoreSpec(DefinitionSpec):
    reserved = frozenset({"endpoint", "region", "access_key", "secret_key"})

    url: str = Field(description="A folder that every machine of JCS sees.")
    default_for: Several[Reference] = Field([], description="Projects whose packages go here.")

    @field_validator("url")
    @classmethod
    def _folder(cls, url: str) -> str:
        if url.lower().startswith("s3://"):
            raise FieldError("S3 stores are not supported by this version of JCS.", code="not_supported")
        path = os.path.normpath(os.path.expanduser(url.removeprefix("file://")))
        if not path.startswith("/") or not path.strip("/"):
            raise ValueError("A store must be the absolute path of a folder, such as /data/jcs.")
        return path


class StoreDefinition(Definition[Store, StoreSpec]):
    model = Store
    spec = StoreSpec

    def write(self, row: Store, spec: StoreSpec) -> None:
        projects = all_by_name(Project.objects.all(), spec.default_for, "default_for")
        if row.url != spec.url:
            row.url = spec.url
            _adopt_folder(row)
        row.save()
        row.defaults.all().delete()
        for project in projects:
            ProjectStore.objects.update_or_create(project=project, defaults={"store": row})

    def describe(self, row: Store) -> dict[str, Any]:
        projects = sorted(row.defaults.values_list("project__name", flat=True))
        return {"name": row.name, "url": row.url, "default_for": projects}

    def check_unused(self, row: Store) -> None:
        if row.name == DEFAULT_STORE:
            raise Conflict("The default store cannot be deleted: projects without one use it.", code="in_use")


def _adopt_folder(row: Store) -> None:
    sample = row.versions.select_related("package").last() if row.pk else None
    if sample and not row.connect().has(sample.package.project_id, sample.digest):
        raise Invalid(f"{row.url} does not hold this store's packages. Move or copy them there first.", attr="url")
    try:
        row.connect().create()
    except OSError as error:
        raise Invalid(f"Cannot create {row.url}: {error.strerror}.", attr="url") from None
