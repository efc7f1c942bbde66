from dataclasses import replace

import pytest

from clusters.drivers.tails import Source, Wanted
from tests.contract.sites.hosts import opened
from tests.contract.sites.kubernetes import KubernetesSite
from tests.support.waiting import eventually

LIMIT = 1 << 20


def tail(site, ref, source=Source.METRICS, offset=0, limit=LIMIT):
    wanted = Wanted(ref.key, source, offset)
    return site.driver.read_tails({ref.key: ref}, [wanted], limit)[wanted]


def check_metrics_arrive(site, puppet):
    last = 'seq 2 9000 >>"$JCS_METRICS"; echo two; exit 3'
    ref = site.start(puppet.command(first='printf "one "; echo 1 >>"$JCS_METRICS"', then=last))
    eventually(lambda: site.see(replace(ref, wants_usage=True)).has_metrics)
    eventually(lambda: tail(site, ref).data == b"1\n")
    puppet.let_go()

    seen, whole = site.finish(ref), b"".join(b"%d\n" % n for n in range(1, 9001))
    assert (seen.has_metrics, seen.notes, seen.exit_code) == (True, (), 3)
    found = tail(site, ref, offset=30_000)
    assert (found.start <= 30_000, found.data, found.size) == (True, whole[found.start :], len(whole))
    assert tail(site, ref, Source.LOG).data.decode() == site.log(ref) == "one two\n"


def test_a_metrics_file_is_read_while_its_job_runs_and_after_its_end(site, puppet):
    check_metrics_arrive(site, puppet)


@pytest.mark.clusters
def test_so_it_is_on_ray_without_a_shell(ray_without_shell, puppet):
    check_metrics_arrive(ray_without_shell, puppet)


@pytest.mark.clusters
def test_so_it_is_on_kubernetes_without_a_volume(kubernetes, new_kubernetes_cluster, puppet):
    with opened(KubernetesSite(kubernetes, new_kubernetes_cluster(volume=None)["options"])) as site:
        check_metrics_arrive(site, puppet)


@pytest.mark.of_the_wrapper
def test_only_the_end_of_a_huge_file_is_read_and_nothing_of_an_odd_one(site):
    grow = 'dd if=/dev/null of="$JCS_METRICS" bs=1048576 seek=10000; echo end >>"$JCS_METRICS"'
    commands = [grow, 'mkfifo "$JCS_METRICS"', 'ln -s "$0" "$JCS_METRICS"', "true"]
    refs = huge, fifo, link, plain = [site.start(command) for command in commands]

    assert [site.finish(ref).has_metrics for ref in refs] == [True, True, True, False]
    found = tail(site, huge)
    assert (found.data[-4:], found.start + len(found.data)) == (b"end\n", (10000 << 20) + 4)
    assert len(found.data) < LIMIT + 1024
    assert [(tail(site, ref).is_regular, tail(site, ref).data) for ref in (fifo, link, plain)] == [
        (False, b""),
        (False, b""),
        (True, b""),
    ]


@pytest.mark.sites("ssh", "slurm", "kubernetes")
def test_of_several_nodes_only_the_first_ones_lines_count(site):
    ref = site.start('echo "rank $JCS_NODE_RANK" >>"$JCS_METRICS"', nodes=2)

    assert (site.finish(ref).exit_code, tail(site, ref).data) == (0, b"rank 0\n")
