"""A job's script means what it would on a plain host, and what it hides is noticed."""

import pytest

from clusters.drivers.base import Cause, LaunchMode
from tests.support.files import write_tree

here = pytest.mark.sites("local")
SHELLS = ["bash", "sh"]


def result(site, command, **fields):
    seen = site.finish(site.start(command, **fields))
    return seen.exit_code, [f"{kind}={value}" for kind, value in seen.notes]


@pytest.mark.of_the_wrapper
def test_the_scripts_own_options_hold(site):
    jobs = [
        site.start("false\ntrue", setup="set -euo pipefail"),
        site.start("#!/bin/bash -e\nfalse\ntrue"),
        site.start("false | cat\ntrue", strict=True),
    ]

    assert [(seen.cause, seen.exit_code) for seen in map(site.finish, jobs)] == [(Cause.EXITED, 1)] * 3


@pytest.mark.of_the_wrapper
def test_a_failed_line_and_files_that_would_be_lost_are_noted(site):
    command = "echo start\nsh -c 'exit 3'\nfalse || true\necho weights >'my model.pt'"

    assert result(site, command) == (0, ["failed_line=2:3", "new_file=my?model.pt"])


@pytest.mark.of_the_wrapper
def test_another_interpreter_gets_the_script_as_a_file_beside_the_code(site, tmp_path):
    code = write_tree(tmp_path / "code", {"model.py": "NAME = 'net'\n"})
    script = "#!/usr/bin/env python3\nimport model, sys\nprint(model.NAME, sys.argv[1:])"

    log = site.output_of(script, arguments=["--lr=a b"], code=str(code), **site.with_python)

    assert log == "net ['--lr=a b']\n"


@pytest.mark.of_the_wrapper
def test_variables_are_put_together_on_the_node_and_the_clusters_setup_wins_over_defaults(site):
    fields = {
        "cluster_setup": "export SCRATCH=/fast THREADS=7",
        "default_env": {"THREADS": "1", "UNBUFFERED": "1", "OWN": "default"},
        "env": {"OWN": "$SCRATCH"},
        "node_env": [["CACHE", "", "SCRATCH", "/it's $HOME"], ["DEEPER", "", "CACHE", "/", "NOT_SET", "x"]],
    }

    log = site.output_of('echo "$DEEPER,$THREADS,$UNBUFFERED,$OWN,${USER:+user},${HOME:+home}"', **fields)

    assert log == "/fast/it's $HOME/x,7,1,$SCRATCH,user,home\n"


@pytest.mark.sites("ssh", "slurm", "kubernetes")
def test_launched_once_the_command_runs_on_the_first_node_only(site):
    ref = site.start('echo "$JCS_NODE_RANK/$JCS_NUM_NODES"', setup="echo set up", nodes=2, mode=LaunchMode.ONCE)

    assert site.finish(ref).exit_code == 0
    assert [site.log(ref, rank) for rank in (0, 1)] == ["set up\n0/2\n", ""]


@pytest.mark.sites("ssh")
def test_launched_once_a_bootstrap_script_gets_torchruns_rendezvous(site, tmp_path):
    (bootstrap := tmp_path / "bootstrap").write_text('#!/bin/sh\ncommand=$1; shift; exec env -i "$@" sh -c "$command"')
    bootstrap.chmod(0o755)
    command = '[ "$PET_RDZV_ENDPOINT" = "$MASTER_ADDR:$MASTER_PORT" ] && echo "$PET_RDZV_BACKEND"'

    assert site.output_of(command, bootstrap=str(bootstrap), nodes=2, mode=LaunchMode.ONCE) == "c10d\n"


@here
@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"setup": "cd . && set -o errexit"}, 1),
        ({"setup": "set -u -x -e"}, 1),
        ({"setup": "set -e; set +e"}, 0),
        ({"setup": "(set -e; true)\n# set -e\necho 'set -e'\nset -- -e"}, 0),
        ({"setup": "if false; then set -e; fi"}, 0),
        ({"setup": "cat >lib <<EOF\nset -e\nEOF\n. ./lib"}, 0),
        ({"cluster_setup": "set -e"}, 0),
    ],
)
def test_set_e_stays_on_only_if_the_setups_own_text_turns_it_on(site, shell, fields, code):
    assert result(site, "false\ntrue", shell=[shell], **fields)[0] == code


