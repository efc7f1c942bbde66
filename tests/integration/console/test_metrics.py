"""The charts of a job, and the page of a sweep."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from console.links import page_of
from jobs.models import Job, Sweep, Task
from tests.integration.web.helpers import text_of
from tests.support.job_metrics import give_metrics

MARKUP = '"><marquee>&x=#'


def held_sweep(api, count, **fields):
    task = api.submit(command="true", hold=True, sweep={"n": list(range(count))}, **fields)
    return Sweep.objects.get(task=task["id"]), [job["id"] for job in task["jobs"]]


def listed(browser, sweep, query=""):
    return [row.job.name for row in browser.get(page_of(sweep) + query).context["rows"]]


@pytest.mark.usefixtures("scheduler")
def test_each_of_200_metrics_has_a_link_to_its_chart(api, browser):
    job = Job.objects.get(pk=api.start("true", hold=True)["id"])
    names = [MARKUP, *(f"m{index:03}" for index in range(199))]
    give_metrics(job.pk, [{"step": step, **dict.fromkeys(names, 10.0**-step)} for step in range(3)])

    first = browser.get(page_of(job) + "?page=x")
    metrics = first.context["metrics"]
    last = browser.get(page_of(job) + metrics.index[-1][2].partition("#")[0]).context["metrics"]
    logged = browser.get(page_of(job) + metrics.panels[0].other_scale.partition("#")[0]).context["metrics"]

    assert [panel.name for panel in metrics.panels] == names[:12]
    assert [panel.name for panel in last.panels] == names[192:]
    assert [panel.name for panel in logged.panels if panel.chart.is_log] == [MARKUP]
    assert "<marquee>" not in first.text
    assert f"{MARKUP} 0.01" in text_of(first)


@pytest.mark.usefixtures("scheduler")
def test_a_job_says_whose_result_it_reused_and_when_it_runs(api, browser):
    origin, job = (Job.objects.get(pk=api.start("true", hold=True)["id"]) for _ in range(2))

    Job.objects.filter(pk=job.pk).update(cached_from=origin.pk, when="always")
    assert f'reused the result of <a href="{page_of(origin)}"' in browser.get(page_of(job)).text
    Job.objects.filter(pk=job.pk).update(cached_from=10**9)
    page = text_of(browser.get(page_of(job)))

    assert "reused the result of job 1000000000, now deleted" in page
    assert "When always" in page


@pytest.mark.usefixtures("scheduler")
def test_a_sweep_is_sorted_over_all_its_pages_and_draws_only_one(api, browser):
    sweep, ids = held_sweep(api, 70, params={"note": MARKUP * 9})
    for number, pk in enumerate(ids[1:], 1):
        give_metrics(pk, [{"step": 0, "loss": 1, MARKUP: 1}, {"step": 1, "loss": -number if number < 69 else None}])

    page = browser.get(page_of(sweep))

    assert listed(browser, sweep, "?sort=metrics.loss")[:2] == ["main.68", "main.67"]
    assert listed(browser, sweep, "?sort=-metrics.loss&page=2")[-3:] == ["main.68", "main.0", "main.69"]
    assert listed(browser, sweep, "?sort=-params.n")[:2] == ["main.69", "main.68"]
    assert listed(browser, sweep, "?sort=x&page=-x&metric=x")[:2] == ["main.0", "main.1"]
    assert [heading.title for heading in page.context["headings"]] == ["Job", "State", "n", MARKUP, "loss", "Duration"]
    assert "49 of 70 drawn, from this page of the table" in text_of(page)
    assert f"note={MARKUP * 9}" in text_of(page)
    assert "<marquee>" not in page.text


@pytest.mark.usefixtures("scheduler")
def test_more_members_take_no_more_queries(api, browser):
    def queries_for(count):
        sweep, ids = held_sweep(api, count)
        for pk in ids:
            give_metrics(pk, [{"step": 0, "loss": 1}])
        with CaptureQueriesContext(connection) as queries:
            assert len(listed(browser, sweep, "?sort=duration")) == count
        return len(queries)

    assert queries_for(2) >= queries_for(20)


def test_a_large_search_that_has_made_few_trials_is_one_box_in_its_tasks_graph(api, browser):
    tune = {"name": "tune", "command": "true", "search": {"space": {"x": [1]}, "trials": 1000, "minimize": "loss"}}
    api.submit(jobs=[tune, {"name": "next", "command": "true", "after": "tune"}], hold=True)

    assert len(browser.get(page_of(Task.objects.get())).context["graph"].boxes) == 2


def test_a_search_lists_its_best_trial_first_and_is_not_failed_by_excused_ones(api, scheduler, browser):
    tune = {"name": "tune", "command": "exit ${{ params.code }}", "sweep": {"code": [0, "00", 1, "000"]}}
    task = api.submit(jobs=[tune, {"name": "other", "command": "true"}])
    api.post(f"jobs/{task['jobs'][3]['id']}/cancel/")
    scheduler.finish_task(task)
    for job, accuracy in zip(task["jobs"], [0.5, 0.7, 0.9, 0.8], strict=False):
        give_metrics(job["id"], [{"step": 0, "accuracy": accuracy}])
    Sweep.objects.update(size=40, search={"space": {"code": ["0"]}, "trials": 40, "maximize": "accuracy"})
    Job.objects.filter(state="cancelled").update(reason="pruned")
    Job.objects.exclude(state="succeeded").update(is_excused=True)
    Task.objects.update(job_count=41, excused={"failed": 1, "cancelled": 1})
    sweep = Sweep.objects.get()

    of_task, page = browser.get(page_of(sweep.task)), browser.get(page_of(sweep))

    assert listed(browser, sweep) == ["tune.1", "tune.0", "tune.2", "tune.3"]
    assert listed(browser, sweep, "?state=pruned") == ["tune.3"]
    assert "tune.1 best succeeded" in text_of(page)
    assert "failed exit_code" in text_of(page)
    assert [row.seconds is None for row in page.context["rows"]] == [False, False, False, True]
    box = of_task.context["graph"].boxes[-1]
    assert (box.state, box.detail, box.url) == ("succeeded", "4 of 40 trials done", page_of(sweep))
    assert f'href="{page_of(sweep)}?state=failed#members">1 failed<' in of_task.text
    assert "do/retry/" not in of_task.text
    assert page_of(sweep) in browser.get(page_of(sweep.jobs.first())).text
