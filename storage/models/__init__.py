from storage.models.content import Blob, Tree, Upload
from storage.models.copy import Copy, CopyState
from storage.models.environment import UNFINISHED_BUILDS, Build, BuildState, Environment
from storage.models.package import Package, Version
from storage.models.store import DEFAULT_STORE, ProjectStore, Store

__all__ = [
    "DEFAULT_STORE",
    "UNFINISHED_BUILDS",
    "Blob",
    "Build",
    "BuildState",
    "Copy",
    "CopyState",
    "Environment",
    "Package",
    "ProjectStore",
    "Store",
    "Tree",
    "Upload",
    "Version",
]
