import re
from pathlib import Path

import pytest

from jcs_client import taskfiles
from jcs_client.batch.script import is_script, translate
from jcs_client.errors import BadInput
from jcs_common.errors import Problem
from jcs_common.formats.limits import Limits
from jobs.spec.schema import TaskSpec


def cluster(name, driver="slurm", allow=(), options=None):
    return {"name": name, "driver": driver, "allow_options": list(allow), "options": options}


CLUSTERS = [cluster("local", "local"), cluster("closed"), cluster("hpc", allow=["partition", "qos"])]


def script_of(*directives, body="python train.py", clusters=CLUSTERS, has_code=True):
    text = "\n".join(["#!/bin/bash", *(f"#SBATCH {each}" for each in directives), body])
    return translate(text, Path("jobs/train.sh"), clusters, Limits(), has_code=has_code)


def task_of(*directives, **options):
    task = script_of(*directives, **options).data
    TaskSpec.parse(task, Limits())
    return task


def test_a_script_without_directives_is_one_task_on_one_node():
    task = task_of()

    assert {key: task[key] for key in task.keys() - {"env", "per_cluster"}} == {
        "name": "train",
        "command": "#!/bin/bash\npython train.py",
        "launch": "once",
        "nodes": 1,
        "tasks_per_node": 1,
    }


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#!/bin/sh\necho 'loss: 1'", True),
        ("#!/usr/bin/env python\ntry:\n  import a\nexcept: pass", True),
        ("#!/usr/bin/env python\nlr: float = 0.1", True),
        ("#!/usr/bin/env -S jcs submit\ncommand: test a = b", False),
        ("#!/bin/sh\n{ ls; } > log", True),
        ("#!/usr/bin/env -S jcs submit\n# About\ncomand: [", False),
        ('#!/bin/sh\n{"command":"ls"}', False),
        ("#!/bin/sh\n---\ncommand: ls", False),
        ("#SBATCH -N 2\ncommand: ls", False),
        ("echo", False),
    ],
)
def test_a_script_starts_with_a_shebang_and_is_no_task_mapping(text, expected):
    assert is_script(text) is expected


def test_directives_without_a_first_line_are_refused():
    with pytest.raises(BadInput, match="must start with a line like #!/bin/bash"):
        is_script("\n#!/bin/bash\n#SBATCH -N 2\nls")


def test_only_directives_before_the_first_command_are_read_and_lines_stay_in_place(tmp_path):
    lines = [
        "#!/bin/sh",
        "",
        "#SBATCH -t 1",
        " #SBATCH -N 2",
        "##SBATCH -N 3",
        "#SBATCH -t 2",
        "ls",
        "#SBATCH -N 4",
        "",
    ]
    (tmp_path / "a.sh").write_bytes("\r\n".join(lines).encode("utf-8-sig"))

    task = taskfiles.load(tmp_path / "a.sh", Limits())[0].data

    assert (task["nodes"], task["time_limit"]) == (1, "2m")
    assert task["command"] == "\n".join(lines).replace("#SBATCH -t", "##SBATCH -t")
    assert re.search("on line 4 has no effect.*first command, which is on line 7", task["warnings"][0]["message"])


@pytest.mark.parametrize(
    "line",
    [
        "--job-name='a b' --nodes=2 --hold",
        '--job-name "a b"\t--nodes 2 --hold  # it\'s --exclusive',
        r"-J a\ b -HN2#comment",
        "--job=a' 'b\xa0-N 2 --ho",
    ],
)
def test_sbatchs_spellings_mean_the_same(line):
    task = task_of(line)

    assert (task["name"], task["nodes"], task["hold"]) == ("a b", 2, True)


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("-t 90", {"time_limit": "1h30m"}),
        ("-t 10:30", {"time_limit": "11m"}),
        ("-t 48:00:00", {"time_limit": "2d"}),
        ("-t 1-2", {"time_limit": "1d2h"}),
        ("-t 1-2:03", {"time_limit": "1d2h3m"}),
        ("-t 1-02:03:00", {"time_limit": "1d2h3m"}),
        ("-t 0", {"time_limit": None}),
        ("-t unlimited", {"time_limit": None}),
        ("--signal=B:SIGUSR1@120", {"stop_signal": "USR1", "grace": "2m"}),
        ("--signal=12", {"stop_signal": "USR2", "grace": "1m"}),
        ("-J 12/34 --comment='a # b'", {"name": "12-34", "description": "a # b"}),
        ("-D 'my src'", {"setup": "cd -- 'my src'"}),
        ("-D ./ --requeue --parsable", {"setup": None, "warnings": None}),
    ],
)
def test_a_directive_becomes_its_field(line, fields):
    task = task_of(line)

    assert {name: task.get(name) for name in fields} == fields


