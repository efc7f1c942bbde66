from dataclasses import replace

from jobs.models import Attempt
from jobs.services.logs import CHUNK
from tests.support.waiting import eventually


def pages(api, job, offset=0):
    while True:
        yield (page := api.get(f"jobs/{job['id']}/logs/?offset={offset}"))
        if page["complete"]:
            return
        offset = page["next_offset"]


def forget(scheduler):
    scheduler.until(lambda: not Attempt.objects.exclude(phase="closed").exists())


def test_a_job_that_has_not_started_has_an_empty_unfinished_log(api):
    page = api.get(f"jobs/{api.start('true')['id']}/logs/")

    assert (page["text"], page["next_offset"], page["complete"]) == ("", 0, False)


def test_a_character_cut_by_the_writer_waits_for_its_other_half(scheduler, api, puppet):
    job = scheduler.reach(api.start(puppet.command(first=r"printf 'a\346\225'", then=r"printf '\260b'")), "running")
    first = eventually(lambda: (page := next(pages(api, job)))["text"] and page)

    puppet.let_go()
    forget(scheduler)

    assert first["text"] == "a"
    assert [page["text"] for page in pages(api, job, first["next_offset"])] == ["数b"]


def test_a_large_log_comes_in_bounded_chunks_that_lose_and_repeat_nothing(scheduler, api, puppet):
    expected = "".join(f"{number}数据数据数据\n" for number in range(1, 120_001))
    job = scheduler.reach(api.start(puppet.command(first="seq 120000 | sed 's/$/数据数据数据/'")), "running")
    puppet.await_start()
    reader = pages(api, job)
    from_cluster = next(reader)["text"]

    puppet.let_go()
    forget(scheduler)
    texts = [from_cluster, *(page["text"] for page in reader)]

    assert "".join(texts) == expected
    assert len(texts) > 2
    assert max(len(text.encode()) for text in texts) <= CHUNK


def test_a_binary_log_is_served_as_text(scheduler, api):
    job = scheduler.run(r"printf 'a\000\377\376b\346'")
    forget(scheduler)

    assert [(page["text"], page["next_offset"]) for page in pages(api, job)] == [("a\0\ufffd\ufffdb\ufffd", 6)]


def test_a_log_past_the_limit_keeps_its_start_and_its_end(scheduler, api, settings):
    settings.JCS_LIMITS = replace(settings.JCS_LIMITS, log_size=10)
    job = scheduler.run("printf start; head -c 2048 /dev/zero; printf final")
    forget(scheduler)

    found = list(pages(api, job))

    assert [page["text"] for page in found] == ["start", "\n[jcs: 2 KiB of this log were not kept]\n", "final"]
    assert found[-1]["next_offset"] == 2058


def test_an_attempt_or_rank_that_does_not_exist_is_named(scheduler, api):
    job = scheduler.run("true")

    for name in ("attempt", "rank"):
        assert api.get(f"jobs/{job['id']}/logs/?{name}=2", status=404)["errors"][0]["attr"] == name
