"""A user gets into a running job: through the command line, the gateway and the driver."""

import pytest

from tests.support.inside import cluster_of, running, try_everything
from tests.support.sites import Visitor

pytestmark = pytest.mark.clusters  # Local too: it needs the lab's busybox.


@pytest.fixture
def cluster(system, site, request):
    with site.entrance() as more, cluster_of(system, site, request.node.callspec.params["site"], **more) as name:
        yield name


def test_exec_cp_forward_a_terminal_and_an_app(system, cluster, tmp_path):
    apps = {"pages": 'echo "served by $JCS_HOST" >index.html; busybox httpd -f -p "$JCS_HOST:$PORT"'}
    task = system.client.run("sleep 600", apps=apps, clusters=[cluster])  # It starts while the rest is tried.
    try:
        try_everything(system, tmp_path, clusters=[cluster])
        visitor = Visitor(system.client.app_link(task)).until(200, "served by 127.0.0.1")
    finally:
        system.client.cancel(task)
        system.client.wait(task, 60)
    visitor.until(410, "has ended")


@pytest.mark.sites("ssh", "slurm")
def test_each_rank_is_entered_on_its_own_node(system, cluster):
    note = 'echo "$JCS_NODE_RANK $(uname -n) ${SSH_CONNECTION##* } $SLURMD_NODENAME"'
    with running(system, f"{note} >at.$JCS_NODE_RANK", clusters=[cluster], nodes=2) as task:
        for rank in (0, 1):
            script = f"until [ -s at.{rank} ]; do sleep 0.1; done; cat at.{rank}; {note}"
            recorded, seen = system.client.exec(task, script, rank=rank).stdout.decode().splitlines()

            assert seen == recorded
            assert seen.startswith(f"{rank} ")


@pytest.mark.sites("ray")
@pytest.mark.parametrize(("has_workdir", "why"), [(True, "the job runs on another"), (False, "has no workdir")])
def test_ray_says_why_there_is_no_way_in(system, site, has_workdir, why):
    more = {} if has_workdir else {"workdir": None}
    with cluster_of(system, site, "ray", **more) as name, running(system, clusters=[name]) as task:
        refused = system.jcs("exec", task, "--", "true", code=1).stderr

    assert refused.startswith("Error: Ray has no way into a running job.")
    assert why in refused
