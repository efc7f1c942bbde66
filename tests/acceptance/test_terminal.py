"""The command line, as a person at a terminal meets it."""

import os
import pty
import re
import subprocess
from contextlib import suppress

import typer

from jcs_client.cli.main import app


def on_terminal(system, *arguments, **env):
    ours, theirs = pty.openpty()
    env = system.env | {"TERM": "xterm", "COLUMNS": "120", "NO_COLOR": ""} | env
    with subprocess.Popen([system.program, *arguments], stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while more := os.read(ours, 1 << 16):
                shown += more
    os.close(ours)
    return process.returncode, shown.decode()


def completed(system, line, **env):
    script = f"""
        eval "$(_JCS_COMPLETE=source_bash jcs)"
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _jcs_completion jcs; printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    env = system.env | {"PATH": f"{system.program.parent}:{system.env['PATH']}"} | env
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout.split()


def test_every_command_and_option_has_help():
    def without_help(command, path):
        for name, each in getattr(command, "commands", {}).items():
            yield from without_help(each, f"{path} {name}")
        yield from (f"{path} {each.name}" for each in (command, *command.params) if not each.help)

    assert list(without_help(typer.main.get_command(app), "jcs")) == []


def test_bash_completes_commands_and_names_from_the_server(system):
    for name in ("tab-one", "tab-$(two)"):
        system.client.run("true", name=name, hold=True)

    assert completed(system, "jcs clu") == ["cluster"]
    assert completed(system, "jcs logs tab") == ["tab-one"]
    assert completed(system, "jcs cancel tab-one/") == ["tab-one/main"]
    assert completed(system, "jcs run --cluster lo") == ["local"]
    assert completed(system, "jcs logs tab", JCS_URL="http://127.0.0.1:9", JCS_TOKEN="x") == []


def test_a_wait_is_a_live_table_and_a_name_is_never_markup(system):
    code, shown = on_terminal(system, "run", "--wait", "--name", "[red]live", "--sweep", "n=1,2,3", "--", "true")

    assert code == 0
    assert re.search(r"\[red\]live/main .*━.* 3 succeeded", shown)


def test_states_are_coloured_only_on_a_terminal_that_wants_it(system):
    assert "\x1b[32mhealthy" in on_terminal(system, "cluster", "list")[1]
    assert "\x1b" not in on_terminal(system, "cluster", "list", NO_COLOR="1")[1] + system.jcs("cluster", "list").stdout


def test_priority_a_queues_status_and_the_schema(system):
    system.client.apply({"kind": "Queue", "name": "spare"})
    system.client.run("true", name="urgent", hold=True)

    assert system.jcs("priority", "urgent", "high").stdout == "urgent has the priority high\n"
    assert system.jcs("queue", "set-status", "spare", "paused").stdout == "Queue spare is paused\n"
    assert '"title": "JCS task"' in system.jcs("schema").stdout