@here
@pytest.mark.parametrize(
    ("first_line", "code"),
    [
        ("#!/bin/bash", 0),
        ("#!/bin/bash -l", 0),
        ("#! /bin/sh -xe", 2),
        ("#!/usr/bin/env -S bash -e -o pipefail", 1),
        ("#! this is no interpreter", 0),
    ],
)
def test_a_first_line_for_sh_or_bash_sets_options_in_the_setups_shell(site, first_line, code):
    assert result(site, f"{first_line}\nfalse | true\nfail\ntrue", setup="fail() { return 2; }")[0] == code


@here
@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("command", "notes"),
    [
        ("#!/bin/sh\nfalse; true\n\nno-such-program\nexit 0", ["failed_line=2:1", "failed_line=4:127"]),
        ("for i in 1 2 3\ndo\n  false\ndone\ntrue", ["failed_line=3:1"]),
        ("f()\n{\nfalse\nreturn 4\n}\nf\n[ $? = 4 ]", ["failed_line=6:4"]),
        ("if false; then :; fi\nfalse || true\n! true\n[ -f x ] && echo\nwhile false; do :; done\ntrue", []),
        ("true && false &&\n  echo trained\ntrue", ["failed_line=1:1"]),
        ("false && true || true\ngrep -q a /dev/null && echo found\ntrue", []),
        ("cat <<EOF >/dev/null\nfalse\nEOF\ntrue", []),
    ],
)
def test_a_line_that_the_script_goes_on_from_is_noted(site, shell, command, notes):
    assert result(site, command, shell=[shell], setup="set -u") == (0, notes)


@here
@pytest.mark.parametrize(
    ("command", "notes"),
    [
        ("true\nsh -c 'exit 3' 2>&1 | cat", ["failed_stage=2:3"]),
        ("cd . && false |\n  cat # why\necho done", ["failed_stage=1:1"]),
        ("{ false; } | cat && echo done", ["failed_stage=1:1"]),
        ("cd . && false\ntrue", ["failed_line=1:1"]),
        ("yes | sed 1q", []),
        ("python3 -c 'while True: print()' 2>/dev/null | head -n 1", []),
        ("false | cat || true", []),
        ("if false | cat; then :; fi", []),
        ("false | cat\n[ ${PIPESTATUS[0]} = 1 ]", []),
        ("x='a|b'; [[ $x =~ a|c && ${x//|/;} = 'a;b' ]]", []),
    ],
)
def test_in_bash_an_earlier_stage_of_the_last_pipeline_is_noted(site, command, notes):
    assert result(site, command) == (0, notes)


@here
@pytest.mark.parametrize(
    ("command", "code"),
    [("false && true\ntrue", 1), ("[ -f x ] && false\ntrue", 0), ("#!/bin/dash\nfalse\ntrue", 1)],
)
def test_strict_covers_a_list_but_no_test_and_other_shells_too(site, command, code):
    assert result(site, command, strict=True)[0] == code


@here
def test_the_checks_leave_a_scripts_status_and_its_trace_alone(site):
    ref = site.start("#!/bin/bash -x\nfalse\necho $? | sh -c 'cat; exit 5'")

    assert site.finish(ref).exit_code == 5
    assert sorted(site.log(ref).replace("++", "+").splitlines()) == sorted(
        ["+ false", "+ echo 1", "+ sh -c 'cat; exit 5'", "1"]
    )


@here
def test_files_of_the_code_and_caches_are_not_new(site, tmp_path):
    code = write_tree(tmp_path / "code", {"src/model.py": ""})
    command = "mkdir src/__pycache__ .cache && touch src/__pycache__/a .cache/b src/model.py src/new"

    assert result(site, command, code=str(code)) == (0, ["new_file=src/new"])


@here
def test_a_checkpoint_that_was_purged_is_noted(site):
    fields = {"checkpoint": site.driver.workdir.checkpoint("job"), "resumes": True}

    assert result(site, 'touch "$KEPT/epoch"', env={"KEPT": fields["checkpoint"]}, **fields)[1] == [
        "checkpoint_missing="
    ]
    assert result(site, "true", **fields)[1] == []
