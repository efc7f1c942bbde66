"""Real builds by uv, from an index on loopback."""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import uv

from clusters import health
from clusters.workdir import Workdir
from jobs.models import Job
from jobs.placement import snapshot
from jobs.steps import tidy
from storage import copies
from storage.models import Build, Copy
from tests.integration.harness import ServiceScheduler, cluster
from tests.support.files import write_tree
from tests.support.indexes import add_to_index, wheel

ALPHA = {"requirements": ["alpha"]}
VERSION = "python -c 'import alpha; print(alpha.version)'"
# The build's search for a Python then ends at once.
SETUP = f"PATH={Path(sys.base_prefix, 'bin')}:$PATH"


@pytest.fixture
def scheduler(scheduler, api, index):
    api.call("PATCH", "clusters/local/", {"index_url": index.url, "setup": SETUP})
    return scheduler


@pytest.fixture
def push(api, tmp_path):
    def push(files):
        shutil.rmtree(folder := tmp_path / "code", ignore_errors=True)
        return {"code": f"code:{api.push('code', write_tree(folder, files))['version']}"}

    return push


def folder_of(job):
    return Path(cluster().workdir, Build.objects.get(pk=job["environment"]["id"]).folder)


def folders():
    return sorted(Path(cluster().workdir).glob("environments/*/" + "?" * 24))


def files_with(content):
    return [each for each in Path(cluster().workdir).rglob("*") if each.is_file() and content in each.read_bytes()]


def settle(scheduler):
    scheduler.until(lambda: not Build.objects.exclude(due_at=None) and not Copy.objects.filter(state="evicting"))


def outcomes(job):
    return [attempt["reason"] or attempt["state"] for attempt in job["attempts"]]


def builder_processes():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("JCS_ATTEMPT_KEY", "").startswith(f"build-{Build.objects.latest('pk').copy_key}"):
                found.append(process)
    return found


def test_a_sweep_shares_one_build_and_later_jobs_keep_what_it_resolved(scheduler, api, index, push):
    fields = {"python": {"requirements": "requirements.txt"}, "append_params": False}
    inputs = push({"requirements.txt": "beta", "train.py": ""})
    first = scheduler.run_task(command=VERSION, inputs=inputs, sweep={"n": [1, 2, 3]}, **fields)
    index.add("alpha", "3.0")
    index.requests.clear()

    later = scheduler.run(VERSION, inputs=push({"requirements.txt": "beta\n", "train.py": "edited"}), **fields)

    assert [api.log(job) for job in (*first.values(), later)] == ["2.0\n"] * 4
    assert (Build.objects.count(), index.requests) == (1, [])
    built = first["main.0"]["environment"]
    assert (built["cached"], later["environment"]) == (False, built | {"cached": True})
    assert built["packages"] == {"alpha": "2.0", "beta": "1.0", "python": sys.version.split()[0]}
    assert "+ beta==1.0" in api.get(f"environments/{built['id']}/logs/")["text"]

    api.call("DELETE", f"environments/{built['id']}/", status=204)

    assert api.log(scheduler.run(VERSION, inputs=inputs, **fields)) == "3.0\n"
    assert api.job(later)["environment"]["packages"]["alpha"] == "2.0"


def test_environments_share_files_that_last_until_the_last_one_is_deleted(scheduler, api):
    jobs = [scheduler.run("true", python={"requirements": [name]}) for name in ("alpha", "beta")]
    modules = [next(folder_of(job).glob("data/env/lib/*/site-packages/alpha/__init__.py")) for job in jobs]
    cache = folder_of(jobs[0]).parent / "cache"
    assert modules[0].samefile(modules[1])
    assert [each["state"] for each in api.get("environments/")["results"]] == ["ready", "ready"]

    cached = []
    for job in reversed(jobs):
        api.call("DELETE", f"environments/{job['environment']['id']}/", status=204)
        settle(scheduler)
        cached.append(sorted(each.parent.name for each in cache.rglob("__init__.py")))

    assert (cached, folders(), api.get("environments/")["results"]) == ([["alpha"], []], [], [])


