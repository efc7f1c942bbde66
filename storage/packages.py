"""Making, finding and reading package versions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction

from accounts.models import Project
from jcs_common import archives
from jcs_common.database import lock_until_commit
from jcs_common.definitions import by_name
from jcs_common.errors import Conflict, Invalid, NotFound, shown
from jcs_common.manifest import Entry, Kind, Manifest, ManifestBuilder, clean_path
from storage.models import DEFAULT_STORE, Package, Store, Version


@dataclass(frozen=True)
class Content:
    """A manifest that is safe in a store, with all that it lists."""

    store: Store
    digest: str
    size: int
    file_count: int


def store_for(project: Project, name: str | None = None, attr: str = "store") -> Store:
    chosen = None if name else Store.objects.filter(defaults__project=project).first()
    return chosen or by_name(Store.objects.all(), name or DEFAULT_STORE, attr)


def keep_archive(stream: archives.Readable, store: Store, project_id: int, expected_digest: str = "") -> Content:
    with store.connect().writing(project_id) as writer:
        manifest = archives.read_archive(
            stream, lambda _, chunks: writer.add(chunks), settings.JCS_LIMITS.package_files
        )
        digest = writer.add(manifest.lines())
        if expected_digest and digest != expected_digest:
            raise Conflict("The upload does not match its digest. Did a file change meanwhile?", attr="digest")
    return Content(store, digest, manifest.size, manifest.file_count)


def keep_together(folders: Mapping[str, Version], store: Store, project_id: int) -> Content:
    """One manifest with each version as a subfolder. They are all in `store`, so no content is copied."""
    builder = ManifestBuilder(settings.JCS_LIMITS.package_files)
    for name, version in folders.items():
        builder.add(Entry(clean_path(name), Kind.FOLDER))
        for entry in manifest_of(version).entries:
            builder.add(replace(entry, path=clean_path(f"{name}/{entry.path}")))
    manifest = builder.finish()
    with store.connect().writing(project_id) as writer:
        digest = writer.add(manifest.lines())
    return Content(store, digest, manifest.size, manifest.file_count)


@transaction.atomic
def add_version(project_id: int, name: str, content: Content, user_id: int) -> Version:
    package = _lock_package(project_id, name)
    package.last_number += 1
    package.save(update_fields=["last_number"])
    return package.versions.create(number=package.last_number, created_by_id=user_id, **vars(content))


@transaction.atomic
def add_version_if_changed(project: Project, name: str, content: Content, user: User) -> tuple[Version, bool]:
    newest = _lock_package(project.pk, name).versions.order_by("number").last()
    if newest and (newest.digest, newest.store_id) == (content.digest, content.store.pk):
        return newest, False
    return add_version(project.pk, name, content, user.pk), True


def _lock_package(project_id: int, name: str) -> Package:
    # One lock for all packages: a batch publishes several, and row locks in another order would deadlock.
    lock_until_commit("packages")
    return Package.objects.get_or_create(project_id=project_id, name=name)[0]


def find_version(project: Project, reference: str, attr: str | None = None) -> Version:
    """`name:3`, or the newest for `name` or `name:latest`."""
    name, colon, number = reference.partition(":")
    package = by_name(project.packages.all(), name, attr)
    versions = package.versions.select_related("store", "created_by").order_by("number")
    if colon and number.lower() != "latest":
        is_number = number.isascii() and number.isdecimal() and len(number) < 10
        versions = versions.filter(number=number) if is_number else versions.none()
    if version := versions.last():
        return version
    detail = f"The package {name!r} has no version {shown(number)}. The newest is {name}:{package.last_number}."
    raise Invalid(detail, code="unknown_package", attr=attr) if attr else NotFound(detail)


def manifest_of(version: Version) -> Manifest:
    with version.store.connect().open(version.package.project_id, version.digest) as stream:
        return Manifest.from_lines(stream)


def archive_members(version: Version, manifest: Manifest, prefix: str = "") -> Iterator[bytes]:
    store, project_id = version.store.connect(), version.package.project_id
    mtime = int(version.created_at.timestamp())
    return archives.members(manifest, lambda entry: store.open(project_id, entry.sha256), prefix, mtime)
