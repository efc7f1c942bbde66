"""An app is a guest in its job: it changes neither the result nor the time that the job takes to end."""

from contextlib import suppress

import psutil
import pytest

from clusters.drivers.base import Cause, StopSignal
from tests.support.waiting import eventually

APPS = {
    "stubborn": "trap '' TERM HUP INT USR1; setsid sleep 600 & echo up >stubborn; sleep 600",
    "broken": "echo cannot start; exit 9",
}
ONCE_THEY_RAN = 'until [ -e stubborn ] && [ -e "$JCS_APPS/broken.exit" ]; do sleep 0.05; done'


def processes_of(ref):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            marks = [process.environ().get("JCS_SESSION"), *process.cmdline()]
            found += [process] * (f"{ref.key}.0.apps" in marks)
    return found


@pytest.mark.sites("local", "slurm", "kubernetes")  # Each finds a job's processes in its own way.
def test_apps_hold_up_neither_a_bare_wait_nor_the_end_nor_a_cancel(site):
    fields = {"apps": APPS, "grace": 600}
    ending = site.start(f'{ONCE_THEY_RAN}; echo "last job: ${{!-none}}"; sleep 0.1 & wait; exit 3', **fields)
    cancelled = site.start(f"{ONCE_THEY_RAN}; echo ready; sleep 600", stop_signal=StopSignal.INT, **fields)

    assert site.finish(ending).exit_code == 3
    assert site.log(ending) == "jcs: the app broken exited with 9\nbroken: cannot start\nlast job: none\n"
    eventually(lambda: "ready" in site.log(cancelled))
    commands = [" ".join(each.cmdline()) for each in processes_of(cancelled) if each.name() == "jcs-lifeline"]
    assert commands
    assert "stubborn" not in "".join(commands)  # Or `pkill -f stubborn` would end every app.
    site.driver.cancel([cancelled])
    assert site.finish(cancelled).cause == Cause.CANCELLED
    eventually(lambda: not processes_of(ending) + processes_of(cancelled))


@pytest.mark.sites("local")
def test_apps_start_under_a_bootstrap_script_and_plain_sh(site, tmp_path):
    (bootstrap := tmp_path / "bootstrap").write_text('#!/bin/sh\ncommand=$1; shift; exec env -i "$@" sh -c "$command"')
    bootstrap.chmod(0o755)

    log = site.output_of(ONCE_THEY_RAN, apps=APPS, bootstrap=str(bootstrap), shell=["sh"], grace=600)

    assert "broken: cannot start" in log
    eventually(lambda: not processes_of(site.launches[-1]))