def test_a_job_cannot_change_its_environment(scheduler, api):
    # Without its capabilities, root obeys files' modes like any user.
    unprivileged = "setpriv --bounding-set=-all --inh-caps=-all bash" if os.geteuid() == 0 else "bash"
    api.call("PATCH", "clusters/local/", {"shell": unprivileged})
    edit = 'python -c \'import alpha; open(alpha.__file__, "a").write("version = 0")\''

    job = scheduler.run(f"pip install beta; uv pip install --no-cache beta; {edit}; pip freeze", python=ALPHA)

    assert "shared and read-only. Add the package" in api.log(job)
    assert api.log(job).endswith("/alpha/__init__.py'\nalpha==2.0\n")
    assert api.log(scheduler.run(VERSION, python={"requirements": ["beta"]})) == "2.0\n"


def test_requirements_that_cannot_be_met_fail_a_whole_sweep_after_one_try_and_leave_nothing(scheduler, api, index):
    python = {"requirements": ["beta", "alpha>2"]}
    task = api.submit(command="true", python=python, sweep={"n": list(range(6))}, resources={"cpu": 4}, retries=2)

    jobs = list(scheduler.finish_task(task).values())
    settle(scheduler)

    assert [(job["reason"], outcomes(job)) for job in jobs] == [("environment_failed", ["environment_failed"])] * 6
    assert all(
        "Because only alpha<=2.0 is available" in each for job in jobs for each in (job["message"], api.log(job))
    )
    assert (Build.objects.count(), folders(), api.get("environments/")["results"]) == (1, [], [])
    assert not list(Path(cluster().workdir, "attempts").iterdir())

    index.add("alpha", "3.0")
    api.post(f"tasks/{task['id']}/retry/")

    assert {job["state"] for job in scheduler.finish_task(task).values()} == {"succeeded"}


def test_variables_that_are_missing_or_that_uv_refuses_are_named(scheduler, api):
    python = {"requirements": ["-f ${SET}", "-f ${FORGOTTEN}"]}

    log = api.log(scheduler.run("true", python=python, env={"UV_OFFLINE": "perhaps", "SET": "/"}))

    assert "UV_OFFLINE" in log
    assert ("${FORGOTTEN}. Add it" in log, "${SET}" in log) == (True, False)
    assert "No Python" not in log


def test_a_build_shows_its_progress_and_stops_when_its_last_job_is_cancelled(scheduler, api, index):
    index.is_open.clear()
    jobs = [api.start("true", python=ALPHA) for _ in range(2)]
    scheduler.until(lambda: index.requests and "Using Python" in (api.job(jobs[0])["message"] or ""))
    waiting = api.job(jobs[0])
    assert (waiting["state"], waiting["message"].partition(".")[0]) == ("staging", "Building its environment")
    assert api.call("DELETE", f"environments/{waiting['environment']['id']}/", status=409)

    api.post(f"jobs/{jobs[0]['id']}/cancel/")
    scheduler.tick()
    assert Build.objects.get().state == "building"
    api.post(f"jobs/{jobs[1]['id']}/cancel/")
    settle(scheduler)

    assert (Build.objects.get().state, builder_processes(), folders()) == ("cancelled", [], [])


@pytest.mark.parametrize("victim", ["uv", "wrapper"])
def test_a_killed_builder_is_replaced(scheduler, api, index, victim):
    index.is_open.clear()
    job = api.start(VERSION, python=ALPHA)
    scheduler.until(lambda: index.requests)
    installer = next(each for each in builder_processes() if each.name() == "uv")

    (installer if victim == "uv" else psutil.Process(int(Build.objects.get().handle.split(":")[2]))).kill()
    scheduler.until(lambda: Build.objects.filter(state="lost").exists())
    index.is_open.set()
    job = scheduler.finish(job)
    settle(scheduler)

    assert (outcomes(job), api.log(job), folders()) == (["staging_failed", "succeeded"], "2.0\n", [folder_of(job)])


def test_a_purge_during_a_build_is_not_blamed_on_the_requirements(scheduler, api, index):
    index.is_open.clear()
    job = api.start(VERSION, python=ALPHA)
    scheduler.until(lambda: index.requests)

    shutil.rmtree(Path(cluster().workdir, "environments"))
    index.is_open.set()
    job = scheduler.finish(job)

    assert (outcomes(job), api.log(job)) == (["staging_failed", "succeeded"], "2.0\n")


def test_a_build_past_its_limit_fails_and_names_the_setting(scheduler, api, index, settings):
    settings.JCS_MAX_BUILD_SECONDS = 1
    index.is_open.clear()

    job = scheduler.run("true", python=ALPHA)

    assert job["reason"] == "environment_failed"
    assert "JCS_MAX_BUILD_TIME is 1s" in api.log(job)


