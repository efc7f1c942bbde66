import pytest

from benchmarks import workloads
from benchmarks.replay import Replay
from benchmarks.simulation import Simulation
from tests.support.files import write_tree

NODES = "\ufeffsn,cpu_milli,memory_mib,gpu,model\r\na,8000,1024,1,T4\r\nb,8000,1024,1,V100M32\r\n"
JOBS = """name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,deletion_time,scheduled_time
long,1000,1,1,1000,V100M32|V100M16,999999,0
same type,1000,1,1,500,V100M32,7,7
no gpu,1000,1,0,0,,9,0
never scheduled,1000,1,1,1000,,9,
no such type,1000,1,1,1000,A10,9,0
"""


def test_a_trace_is_read_with_its_types_and_bounded_durations(tmp_path):
    write_tree(tmp_path, {"nodes": NODES, "jobs": JOBS})
    replay = Replay(workloads.read_nodes(tmp_path / "nodes"), workloads.read_jobs(tmp_path / "jobs"))

    jobs = Simulation(replay.clusters, replay.jobs()).run().jobs.values()

    assert [(job.allocation.cluster, job.started_at, job.duration) for job in jobs] == [
        ("c1", 0, 86400),
        ("c1", 86400, 1),
    ]


@pytest.mark.parametrize(("text", "words"), [(JOBS, "lacks the columns gpu, sn"), (NODES + "c,many", "line 4")])
def test_a_bad_trace_is_refused_with_its_place(tmp_path, text, words):
    with pytest.raises(SystemExit, match=words):
        workloads.read_nodes(write_tree(tmp_path, {"nodes": text}) / "nodes")
