from storage.models.content import Blob, Tree, Upload
from storage.models.copy import Copy, CopyState
from storage.models.package import Package, Version
from storage.models.store import DEFAULT_STORE, ProjectStore, Store

__all__ = [
    "DEFAULT_STORE",
    "Blob",
    "Copy",
    "CopyState",
    "Package",
    "ProjectStore",
    "Store",
    "Tree",
    "Upload",
    "Version",
]