@pytest.mark.parametrize("purged", ["**/part.py", "**/alpha*/*", "**/uv", "everything"])
def test_what_a_site_purges_is_built_again(scheduler, api, purged):
    scheduler.run("true", python=ALPHA)
    settle(scheduler)
    workdir = cluster().workdir
    if purged == "everything":
        cluster().connect().shell.run(f"chmod -R u+w '{workdir}' && rm -rf '{workdir}'")
    for file in [each for each in Path(workdir).glob(purged) if each.is_file()]:
        file.parent.chmod(0o755)
        file.unlink()

    job = scheduler.run(VERSION, python=ALPHA)

    assert (job["state"], api.log(job), Build.objects.count()) == ("succeeded", "2.0\n", 2)


def test_a_damaged_environment_stays_for_the_job_that_runs_in_it(scheduler, api, puppet):
    running = scheduler.reach(api.start(puppet.command(then=VERSION), python=ALPHA), "running")
    (damaged := folder_of(running) / "data/env/bin").chmod(0o755)
    (damaged / "activate.fish").unlink()

    assert scheduler.run(VERSION, python=ALPHA)["environment"]["id"] != running["environment"]["id"]
    puppet.let_go()

    assert (scheduler.finish(running)["state"], api.log(running)) == ("succeeded", "2.0\n")
    scheduler.until(lambda: not folder_of(running).exists())


def test_a_full_cache_evicts_the_environment_that_no_job_uses(scheduler, api, puppet):
    running = scheduler.reach(api.start(puppet.command(), python=ALPHA), "running")
    scheduler.run("true", python={"requirements": ["beta"]})
    api.call("PATCH", "clusters/local/", {"cache_size": "1KiB"})

    tidy.tidy_cluster(cluster())
    settle(scheduler)

    assert folders() == [folder_of(running)]


def test_an_environment_is_built_again_after_its_machine_has_changed(scheduler, api):
    first = scheduler.run("true", python=ALPHA)
    copies.mark_unverified(Copy.objects.values_list("pk", flat=True))
    assert scheduler.run("true", python=ALPHA)["environment"]["id"] == first["environment"]["id"]

    Build.objects.update(platform="x86_64 glibc 2.17")
    copies.mark_unverified(Copy.objects.values_list("pk", flat=True))
    job = scheduler.run("true", python=ALPHA)

    assert (job["state"], job["environment"]["cached"], Job.objects.get(pk=job["id"]).faults_used) == (
        "succeeded",
        False,
        0,
    )


def test_a_node_of_another_kind_than_the_builder_is_named(scheduler, api, tmp_path, settings):
    settings.JCS_FAULT_RETRIES = 0
    write_tree(tmp_path, {"bin/uname": "#!/bin/sh\necho other\n"})
    (tmp_path / "bin/uname").chmod(0o755)

    job = scheduler.run("true", python=ALPHA, env={"PATH": f"{tmp_path}/bin:/usr/bin:/bin"})

    assert "does not run on its node" in job["message"]
    assert "an operator can set build_on: job" in api.log(job)


def test_a_private_indexs_token_is_left_nowhere_and_other_projects_build_their_own(scheduler, api, index):
    index.password = "s3cret-t0ken"
    api.apply({"kind": "Project", "name": "other"})
    api.call("PATCH", "clusters/local/", {"projects": "all"})
    for project, value in (("default", index.password), ("other", "wrong-t0ken")):
        api.post(f"secrets/?project={project}", {"name": "TOKEN", "value": value}, status=201)
    fields = {
        "python": {"requirements": [f"-i http://user:${{TOKEN}}@{index.address}/", "alpha"]},
        "secrets": ["TOKEN"],
    }

    ours, theirs = (scheduler.run(VERSION, project=project, **fields) for project in ("default", "other"))
    settle(scheduler)

    assert (api.log(ours), theirs["reason"]) == ("2.0\n", "environment_failed")
    assert "t0ken" not in str([list(Build.objects.values()), api.log(theirs), theirs])
    assert not files_with(b"t0ken")
    api.get(f"environments/{ours['environment']['id']}/?project=other", status=404)


