"""What the first start after a move, or after `jcs restore`, does for the stores and workdirs inside the home."""

from contextlib import suppress
from pathlib import Path

from django.conf import settings
from django.db import transaction
from django.db.models import F, Value
from django.db.models.functions import Concat, Substr

from clusters.models import Cluster
from clusters.workdir import MANAGED_FOLDERS
from jcs_common.runtime.home import Home, write_private
from jobs.models import Installation, Job
from jobs.states import JobState, Phase
from storage import copies
from storage.models import Copy, Store


def follow(home: Home) -> None:
    """Point the store and the workdirs that lie inside the home at where it is now."""
    marker = home.path / "location"
    old = Path(marker.read_text().removesuffix("\n")) if marker.exists() else None
    if old and old != home.path:
        here = Cluster.objects.filter(machine=settings.JCS_MACHINE)
        paths = [
            (Store.objects.all(), "url"),
            (Copy.objects.filter(cluster__in=here), "workdir"),
            (here, "workdir"),
        ]
        with transaction.atomic():
            for rows, column in paths:
                moved = Concat(Value(str(home.path)), Substr(F(column), len(str(old)) + 1))
                rows.filter(**{f"{column}__startswith": f"{old}/"}).update(**{column: moved})
    if home.restored_file.exists():
        _take_up_restored(home, old or home.path)
        home.restored_file.unlink()
    if old != home.path:
        write_private(marker, f"{home.path}\n")


def _take_up_restored(home: Home, old_home: Path) -> None:
    """Recreate the stores and workdirs of a restored home. The rows already point into this home. Safe to repeat."""
    for store in Store.objects.filter(url__startswith=f"{home.path}/"):
        store.connect().create()
    for cluster in Cluster.objects.filter(machine=settings.JCS_MACHINE, workdir__startswith=f"{home.path}/"):
        workdir = Path(cluster.workdir)
        for name in MANAGED_FOLDERS:
            (workdir / name).mkdir(mode=0o700, parents=True, exist_ok=True)
        _link_unfinished(cluster, old_home / workdir.relative_to(home.path), workdir)
        copies.mark_unverified(cluster.copies.values_list("pk", flat=True))


def _link_unfinished(cluster: Cluster, old: Path, new: Path) -> None:
    """Link the old workdir's unfinished attempts into the new one.

    Jobs outlive JCS, so on the same machine they may still be running in the old home.
    """
    keys = set(cluster.attempts.exclude(phase=Phase.CLOSED).values_list("key", flat=True))
    links = {new / "attempts" / key: old / "attempts" / key for key in keys}
    installation = Installation.get().key
    for job in Job.objects.filter(cluster=cluster.name).exclude(state=JobState.SUCCEEDED).only("created_at").iterator():
        key = job.checkpoint_key(installation)
        links |= {new / "checkpoints" / each.name: each for each in old.glob(f"checkpoints/{key}*")}
    links = {link: target for link, target in links.items() if target.is_dir()}
    # Copy the claims, so that an attempt that started after the backup cannot start again.
    links |= {new / "claims" / claim.name: claim.readlink() for claim in old.glob("claims/*") if claim.stem in keys}
    for link, target in links.items():
        with suppress(FileExistsError):
            link.symlink_to(target)