@pytest.mark.parametrize(
    ("line", "nodes", "tasks", "resources"),
    [
        ("-N 2-4", 2, 1, {}),
        ("-n 4", 1, 4, {"cpu": "4"}),
        ("-N 2 -n 8 -c 3", 2, 4, {"cpu": "12"}),
        ("-N 4 -n 2", 2, 1, {"cpu": "1"}),
        ("-n 6 --ntasks-per-node=4", 2, 3, {"cpu": "3"}),
        ("-N 2 --tasks-per-node=2 --gres=gpu:2 --mem=1G", 2, 2, {"cpu": "2", "memory": "1Gi", "gpu": "2"}),
        ("--mem=500 --gres=gpu,npu:910b:2", 1, 1, {"memory": "500Mi", "gpu": "1", "npu": "910b:2"}),
        ("--gres=gpu:a100 --mem=4gb", 1, 1, {"memory": "4Gi", "gpu": "a100:1"}),
        ("--gres=gpu:0", 1, 1, {}),
        ("-n 2 -c 2 --mem-per-cpu=1G", 1, 2, {"cpu": "4", "memory": "4Gi"}),
        ("-N 2 -G v100:4 --cpus-per-gpu=3 --mem-per-gpu=2G", 2, 1, {"cpu": "6", "memory": "4Gi", "gpu": "v100:2"}),
        ("-G 8 --gpus-per-node=4", 2, 1, {"gpu": "4"}),
        ("--ntasks-per-node=2 --gpus-per-task=2", 1, 2, {"cpu": "2", "gpu": "4"}),
        ("-G 4 --gpus-per-task=2", 1, 2, {"cpu": "2", "gpu": "4"}),
        ("--gres=gpu:2 --ntasks-per-gpu=2", 1, 4, {"cpu": "4", "gpu": "2"}),
        ("-n 4 --ntasks-per-gpu=2", 1, 4, {"cpu": "4", "gpu": "2"}),
    ],
)
def test_resources_are_those_of_one_node(line, nodes, tasks, resources):
    task = task_of(line)

    assert (task["nodes"], task["tasks_per_node"], task.get("resources", {})) == (nodes, tasks, resources)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--exclusive", "--exclusive: JCS cannot honour.*sbatch_arguments"),
        ("-d afterok:1", "--dependency: .*`after`"),
        ("--partiton=gpu", "Did you mean '--partition'"),
        ("--gpu=1", "ambiguous.*--gpus"),
        ("-Z", "Unknown directive '-Z'"),
        ("--time = 5", "'5' is not an option"),
        ("--time", "--time: This needs a value"),
        ("--hold=yes", "takes no value"),
        ("-J 'open", "quote is not closed"),
        ("hetjob", "heterogeneous"),
        ("-t 2h", "--time: '2h' is not a time"),
        ("-c 0", "above 0"),
        ("-N $NODES", "not a number of nodes"),
        ("--mem=0", "all of a node's memory"),
        ("--mem=lots", "not a size"),
        ("--mem=1G --mem-per-cpu=1G", "cannot be used with --mem"),
        ("--mem-per-gpu=1G", "asks for no GPUs"),
        ("-N 2 -n 3", "--ntasks: .*3 is not a multiple of 2"),
        ("-N 2 -G 3", "--gpus: .*3 is not a multiple of 2"),
        ("-N 1 -n 4 --ntasks-per-node=2", "need 2 nodes"),
        ("--gres=gpu:2 --gpus-per-node=4", "GPUs 4, but another directive makes them 2"),
        ("--gres=lscratch:10", "the resource 'lscratch'"),
        ("--gres=gpu:a:1,gpu:b:1", "for one type"),
        ("-a 0-9%two", "--array: '%two' is not a limit"),
        ("-a 5-1", "not an index or a range"),
        ("-a 0-999999999", "limited to 10,000 jobs"),
        ("--signal=KILL@5", "cannot warn with 'KILL'"),
        ("-D src", "Pass --code"),
        ("-p gpu -A lab", "--account: .*add account to the allow_options of 'hpc'"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_line(line, message):
    with pytest.raises(BadInput, match=rf"{message}.*\(line 3\)$"):
        task_of("-J fine", line, has_code=False)


def test_all_unsupported_directives_are_refused_at_once():
    with pytest.raises(BadInput, match=r"--nodelist: .*\(line 2\)\n--reservation: .*\(line 3\)"):
        task_of("-w node1", "--reservation=ml")


def test_mail_log_files_and_a_missing_folder_are_warnings():
    task = task_of("-o out -e err", "--mail-type=END", body="#PBS -l nodes=2\nscontrol requeue 1", has_code=False)

    expected = [
        ("ignored_directives", "--output (line 2) and --error (line 2) have no effect"),
        ("ignored_directives", "--mail-type (line 3) has no effect"),
        ("ignored_directives", "other schedulers have no effect (line 4)"),
        ("no_requeue", "(line 5)"),
        ("no_code", "--code ."),
    ]
    for warning, (code, words) in zip(task["warnings"], expected, strict=True):
        assert warning["code"] == code
        assert words in warning["message"]


@pytest.mark.parametrize(("spec", "indexes", "step"), [("0-8:4", [0, 4, 8], "4"), ("7,1-2,2", [1, 2, 7], "1")])
def test_an_array_is_a_sweep_that_appends_nothing(spec, indexes, step):
    task = task_of(f"--array={spec}")

    assert (task["sweep"], task["append_params"]) == ({"array_index": indexes}, False)
    known = [task["env"][f"SLURM_ARRAY_TASK_{name}"] for name in ("COUNT", "MIN", "MAX", "STEP")]
    assert known == ["3", str(indexes[0]), str(indexes[-1]), step]


def test_export_sets_only_the_variables_that_it_names(monkeypatch):
    monkeypatch.setenv("FROM_HERE", "here")

    env = task_of("--export=ALL,A=b=c,FROM_HERE,NOT_SET_HERE")["env"]

    assert {name: env[name] for name in env if not name.startswith("SLURM_")} == {"A": "b=c", "FROM_HERE": "here"}


def test_site_directives_leave_the_slurm_clusters_that_take_them():
    fixed = cluster("fixed", allow=["qos"], options={"partition": "gpu"})

    task = task_of("-p gpu -q long", clusters=[*CLUSTERS, fixed])

    assert task["clusters"] == ["hpc", "fixed"]
    assert task["per_cluster"] == {
        "hpc": {"options": {"partition": "gpu", "qos": "long"}},
        "fixed": {"options": {"qos": "long"}},
    }


@pytest.mark.parametrize(
    ("body", "needs_slurm"),
    [
        ("srun python a.py", True),
        ("echo '#1'; /usr/bin/srun a", True),
        ('LAUNCHER="srun -l"', True),
        ('echo "on $(scontrol show hostnames)"', True),
        ("# srun a\npython a.py # not srun", False),
        ('echo "no srun; here" > srun.log; ./my-srun $srun', False),
    ],
)
def test_a_script_that_calls_slurm_runs_only_there(body, needs_slurm):
    assert task_of(body=body).get("clusters") == (["closed", "hpc"] if needs_slurm else None)


def test_without_a_slurm_cluster_the_lines_that_need_one_are_named():
    with pytest.raises(BadInput, match=r"--qos: .*allow_options.*\(line 2\)\nsrun: .*\(line 3\)"):
        task_of("-q long", body="srun a", clusters=CLUSTERS[:1])


def test_slurms_own_variables_are_stood_in_for_only_on_other_clusters():
    task = task_of("-n 2 -c 3 --mem=1G", body="mpirun a $SLURM_JOBID")

    assert task["env"] == {"SLURM_JOB_NAME": "train.sh", "SLURM_SUBMIT_DIR": "${{ env.PWD }}"}
    assert list(task["per_cluster"]) == ["local"]
    env = task["per_cluster"]["local"]["env"]
    names = ("NTASKS", "CPUS_PER_TASK", "CPUS_ON_NODE", "MEM_PER_NODE", "JOBID")
    assert [env.get(f"SLURM_{name}") for name in names] == ["2", "3", "6", "1024", None]


@pytest.mark.parametrize(
    ("attr", "shown"),
    [
        ("time_limit", "--time: No. (line 2)"),
        ("resources", "--gres, --mem: No. (line 3, line 4)"),
        ("per_cluster.hpc.options.partition", "--partition: No. (line 5)"),
        ("queue", "queue: No."),
    ],
)
def test_the_servers_refusal_of_a_field_points_to_its_directive(attr, shown):
    script = script_of("-t 5", "--gres=gpu:8", "--mem=1T", "-p gpu")

    assert str(script.locate(Problem("invalid", "No.", attr))) == shown


def test_the_manuals_example_is_read_as_the_manual_says():
    page = (Path(__file__).parents[2] / "docs/batch-scripts.md").read_text()

    task = translate(re.findall("```bash\n(.*?)```", page, re.DOTALL)[0], None, CLUSTERS, Limits(), has_code=True).data

    assert (task["name"], task["time_limit"]) == ("digits", "2h")
    assert task["resources"] == {"cpu": "4", "memory": "16Gi", "gpu": "1"}


def test_an_arrays_limit_is_max_running():
    limited, unlimited = task_of("--array=0-3%2"), task_of("--array=0-3%0")

    assert (limited["sweep"], limited["max_running"]) == ({"array_index": [0, 1, 2, 3]}, 2)
    assert "max_running" not in unlimited
