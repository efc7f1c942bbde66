"""Removes content that nothing refers to. It is safe to run at any time, beside uploads and beside itself."""

import logging
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from jcs_common.db.database import is_backing_up
from jcs_common.db.definitions import lock_definitions
from jcs_common.formats.packing import Background
from storage import cache, references
from storage.environments import builds
from storage.models import Blob, Copy, Store, Tree, Upload, Version
from storage.stores.base import StoreUnavailable
from storage.uploads import lock_content

logger = logging.getLogger(__name__)

_BATCH = 1000


def collect_garbage() -> None:
    with transaction.atomic():
        lock_content()
        Upload.objects.filter(used_at__lt=Now() - timedelta(seconds=settings.JCS_KEEP_UPLOADS_SECONDS)).delete()
    with transaction.atomic():
        lock_definitions()
        cache.evict(Copy.objects.filter(~references.users().hold_copy(), tree__in=_unwanted_trees()))
    builds.forget_old()
    while _drop_trees():
        pass
    while _mark_garbage_blobs():
        pass
    for store in Store.objects.filter(read_only=False):
        try:
            _empty(store)
        except StoreUnavailable as error:
            logger.warning("Leaving garbage for later: %s", error)


def _unwanted_trees() -> QuerySet[Tree]:
    unnamed = (~Exists(each.objects.filter(tree=OuterRef("pk"))) for each in (Version, Upload))
    return Tree.objects.filter(*unnamed, ~references.users().keep_tree())


@transaction.atomic
def _drop_trees() -> bool:
    lock_content()
    unused = _unwanted_trees().filter(~Exists(Copy.objects.filter(tree=OuterRef("pk"))))
    return bool(Tree.objects.filter(pk__in=list(unused.values_list("pk", flat=True)[:_BATCH])).delete()[0])


def _mark_garbage_blobs() -> bool:
    links = (Tree.blobs.through, Upload.blobs.through)
    unused = Blob.objects.filter(
        *(~Exists(each.objects.filter(blob=OuterRef("pk"))) for each in links), is_garbage=False
    )
    # The slow search runs without the lock, so that uploads wait only for the recheck below.
    if not (ids := list(unused.values_list("pk", flat=True)[:_BATCH])):
        return False
    with transaction.atomic():
        if is_backing_up():  # The backup's dump may still refer to these blobs.
            return False
        lock_content()
        unused.filter(pk__in=ids).update(is_garbage=True)
    return True


def _empty(store: Store) -> None:
    objects = store.connect()
    while blobs := list(store.blobs.filter(is_garbage=True)[:_BATCH]):
        with Background() as background:
            for blob in blobs:
                background.start(partial(objects.delete, blob.name))
        Blob.objects.filter(pk__in=[blob.pk for blob in blobs]).delete()
    objects.remove_drafts()