def test_a_token_in_a_urls_path_is_left_nowhere(scheduler, api, index):
    for name in ("alpha", "gamma"):
        add_to_index(index.folder / "s3cret-t0ken", *wheel(name, "0.5"))
    api.post("secrets/", {"name": "TOKEN", "value": "s3cret-t0ken"}, status=201)
    url = f"{index.url}${{TOKEN}}/"
    lines = [f"-i {url}", "alpha", f"gamma @ {url}gamma/gamma-0.5-py3-none-any.whl"]

    job = scheduler.run(VERSION, python={"requirements": lines}, secrets=["TOKEN"])
    settle(scheduler)

    assert (api.log(job), files_with(b"t0ken")) == ("0.5\n", [])
    assert "t0ken" not in str(list(Build.objects.values()))


@pytest.mark.parametrize(
    ("file", "table"),
    [("pyproject.toml", '[[tool.uv.index]]\nurl = "{}"'), ("uv.toml", '[pip]\nindex-url = "{}"')],
)
def test_an_index_in_uvs_settings_is_not_outbid_by_the_public_one(scheduler, api, index, push, file, table):
    add_to_index(index.folder / "private", *wheel("alpha", "0.5"))
    files = {"pyproject.toml": '[project]\nname = "lab"\nversion = "1"\ndependencies = ["alpha"]\n'}
    files[file] = files.get(file, "") + table.format(f"{index.url}private/")

    job = scheduler.run(VERSION, python={"requirements": "pyproject.toml"}, inputs=push(files))

    assert api.log(job) == "0.5\n"


def test_local_wheels_constraints_and_an_editable_project_are_installed(scheduler, api, push):
    name, content = wheel("gamma", "1.0")
    pyproject = '[project]\nname = "lab"\nversion = "0.3"\n[project.optional-dependencies]\nall = ["beta"]\n'
    files = {"r.txt": f"-c pins.txt\n-e .[all]\nmy wheels/{name}", "pins.txt": "alpha<2", f"my wheels/{name}": content}
    files |= {"pyproject.toml": pyproject, "src/lab/__init__.py": "import gamma, alpha; print(alpha.version)"}

    job = scheduler.run("cd / && python -c 'import lab'", python={"requirements": "r.txt"}, inputs=push(files))

    assert api.log(job) == "1.0\n"
    assert job["environment"]["packages"].keys() == {"alpha", "beta", "gamma", "lab", "python"}


@pytest.fixture
def uv_project(tmp_path, index):
    """The files of a workspace, locked by uv itself."""
    backend = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    files = {
        "pyproject.toml": f"""{backend}[project]
            name = "lab"
            version = "1"
            requires-python = ">=3.9"
            dependencies = ["alpha<2", "helpers"]
            optional-dependencies.more = ["beta"]
            scripts.train = "lab:main"
            [tool.uv]
            workspace.members = ["helpers"]
            sources.helpers.workspace = true
            index = [{{url = "{index.url}", default = true}}]""",
        "src/lab/__init__.py": "import alpha, helpers\ndef main(): print(alpha.version, helpers.word)",
        "helpers/pyproject.toml": f'{backend}[project]\nname = "helpers"\nversion = "1"',
        "helpers/helpers/__init__.py": "word = 'first'",
    }
    folder = write_tree(tmp_path / "project", files)
    subprocess.run([uv.find_uv_bin(), "lock", "-q", "--no-cache", f"--python={sys.executable}"], cwd=folder, check=True)
    return files | {"uv.lock": (folder / "uv.lock").read_text()}


@pytest.mark.parametrize("has_mirror", [True, False])
def test_a_uv_project_runs_each_jobs_own_code_on_its_locked_packages(scheduler, api, push, uv_project, has_mirror):
    if not has_mirror:
        api.call("PATCH", "clusters/local/", {"index_url": None})
    python, edited = {"project": ".", "extras": ["more"]}, {"helpers/helpers/__init__.py": "word = 'second'"}

    first = scheduler.run("train", python=python, inputs=push(uv_project))
    second = scheduler.run("uv run -q train", python=python, inputs=push(uv_project | edited))

    assert (api.log(first), api.log(second), second["environment"]["cached"]) == ("1.0 first\n", "1.0 second\n", True)
    assert first["environment"]["packages"]["beta"] == "1.0"

    outdated = {"pyproject.toml": uv_project["pyproject.toml"].replace("alpha<2", "alpha>=2")}
    job = scheduler.run("train", python=python, inputs=push(uv_project | outdated))

    assert job["reason"] == "environment_failed"
    assert "`uv.lock` needs to be updated" in api.log(job)


