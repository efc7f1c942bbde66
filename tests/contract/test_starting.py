"""A key's command starts at most once, and gets what it was promised."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from uuid import uuid4

import psutil
import pytest

from clusters.drivers.base import Cause, Status
from tests.support.files import write_tree

AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "$(HOME)", "`id`", "a\nb", "\\", "*", "", "-n", "%j", "数据"]


def test_a_probe_finds_a_node_with_cpus_and_memory(site):
    assert site.nodes[0].cpu >= 1000
    assert site.nodes[0].memory > 0
    assert site.nodes[0].problem == ""


def test_several_are_submitted_in_one_call_and_each_ones_exit_code_is_reported(site):
    launches = {code: site.launch(f"exit {code}") for code in (0, 127, 143, 255)}

    answers = site.driver.submit(list(launches.values()))

    for code, launch in launches.items():
        seen = site.finish(replace(launch.ref, handle=answers[launch.key].handle))

        assert (seen.cause, seen.exit_code) == (Cause.EXITED, code)
        assert seen.started_ago >= seen.finished_ago >= 0


def test_a_key_that_was_never_submitted_is_absent(site):
    assert site.see(site.launch("true").ref).status == Status.ABSENT


def test_the_key_alone_finds_a_running_attempt(site, puppet):
    ref = site.start(puppet.command())
    puppet.await_start()

    seen = site.reach(replace(ref, handle=""), Status.RUNNING)

    assert seen.handle == site.see(ref).handle != ""


def test_rival_submits_start_the_command_once_and_keep_its_log(site, puppet):
    launch = site.launch(puppet.command(first="echo first"))

    with ThreadPoolExecutor(6) as pool:
        refs = list(pool.map(site.submit, [launch] * 6))
    puppet.finish()

    assert site.finish(refs[0]).exit_code == 0
    assert puppet.starts == 1
    assert site.log(refs[0]) == "first\n"


def test_a_submit_that_arrives_after_clean_up_starts_nothing(site, puppet):
    puppet.let_go()
    launch = site.launch(puppet.command())
    ref = site.submit(launch)
    site.finish(ref)
    assert site.driver.cleanup([ref]) == {}

    site.finish(site.submit(launch))

    assert puppet.starts == 1


@pytest.mark.of_the_wrapper
def test_a_list_is_the_exact_argv(site):
    assert site.output_of(["printf", "<%s>", *AWKWARD]) == "".join(f"<{word}>" for word in AWKWARD)


def test_variables_arrive_as_text(site):
    env = {f"V{index}": value for index, value in enumerate(AWKWARD)}
    command = "printf '<%s>' " + " ".join(f'"${name}"' for name in env)

    assert site.output_of(command, env=env) == "".join(f"<{word}>" for word in AWKWARD)


def test_the_largest_command_and_environment_are_carried(site):
    command = "echo ${#BIG} #".ljust(64 << 10, "'")

    assert site.output_of(command, env={"BIG": "'" * 65000}) == "65000\n"


def test_text_that_grows_most_when_quoted_is_carried(site):
    text = "'" * 999 + "$" * 64000

    assert site.output_of(f"echo ${{#BIG}} #{text}", env={"BIG": text}) == "64999\n"


def test_the_servers_environment_does_not_reach_a_job(site, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgresql://jcs:hunter2@localhost/jcs")

    variables = site.output_of("env")

    assert "PATH=" in variables
    assert not any(word in variables for word in ("hunter2", "JCS_HOME", "DJANGO_SETTINGS_MODULE"))


@pytest.mark.of_the_wrapper
def test_setups_run_in_order_in_the_commands_shell(site):
    assert site.output_of("greet", cluster_setup="name=site", setup='greet() { echo "hello $name"; }') == "hello site\n"


@pytest.mark.of_the_wrapper
def test_a_failing_setup_keeps_the_command_from_running(site):
    ref = site.start("echo ran", setup="sh -c 'exit 3'\necho went on")

    seen = site.finish(ref)

    assert (seen.cause, seen.exit_code, site.log(ref)) == (Cause.SETUP_FAILED, 3, "")


@pytest.mark.of_the_wrapper
def test_a_missing_input_keeps_the_command_from_running(site, puppet):
    seen = site.finish(site.start(puppet.command(), inputs=[site.driver.workdir.copy("0" * 64)]))

    assert (seen.cause, puppet.starts) == (Cause.INPUT_MISSING, 0)


def test_a_command_that_reads_its_input_does_not_hang(site):
    assert site.output_of("cat; echo done") == "done\n"


def test_a_job_without_gpus_sees_none(site):
    assert site.output_of('echo "<${CUDA_VISIBLE_DEVICES-unset}>"') == "<>\n"


def test_a_secret_reaches_the_job_and_is_in_no_argument_or_lasting_file(site, puppet):
    value = f"it's\n{uuid4()}"
    ref = site.start(puppet.command(first='printf %s "$TOKEN" | wc -c'), secrets={"TOKEN": value})
    puppet.await_start()

    arguments = [" ".join(each.info["cmdline"] or []) for each in psutil.process_iter(["cmdline"])]
    puppet.let_go()
    site.finish(ref)

    assert site.log(ref).strip() == str(len(value))
    assert [line for line in arguments if value[5:] in line] == []
    assert site.shell(f"find attempts/{ref.key} -type f | xargs grep -l {value[5:]} || :") == ""


@pytest.mark.of_the_wrapper
def test_a_bootstrap_script_gets_the_command_and_all_but_the_secrets_as_arguments(site, tmp_path):
    script = write_tree(tmp_path, {"boot": '#!/bin/sh\nprintf \'%s\\0\' "$TOKEN" "$@"\n'}) / "boot"
    script.chmod(0o755)

    log = site.output_of("train 'a b'", bootstrap=str(script), env={"NOTE": "two\nlines"}, secrets={"TOKEN": "hush"})

    token, command, *variables = log.split("\0")
    assert (token, command) == ("hush", "train 'a b'")
    assert {"NOTE=two\nlines", "JCS_NODE_RANK=0", "JCS_NUM_NODES=1", "CUDA_VISIBLE_DEVICES="} <= set(variables)
    assert "hush" not in "".join(variables)
