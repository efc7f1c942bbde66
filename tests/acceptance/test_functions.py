"""`Executor` on a real server. Functions here are local, so they travel by value and the jobs need no pytest."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent import futures
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from jcs_client import ApiError, BadInput, Client, Executor, JcsError, JobFailed, PythonMismatch, RemoteError
from jcs_client.functions import modules, pickling
from tests.acceptance.test_docs import blocks
from tests.support.files import write_tree
from tests.support.waiting import PATIENCE, eventually

THIS_PYTHON = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}


@pytest.fixture
def executor(system, monkeypatch):
    """Makes executors that leave out this process's own modules, which are all of JCS."""
    monkeypatch.setattr(modules, "own_files", lambda _: {})
    made = []

    def make(client=system.client, **fields):
        made.append(Executor(client, **{"env": THIS_PYTHON, "resources": {"cpu": 0.5}} | fields))
        return made[-1]

    yield make
    for each in made:
        each.shutdown(cancel_futures=True)


def copy_of(system):
    return Client(system.url, system.bearer["Authorization"].split()[1])


def start_python(system, folder, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts background commands, and so perhaps these tests, with SIGINT ignored.
    restore = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen([sys.executable, *arguments], cwd=folder, env=system.env, preexec_fn=restore, **pipes)


def versions(client):
    return {each["reference"] for package in client.packages() for each in client.versions(package["name"])}


def test_results_come_back_in_order_and_leave_only_the_modules_behind(system, executor):
    def scale(number, factor, offset=0):
        print("scaling", number)
        return number * factor + offset

    before, called = versions(system.client), []
    with executor(labels={"team": "vision"}) as pool:
        one = pool.submit(scale, 2, 3, offset=1)
        one.add_done_callback(called.append)
        mapped = pool.map(scale, range(5), [10] * 9, chunksize=2)
        assert list(pool.map(scale, [], [])) == pool.submit_all(scale, []) == []

    assert (one.result(0), called, list(mapped)) == (7, [one], [0, 10, 20, 30, 40])
    assert system.client.logs(one.job) == "scaling 2\n"
    labels = system.client.task(one.task)["labels"]
    tasks = system.client.tasks(label=f"executor={labels['executor']}")
    assert (labels["team"], [task["counts"] for task in tasks]) == ("vision", [{"succeeded": 3}, {"succeeded": 1}])
    assert {each.partition(":")[0] for each in versions(system.client) - before} <= {"function-modules"}
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(scale, 1, 1)


def test_a_large_array_goes_there_and_back_and_the_functions_own_files_are_kept(system, executor, tmp_path):
    def double(array):
        Path(os.environ["JCS_OUTPUT"], "notes").write_text(Path("given").read_text())
        array *= 2
        return array

    array = np.arange(2_500_000)
    future = executor(inputs={"code": write_tree(tmp_path / "code", {"given": "kept"})}).submit(double, array)

    assert np.array_equal(future.result(PATIENCE), array * 2)
    system.client.pull(future.job["output"], tmp_path / "out")
    assert (tmp_path / "out/notes").read_text() == "kept"


def test_each_way_to_fail_raises_its_own_error(system, executor):
    class Picky(Exception):
        def __init__(self, row, column):
            super().__init__(f"bad cell {row}:{column}")
            self.row = row

    def fail(how):
        print("last words")
        if how == "plain":
            raise KeyError("colour")
        if how == "picky":
            raise Picky(3, 4)
        if how == "locked":
            raise ValueError("holds a lock", threading.Lock())
        if how == "foreign":
            Path("only_there.py").write_text("class Odd(Exception): pass")
            sys.path.append(".")
            raise __import__("only_there").Odd("from afar")
        actions = {
            "exit": lambda: sys.exit(0),
            "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "vanished": lambda: os._exit(0),
            "result": threading.Lock,
            "import": lambda: __import__("no_such_module"),
        }
        return actions[how]()

    ways = ["plain", "picky", "locked", "foreign", "exit", "killed", "vanished", "result", "import"]
    started = dict(zip(ways, executor().submit_all(fail, ways), strict=True))
    errors = {way: future.exception(PATIENCE) for way, future in started.items()}
    shown = {way: "".join(traceback.format_exception(error)) for way, error in errors.items()}

    assert {way: type(error) for way, error in errors.items()} == {
        "plain": KeyError,
        "picky": Picky,
        "result": TypeError,
        "import": ModuleNotFoundError,
        **dict.fromkeys(["locked", "foreign", "exit"], RemoteError),
        **dict.fromkeys(["killed", "vanished"], JobFailed),
    }
    assert 'in fail\n    raise KeyError("colour")' in shown["plain"]
    assert "jcs_runner" not in shown["plain"]
    assert "KeyError: 'colour'" in system.client.logs(started["plain"].job)
    assert system.client.job(started["plain"].job)["state"] == "failed"
    assert (str(errors["picky"]), errors["picky"].row) == ("bad cell 3:4", 3)
    assert "ValueError: ('holds a lock'" in str(errors["locked"])
    assert "only_there.Odd: from afar" in str(errors["foreign"])
    assert "SystemExit: 0" in str(errors["exit"])
    assert "sys.exit(0)" in shown["exit"]
    assert (errors["killed"].reason, errors["vanished"].reason) == ("exit_code", "no_result")
    assert "last words" in str(errors["killed"])
    assert "while pickling the result" in shown["result"]
    assert "'no_such_module' is not installed on the cluster. Add it to `python`" in str(errors["import"])


def test_retries_a_time_limit_a_failed_setup_and_a_result_that_cannot_be_unpickled(system, executor):
    def second_time():
        if os.environ["JCS_ATTEMPT"] == "1":
            raise OSError("flaky")
        return "fine"

    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    retried = executor(retries=1).submit(second_time)
    late = executor(time_limit="1s").submit(time.sleep, 600)
    unready = executor(setup="echo no such module; false").submit(int)
    unloadable = executor().submit(Unloadable)

    assert retried.result(PATIENCE) == "fine"
    assert late.exception(PATIENCE).reason == "time_limit"
    assert "no such module" in unready.exception(PATIENCE).log
    with pytest.raises(JcsError, match="cannot be unpickled here") as caught:
        unloadable.result(PATIENCE)
    assert system.client.package(unloadable.job["output"])["reference"] in str(caught.value)


def test_cancelling_a_future_stops_its_job_and_cancelling_a_job_cancels_its_future(system, executor):
    pool = executor()
    first, second, third = pool.submit_all(time.sleep, [600] * 3)
    eventually(lambda: first.running() and second.running() and third.running())

    assert first.cancel()
    system.client.cancel_job(second.job)

    assert set(futures.as_completed([first, second], PATIENCE)) == {first, second}
    assert second.cancelled()
    system.reach(first.job, "cancelled")
    assert system.client.job(third.job)["state"] == "running"
    pool.shutdown(cancel_futures=True)
    assert third.cancelled()
    system.reach(third.job, "cancelled")


def test_a_map_that_ends_early_cancels_the_rest_with_one_request(system, executor):
    client, requests = copy_of(system), []
    client._http.session.hooks["response"].append(lambda answer, **_: requests.append(answer.request.path_url))
    threads = set(threading.enumerate())

    executor(client, name="closed-map", hold=True).map(abs, range(200)).close()
    with pytest.raises(futures.TimeoutError):
        next(executor(client, name="late-map", hold=True).map(abs, range(200), timeout=0))

    assert [system.client.task(name)["counts"] for name in ("closed-map", "late-map")] == [{"cancelled": 200}] * 2
    assert len(set(threading.enumerate()) - threads) <= 2
    assert not [path for path in requests if "/jobs/" in path]
    with pytest.raises(ValueError, match="non-negative"):
        list(executor(name="failed-map").map(time.sleep, [-1, 600]))
    assert system.client.wait("failed-map", PATIENCE)["counts"] == {"failed": 1, "cancelled": 1}


def test_one_request_asks_about_all_waiting_tasks(system, executor):
    client, paths = copy_of(system), []
    pool = executor(client, hold=True)
    waiting = [pool.submit(int), pool.submit(int), *pool.submit_all(abs, range(50))]

    client._http.session.hooks["response"].append(lambda answer, **_: paths.append(answer.request.path_url))
    eventually(lambda: len(paths) >= 3)

    assert {path.partition("?")[0] for path in paths} == {"/api/v1/tasks/"}
    assert not any(future.done() or future.running() for future in waiting)


def test_more_items_than_a_task_has_jobs_are_chunked(system, executor):
    client = copy_of(system)
    client._limits = replace(client._limits, jobs_per_task=2)
    pool = executor(client)

    assert list(pool.map(abs, range(0, -5, -1))) == [0, 1, 2, 3, 4]
    with pytest.raises(BadInput, match="5 items need chunksize=3"):
        pool.map(abs, range(5), chunksize=1)


def test_bad_calls_store_nothing(system, executor):
    before = versions(system.client)

    with pytest.raises(ApiError, match="time_limt"):
        executor(time_limt="1h").submit(int)
    with pytest.raises(BadInput, match=r"Item 1 cannot be pickled.*lock"):
        executor().map(repr, [0, threading.Lock()])
    with pytest.raises(BadInput, match="cannot be called"):
        executor().submit(5)

    assert versions(system.client) == before


def test_an_interrupted_submit_leaves_no_job_and_deleted_modules_are_sent_again(system, executor):
    def interrupt(answer, **_):
        if answer.status_code == 201 and "/tasks/" in answer.url:
            hooks.clear()
            raise KeyboardInterrupt

    client = copy_of(system)
    (hooks := client._http.session.hooks["response"]).append(interrupt)
    pool = executor(client, name="interrupted")

    with pytest.raises(KeyboardInterrupt):
        pool.submit(time.sleep, 600)

    assert system.client.wait("interrupted", PATIENCE)["state"] == "cancelled"
    eventually(lambda: not system.client.tasks(state=["queued", "running"], label=f"executor={pool._submitter.id}"))
    system.client.delete_version(system.client.job("interrupted")["inputs"]["jcs_modules"])
    assert pool.submit(abs, -1).result(PATIENCE) == 1


def test_another_python_is_named(executor, monkeypatch):
    monkeypatch.setattr(pickling, "PYTHON", "cpython 3.99")

    with pytest.raises(PythonMismatch, match=f"The job has Python {pickling.VERSION}, but .* Write Executor"):
        executor().submit(int).result(PATIENCE)


SCRIPT = """
import multiprocessing, os, pathlib, sys
from jcs_client import Executor
import shapes, space.inner

SIDES = 3

class Box:
    def sides(self):
        return SIDES

def square(number):
    return number * number

def work(method):
    from shapes import lazy
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.map(square, [2, 3]), lazy.DATA, space.inner.NAME, os.listdir(), Box()

def unsent():
    import never_imported

with Executor(env={"PATH": sys.argv[1]}) as executor:
    missing = executor.submit(unsent)
    results = executor.map(work, ["fork", "spawn"])
    pathlib.Path("space/inner.py").write_text("NAME = 'after!'")
    assert executor.submit(lambda: space.inner.NAME).result() == "after!"
    for *found, box in results:
        assert found == [[4, 9], "round", "before", []], found
        assert type(box) is Box
    SIDES = 4
    assert box.sides() == 4
    print(missing.exception())
executor = Executor(env={"PATH": sys.argv[1]})
executor.submit(square, 5).add_done_callback(lambda future: print("at exit", future.result()))
"""


def test_a_script_takes_its_own_modules_along_and_waits_at_exit(system, tmp_path):
    files = {
        "main.py": SCRIPT,
        "shapes/__init__.py": "",
        "shapes/lazy.py": "import pathlib; DATA = pathlib.Path(__file__).with_name('data.txt').read_text()",
        "shapes/data.txt": "round",
        "space/inner.py": "NAME = 'before'",
        "never_imported.py": "",
    }
    script = start_python(system, write_tree(tmp_path, files), "main.py", THIS_PYTHON["PATH"])
    out, err = script.communicate(timeout=PATIENCE)

    assert script.returncode == 0, err
    assert "'never_imported' is your own module" in out
    assert out.endswith("at exit 25\n")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("ctrl-c-with", "with executor: executor.submit(int); ready()"),
        ("ctrl-c-bare", "future = executor.submit(int); ready(); future.result()"),
    ],
)
def test_ctrl_c_cancels_the_jobs(system, tmp_path, name, code):
    start = f"import jcs_client, signal\nexecutor = jcs_client.Executor(name={name!r}, hold=True)\n"
    script = start_python(system, tmp_path, "-c", f"{start}ready = lambda: signal.raise_signal(signal.SIGINT)\n{code}")

    assert "KeyboardInterrupt" in script.communicate(timeout=PATIENCE)[1]
    assert system.client.task(name)["state"] == "cancelled"


def test_the_manuals_example_works(system, tmp_path):
    example = blocks("functions.md", "python")[0].replace("Executor(", f"Executor(env={THIS_PYTHON}, ")

    assert start_python(system, tmp_path, "-c", example).communicate(timeout=PATIENCE) == ("1024\n[1, 8, 27]\n", "")


@pytest.mark.slow
def test_futures_and_cancels_outlast_a_restart_of_the_server(own_system, executor, tmp_path):
    def wait_for(path):
        while not os.path.exists(path):
            time.sleep(0.05)
        return "done"

    outages = []
    own_system.client.on_outage = outages.append
    kept, dropped = executor(own_system.client).submit_all(wait_for, [str(tmp_path / "go"), str(tmp_path / "never")])
    eventually(lambda: kept.running() and dropped.running())

    own_system.stop()
    eventually(lambda: outages)
    assert dropped.cancel()
    (tmp_path / "go").touch()
    own_system.start()

    assert kept.result(PATIENCE) == "done"
    own_system.reach(dropped.job, "cancelled")