def test_placement_prefers_the_cluster_that_has_the_environment(scheduler, api, index):
    scheduler.add_cluster("other", index_url=index.url, setup=SETUP)
    scheduler.run("true", python=ALPHA, clusters=["other"])

    assert [scheduler.run("true", **fields)["cluster"] for fields in ({}, {"python": ALPHA})] == ["local", "other"]


def test_a_cluster_can_have_its_own_requirements(scheduler, api):
    job = scheduler.run(VERSION, python=ALPHA, per_cluster={"local": {"python": {"requirements": ["alpha==1.0"]}}})

    assert api.log(job) == "1.0\n"


def test_a_service_starts_in_its_environment(scheduler, api):
    command = "python -c 'import alpha' && exec python -m http.server --bind 127.0.0.1 $PORT"
    api.apply({"kind": "Service", "name": "chat", "command": command, "python": ALPHA})

    (instance,) = ServiceScheduler(api).settle("ready")["running"]

    assert api.job({"id": instance["job"]})["environment"]["packages"]["alpha"] == "2.0"
    api.post("services/chat/stop/")
    ServiceScheduler(api).settle()


@pytest.mark.parametrize(
    ("fields", "attr", "words"),
    [
        ({"command": "x", "python": {"requirements": "r.txt"}}, "python.requirements", "which the job lacks"),
        ({"command": "x", "per_cluster": {"local": {"conda": "e.yml"}}}, "per_cluster.local.conda", "the job lacks"),
        (
            {"jobs": [{"command": "x"}, {"command": "x", "conda": "e.yml", "inputs": {"code": {"job": "job-1"}}}]},
            "jobs.1.conda",
            "another job's output",
        ),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_at_submit(scheduler, api, fields, attr, words):
    (error,) = api.post("tasks/", fields, status=400)["errors"]

    assert (error["attr"], words in error["detail"]) == (attr, True)


def test_a_version_without_environments_would_leave_the_job_queued(scheduler, api, monkeypatch):
    job = api.start("true", python=ALPHA)
    monkeypatch.setattr(snapshot, "FORMAT", 1)

    with pytest.raises(ValueError, match="later version"):
        Job.objects.get(pk=job["id"]).get_requirements()


@pytest.mark.clusters
def test_a_full_disk_is_named_and_the_build_gives_its_room_back(scheduler, api, index, small_disk, settings):
    settings.JCS_FAULT_RETRIES = 0
    subprocess.run(["mount", "-o", "remount,size=100m", small_disk], check=True)
    index.add("huge", "1.0", data="#" * (90 << 20))
    small = scheduler.add_cluster("small", workdir=str(small_disk / "jcs"), index_url=index.url, setup=SETUP)
    assert health.probe(small)

    job = scheduler.run("true", python={"requirements": ["huge"]}, clusters="small")
    settle(scheduler)

    assert job["reason"] == "staging_failed"
    assert "has no room for it: No space left on device" in job["message"]
    assert Workdir(small.workdir).try_writing(small.connect().shell) == ""


NO_LOCKS = r"""
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
int flock(int file, int how) {
    char link[64], path[4096] = {0};
    sprintf(link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, "/workdirs/")) return errno = ENOSYS, -1;
    return syscall(SYS_flock, file, how);
}
"""


@pytest.mark.clusters
def test_a_workdir_without_locks_can_build(scheduler, api, tmp_path):
    """As Lustre answers when it is mounted without `flock`."""
    library, temporary = tmp_path / "no-locks.so", tmp_path / "temporary"
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=NO_LOCKS.encode(), check=True)
    temporary.mkdir()
    api.call("PATCH", "clusters/local/", {"setup": f"{SETUP}; export LD_PRELOAD={library} TMPDIR={temporary}"})

    job = scheduler.run(VERSION, python=ALPHA)

    assert (api.log(job), [each for each in temporary.iterdir() if each.is_dir()]) == ("2.0\n", [])
    assert "no file locks" in Build.objects.get().log


@pytest.mark.clusters
def test_a_static_uv_is_brought_where_the_servers_own_does_not_run(scheduler, api):
    api.call("PATCH", "clusters/local/", {"index_url": None})
    scheduler.run("true", python={})
    (program,) = Path(cluster().workdir).glob("environments/*/tools/uv-*/uv")
    program.unlink()
    program.write_bytes(b"for another C library")

    job = scheduler.run("python -c 'import six'", python={"requirements": ["six"]})

    assert (outcomes(job), Build.objects.latest("pk").runs) == (["succeeded"], 2)
