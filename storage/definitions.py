import os
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from accounts.models import Project
from jcs_common import credentials
from jcs_common.db.definitions import Definition, DefinitionSpec, all_by_name
from jcs_common.errors import Conflict, Invalid, shown
from jcs_common.formats.schema import FieldError, Reference, Several, keyword
from storage import references
from storage.models import DEFAULT_STORE, ProjectStore, Store
from storage.stores import s3
from storage.stores.base import StoreUnavailable

ACCESS_FIELDS = ("endpoint", "region", "access_key", "secret_key", "addressing")


class StoreSpec(DefinitionSpec):
    url: str = Field(description="s3://bucket/prefix, or a folder that every machine of JCS sees.")
    endpoint: str | None = Field(None, description="Like https://s3.example.org. Default: Amazon's.")
    region: str | None = Field(
        None, pattern="^[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?$", description="Like eu-west-1."
    )
    addressing: Annotated[s3.Addressing, keyword(s3.Addressing)] | None = Field(
        None,
        description="Where the bucket's name goes: in the path, or the host name. Default: path, with an endpoint.",
    )
    access_key: str | None = Field(None, description="Default: the credentials of each machine of JCS.")
    secret_key: str | None = Field(None, description="Stored encrypted, and never shown.")
    read_only: bool = Field(False, description="For a bucket that packages are only registered from.")
    default_for: Several[Reference] = Field([], description="Projects whose packages go here.")

    @field_validator("url")
    @classmethod
    def _place(cls, url: str) -> str:
        if s3.is_s3(url.strip()):
            return s3.clean_url(url.strip())
        path = os.path.normpath(os.path.expanduser(url.removeprefix("file://")))
        if not path.startswith("/") or not path.strip("/"):
            raise ValueError("A store is s3://bucket/prefix, or the absolute path of a folder, such as /data/jcs.")
        return path

    @field_validator("endpoint")
    @classmethod
    def _address(cls, endpoint: str) -> str:
        address = urlsplit(endpoint := endpoint.strip().rstrip("/"))
        if "@" in endpoint:
            raise ValueError("An endpoint holds no keys. Give access_key and secret_key.")
        is_plain = endpoint.isascii() and address.port != 0 and not set(endpoint) & set(" _?#")
        if address.scheme not in ("http", "https") or not address.hostname or not is_plain:
            raise ValueError(f"{shown(endpoint)} is not an address. Write it like https://s3.example.org.")
        return endpoint

    @field_validator("access_key", "secret_key")
    @classmethod
    def _key(cls, key: str) -> str:
        if not (key.isascii() and (key := key.strip()).isprintable() and key):
            raise ValueError("A key is one line of plain ASCII.")
        return key

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for name in (*ACCESS_FIELDS, "read_only"):
            if getattr(self, name) and not s3.is_s3(self.url):
                raise FieldError("This is only for a store at s3://.", name)
        is_virtual = self.addressing == s3.Addressing.VIRTUAL
        if is_virtual and self.endpoint and (objection := s3.objection_to_virtual(self.url, self.endpoint)):
            raise FieldError(objection, "addressing")
        if bool(self.access_key) != bool(self.secret_key):
            missing = "secret_key" if self.access_key else "access_key"
            raise FieldError("Give both access_key and secret_key, or neither.", missing, code="required")
        if self.read_only and (self.default_for or self.name == DEFAULT_STORE):
            raise FieldError("A store that is a default must be writable.", "read_only")
        return self


class StoreDefinition(Definition[Store, StoreSpec]):
    model = Store
    spec = StoreSpec

    def try_out(self, spec: StoreSpec) -> None:
        row = Store.objects.filter(name=spec.name).first() or Store(name=spec.name)
        before, place = (row.url, row.access, row.read_only), (row.url, row.access.get("endpoint"))
        _fill(row, spec)
        if (row.url, row.access, row.read_only) != before:
            _adopt(row, has_moved=(row.url, row.access.get("endpoint")) != place)

    def write(self, row: Store, spec: StoreSpec) -> None:
        projects = all_by_name(Project.objects.all(), spec.default_for, "default_for")
        _fill(row, spec)
        row.save()
        row.defaults.all().delete()
        for project in projects:
            ProjectStore.objects.update_or_create(project=project, defaults={"store": row})

    def describe(self, row: Store) -> dict[str, Any]:
        return {
            "name": row.name,
            "url": row.url,
            **{name: row.access.get(name) for name in ACCESS_FIELDS},
            "read_only": row.read_only,
            "default_for": sorted(each.project.name for each in row.defaults.all()),
        }

    def check_unused(self, row: Store) -> None:
        if row.name == DEFAULT_STORE:
            raise Conflict("The default store cannot be deleted: projects without one use it.", code="in_use")


def _fill(row: Store, spec: StoreSpec) -> None:
    row.url, row.read_only = spec.url, spec.read_only
    row.access = {name: str(value) for name in ACCESS_FIELDS if (value := getattr(spec, name))}
    secret = [(row.access, "secret_key", "secret_key")] if spec.secret_key else []
    row.credentials = credentials.hide(secret, row.credentials)


def _samples_of(row: Store, has_moved: bool) -> dict[str, str | None]:
    """The name of one object of each kind. A bucket's own rules may expire logs, which must not block a new key."""
    blob = row.blobs.filter(trees__isnull=False).last()
    return {"packages": blob.name if blob else None, "logs": references.users().a_log_in(row) if has_moved else None}


def _adopt(row: Store, has_moved: bool) -> None:
    objects = row.connect()
    samples = _samples_of(row, has_moved) if row.pk else {}
    try:
        if row.read_only:
            objects.check()
        else:
            objects.create()
        for what in (what for what, name in samples.items() if name and objects.size_of(name) is None):
            raise Invalid(f"{row.url} does not hold this store's {what}. Move or copy them there first.", attr="url")
    except StoreUnavailable as error:
        raise Invalid(str(error), code="store_unavailable", attr="url") from None
