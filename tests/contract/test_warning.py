"""The stop signal reaches the program once, and nothing around or under it."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from clusters.drivers.base import Cause, StopScope, StopSignal
from tests.contract.site import SAVED, TRAINER
from tests.support.files import write_tree
from tests.support.waiting import eventually

UV = Path(sys.executable).with_name("uv")
# As torch.multiprocessing.spawn does, it has the kernel signal its rank when it dies.
SPAWNER = """import ctypes, multiprocessing
def rank():
    ctypes.CDLL(None).prctl(1, 9)
    import trainer
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=rank).start()
"""
FILES = {
    "train.sh": f"#!/bin/bash\ncd .\n{TRAINER}\necho went on\n",
    "Makefile": f"all:\n\t@{TRAINER}\n\t@echo went on\n",
    "launcher.py": f"import subprocess\nsubprocess.run({shlex.split(TRAINER)})\n",
    "spawner.py": SPAWNER,
    "prefixer.py": "import sys\nfor line in sys.stdin:\n    print(line, end='', flush=True)\n",
}
here = pytest.mark.sites("local")


@pytest.fixture
def code(tmp_path):
    folder = write_tree(tmp_path / "code", FILES)
    (folder / "train.sh").chmod(0o755)
    return folder


def test_behind_nested_shells_and_a_filter_it_saves_and_the_script_goes_no_further(site):
    assert site.warned(f"cd . && sh -c '{TRAINER}; echo went on' | tee log\necho went on") == ["ready", SAVED]


@pytest.mark.of_the_wrapper
def test_each_background_program_saves_and_so_does_one_whose_launcher_just_dies(site, code):
    command = f"{TRAINER} & python3 launcher.py & wait; echo went on"

    assert site.warned(command, code, programs=2) == ["ready", "ready", SAVED, SAVED]


@pytest.mark.of_the_wrapper
def test_the_time_limit_gives_the_chosen_signal_and_the_scripts_trap_runs_after_the_program(site):
    command = f"trap 'echo trapped; exit' USR1\n{TRAINER} | cat\necho went on"
    ref = site.start_trainer(command, stop_signal=StopSignal.USR1, time_limit=30, grace=27)

    assert site.finish(ref).cause == Cause.TIME_LIMIT
    assert site.log(ref).splitlines() == ["ready", SAVED.replace("TERM", "USR1"), "trapped"]


@here
@pytest.mark.parametrize(
    "command",
    [
        "./train.sh",
        "python3 spawner.py",
        "bash train.sh 2>&1 | grep --line-buffered -v nothing | tee log",
        "make --silent 2>/dev/null",
        f"timeout 600 {TRAINER}",
        f"{UV} run --quiet --offline --no-project --no-cache {TRAINER}",
        f"echo a | xargs -I@ {TRAINER}",
        f"yes | {TRAINER}",
        f"seq 100000 | while read -r seed; do {TRAINER}; echo went on; done",
        f"python3 -c 'while True: print(1)' 2>/dev/null | xargs -I@ {TRAINER} 2>/dev/null",
        f"sleep 600 | bash -c '{TRAINER}; echo went on' 2>/dev/null",
        f"{TRAINER} | python3 prefixer.py",
        f'{TRAINER} | while read -r line; do echo "$line"; done',
        f"exec > >(tee log) 2>&1\n{TRAINER}",
        f"mkfifo pipe; python3 prefixer.py <pipe & {TRAINER} >pipe",
        f"for seed in 1 2; do (cd . && env A=1 nice {TRAINER}); done",
    ],
)
def test_whatever_is_put_around_the_program(site, code, command):
    assert site.warned(f"{command}\necho went on", code) == ["ready", SAVED]


@here
@pytest.mark.parametrize("shell", ["bash", "sh"])
@pytest.mark.parametrize("signal", [StopSignal.INT, StopSignal.QUIT, StopSignal.HUP])
def test_no_shell_goes_on_after_any_signal(site, code, shell, signal):
    log = site.warned("./train.sh\necho went on", code, shell=[shell], stop_signal=signal)

    assert log == ["ready", SAVED.replace("TERM", signal)]


@here
@pytest.mark.parametrize("sh", ["dash", "bash"])
def test_cancels_that_keep_coming_change_nothing_whichever_shell_runs_the_wrapper(site, code, monkeypatch, sh):
    (code / "sh").symlink_to(shutil.which(sh))
    monkeypatch.setenv("PATH", f"{code}:{os.environ['PATH']}")
    ref = site.start_trainer(f"{TRAINER} | python3 prefixer.py | cat\necho went on", code)
    eventually(lambda: "ready" in site.log(ref))

    site.shell(f"while kill -USR1 {site.see(ref).handle.split(':')[2]} 2>/dev/null; do sleep 0.001; done")

    assert (site.finish(ref).cause, site.log(ref).splitlines()) == (Cause.CANCELLED, ["ready", SAVED])


@here
def test_a_list_command_is_the_program(site):
    assert site.warned(shlex.split(TRAINER)) == ["ready", SAVED]


@here
def test_an_exit_trap_waits_for_the_save(site):
    log = site.warned(f"trap 'echo cleaned up' EXIT\nsleep 600 &\n{TRAINER}\necho went on")

    assert log == ["ready", SAVED, "cleaned up"]


@here
def test_a_trap_that_stops_a_background_program_in_its_own_way_runs_at_once(site):
    deaf = "import signal, time; signal.signal(15, signal.SIG_IGN); print('ready', flush=True); time.sleep(600)"
    command = f"""python3 -c "{deaf}" &\ntrap 'kill -KILL $!; wait 2>/dev/null; sleep 0.5 && echo copied' TERM\nwait"""

    assert site.warned(command)[-1] == "copied"


@here
def test_a_program_without_a_handler_for_the_chosen_signal_is_left_to_the_scripts_trap(site):
    command = "trap 'touch stop; wait' USR1\npython3 -uc \"$PROGRAM\" &\nwait"
    program = "import os, time\nprint('ready')\nwhile not os.path.exists('stop'): time.sleep(0.5)\nprint('saved')"

    assert site.warned(command, env={"PROGRAM": program}, stop_signal=StopSignal.USR1) == ["ready", "saved"]


@here
def test_sigint_spares_a_filter_in_python_and_a_background_command_that_ignores_it_ends_too(site, code):
    log = site.warned(f"sleep 600 &\n{TRAINER} | python3 prefixer.py", code, stop_signal=StopSignal.INT)

    assert log == ["ready", SAVED.replace("TERM", "INT")]


@here
def test_a_program_can_print_any_amount_to_the_shell_that_waits_for_it(site):
    program = "trap 'seq 50000; echo saved >&2; exit' TERM; echo ready >&2; while :; do sleep 0.1; done"

    assert "saved" in "".join(site.warned(f"out=$(sh -c {shlex.quote(program)})"))


@here
def test_a_script_of_filters_alone_is_stopped_too(site):
    assert site.warned("echo ready; tail -f /dev/null | cat\necho went on")[0::2] == ["ready"]


@here
def test_with_the_scope_all_its_worker_is_signalled_too(site):
    log = site.warned(f"{TRAINER}\necho went on", stop_scope=StopScope.ALL)

    assert log == ["ready", SAVED.replace("with", "without")]


@here
def test_a_program_that_the_script_left_running_is_warned_when_that_ends(site, puppet):
    ref = site.start_trainer(puppet.command(first=f"{TRAINER} &"))
    eventually(lambda: "ready" in site.log(ref))

    puppet.let_go()

    assert (site.finish(ref).exit_code, site.log(ref).splitlines()) == (0, ["ready", SAVED])
