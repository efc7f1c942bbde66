"""Logs, checkpoints and clean-up."""

from clusters.drivers.base import LogChunk
from tests.support.waiting import eventually


def test_the_log_can_be_read_while_the_command_runs(site, puppet):
    ref = site.start(puppet.command(first="echo out; echo err >&2"))

    eventually(lambda: site.log(ref) == "out\nerr\n")

    assert puppet.process().is_running()


def test_reopening_a_standard_stream_loses_nothing(site):
    assert site.output_of("echo one; echo two >/dev/stderr; echo three >/dev/stdout") == "one\ntwo\nthree\n"


def test_a_chunk_is_bounded_and_exact(site):
    ref = site.start(r"printf 'ab\000\377\ncd'")
    site.finish(ref)

    assert site.driver.read_logs(ref, 1, 4) == LogChunk(b"b\0\xff\n", 7)
    assert site.driver.read_logs(ref, 100, 4) == LogChunk(b"", 7)


def test_short_logs_come_whole_and_others_not_at_all(site):
    refs = [site.start(command) for command in (r"printf 'a\000+\n-'", "true", "printf 123456")]
    for ref in refs:
        site.finish(ref)

    found = site.driver.read_short_logs([site.launch("true").ref, *refs], 5)

    assert found == {(refs[0].key, 0): b"a\0+\n-", (refs[1].key, 0): b""}


def test_an_attempt_that_has_not_started_has_an_empty_log(site):
    assert site.driver.read_logs(site.launch("true").ref, 0, 10) == LogChunk(b"", 0)


def test_a_checkpoint_is_reported_and_reaches_the_next_attempt(site):
    folder = site.driver.workdir.checkpoint("job-1")
    fields = {"checkpoint": folder, "env": {"FOLDER": folder}}

    assert not site.finish(site.start("true", **fields)).left_checkpoint
    assert site.finish(site.start('echo 3 >"$FOLDER/epoch"', **fields)).left_checkpoint
    assert site.output_of('cat "$FOLDER/epoch"', **fields) == "3\n"


def test_clean_up_removes_even_read_only_folders_and_can_be_repeated(site):
    ref = site.start("mkdir -p a/b && touch a/b/c && chmod 0 a/b && chmod 500 a")
    site.finish(ref)
    assert ref.key in site.driver.list_owned()

    assert site.driver.cleanup([ref]) == {}
    assert site.driver.cleanup([ref]) == {}

    assert ref.key not in site.driver.list_owned()
