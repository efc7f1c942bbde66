"""What a Celery worker loads."""

from clusters.models import Cluster
from inference import checking, nudges, reconciling


def _check(cluster_id: int) -> None:
    """Also on a cluster that does not answer: its instances may still."""
    if (cluster := Cluster.objects.filter(pk=cluster_id).first()) and cluster.reachable_from_here:
        checking.check(cluster)


nudges.RECONCILE.runs(reconciling.reconcile)
nudges.CHECK.runs(_check)
