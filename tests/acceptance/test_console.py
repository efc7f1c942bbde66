"""The admin in a real browser. Each page also fails on a console error, or on a request to another host."""

import json
import re
import tarfile

import pytest
from playwright.sync_api import expect

from tests.support.browser import log_in, running_chromium, watched_page
from tests.support.metrics import Scrape
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def chromium():
    with running_chromium() as browser:
        yield browser


@pytest.fixture
def page(chromium, system):
    with watched_page(chromium, system.url) as opened:
        log_in(opened, system.password)
        yield opened


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def submit(page, text):
    page.goto("/admin/jobs/task/add/")
    page.get_by_label("YAML").fill(text)
    press(page, "Submit")


def test_an_operator_adds_a_cluster_submits_a_task_watches_its_log_and_cancels_it(page, system, new_puppet):
    first, second = new_puppet(), new_puppet()
    page.get_by_role("link", name="Clusters").first.click()
    page.get_by_title("Add cluster").click()
    page.get_by_label("Name").first.fill("bench")
    page.get_by_label("Capacity").fill("cpu: 4\nmemory: 8")
    press(page, "Save")
    expect(page.get_by_text("has no unit")).to_be_visible()
    page.get_by_label("Capacity").fill("cpu: 4\nmemory: 8Gi")
    press(page, "Save")
    press(page, "Test connection")
    expect(page.get_by_text("Healthy: bench.")).to_be_visible()

    script = first.command("echo one", second.command(r"printf '10%%\r\033[1m99%%\033[0m\ntwo\n'"))
    submit(page, f"name: watched\nclusters: [bench]\ncommand: {json.dumps(script)}")
    page.get_by_role("link", name="main").click()
    expect(page.locator(".jc-log")).to_have_text("one\n")
    first.let_go()
    expect(page.locator(".jc-log")).to_have_text("one\n99%\ntwo\n")
    press(page, "Cancel")
    assert second.is_running
    press(page, "Yes, cancel")

    expect(page.locator(".jc-head .jc-badge")).to_have_text("cancelled")
    assert not second.is_running


def test_a_service_is_scaled_and_shows_its_traffic(page, system, serve):
    served = serve()
    served.ready()
    page.get_by_role("link", name=served.name).click()
    press(page, "Scale")
    page.get_by_label("Instances").fill("2")
    press(page, "Scale")
    expect(page.get_by_text("2 of 2")).to_be_visible()

    def counted():
        found = Scrape(system.http.get(f"{system.url}/metrics", headers=system.bearer).text)
        return found.by("jcs_gateway_requests_total", "service", "code").get((served.name, "2xx"))

    assert [served.call().status_code for _ in range(5)] == [200] * 5
    eventually(lambda: (counted() or 0) >= 6)
    expect(page.get_by_role("img", name="Requests a minute")).to_be_visible()


def test_markup_in_a_name_a_label_or_a_log_shows_as_text(page, system):
    command = f"echo '{MARKUP}</pre><script>alert(2)</script>' | tee \"$JCS_OUTPUT/a\""
    jobs = [{"name": MARKUP, "command": command}, {"name": "last", "command": "false", "after": MARKUP}]
    submit(page, json.dumps({"name": MARKUP, "labels": {MARKUP.replace("=", ""): MARKUP}, "jobs": jobs}))

    expect(page.locator(".jc-head h2")).to_have_text(f"{MARKUP} failed")
    expect(page.locator("dd code")).to_contain_text(MARKUP)
    page.locator("td").get_by_role("link", name=MARKUP, exact=True).click()
    expect(page.locator(".jc-log")).to_have_text(f"{MARKUP}</pre><script>alert(2)</script>")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download output").click()
    with tarfile.open(download.value.path()) as tar:
        assert tar.getnames() == ["a"]
    for path in ("", "jobs/task/", "jobs/job/", "storage/package/", "events/event/"):
        page.goto(f"/admin/{path}")
        expect(page.locator("#content")).to_contain_text(MARKUP[:15])  # A long name is shortened.
        assert page.locator("#content img").count() == 0


def report(**values):
    return f"echo '{json.dumps(values)}' >>\"$JCS_METRICS\""


def test_a_running_jobs_charts_grow_and_take_a_log_scale(page, system, new_puppet):
    puppet = new_puppet()
    first, second = report(step=0, loss=100, **{MARKUP: 1}), report(step=10, loss=0.01)
    task = system.client.run(f"{first}; {report(step=5, loss=1)}; {puppet.command('true', second)}")
    page.goto(f"/admin/jobs/job/{task['jobs'][0]['id']}/change/")
    chart = page.get_by_role("img", name="loss")

    expect(chart.locator(".jc-stroke")).to_have_attribute("d", "M0,0 1000,1000")
    expect(page.get_by_role("img", name=MARKUP).locator(".jc-points")).to_have_attribute("d", "M500,500h0")
    puppet.let_go()
    expect(page.get_by_role("heading", name="loss 0.01")).to_be_visible()
    page.get_by_role("link", name="Log scale").click()

    expect(chart.locator(".jc-value")).to_have_text(["0.01", "0.1", "1", "10", "100"])
    expect(chart.locator(".jc-stroke")).to_have_attribute("d", "M0,0 500,500 1000,1000")
    expect(chart.locator(".jc-stroke")).to_be_in_viewport()


def test_a_sweeps_table_is_sorted_and_filtered_and_its_lines_follow(page, system):
    line = """printf '{"step": %s, "loss": %s, "gain": 1}\\n' 0 5 1 "$((20 / N))" >>"$JCS_METRICS\""""
    fields = {"env": {"N": "${{ params.n }}"}, "sweep": {"n": [10, 0, 2, 9]}, "append_params": False}
    task = system.client.wait(system.client.run(f'test "$N" != 0 && {line}', **fields))
    page.goto(f"/admin/jobs/task/{task['id']}/change/")
    page.get_by_role("link", name="main", exact=True).click()
    table = page.locator("#members")

    for heading, values in [("n", "0 2 9 10"), ("n", "10 9 2 0"), ("loss", "10 9 2 0"), ("loss", "2 10 9 0")]:
        with page.expect_navigation():
            table.get_by_role("link", name=heading, exact=True).click()
        expect(table.locator("td.jc-of-param")).to_have_text(values.split())
    expect(page.locator("#overlay .jc-line")).to_have_count(3)
    expect(page.locator("#overlay .jc-series-0 title")).to_have_text("main.2 n=2")
    page.get_by_role("link", name="gain").first.click()
    expect(page.get_by_role("group", name="gain")).to_be_visible()
    page.get_by_role("link", name="1 failed").click()

    expect(table.locator("td.jc-of-param")).to_have_text(["0"])
    expect(page.locator("#overlay .jc-line")).to_have_count(0)


def test_a_lists_action_asks_first(page, system):
    task = system.client.run("true", hold=True, name="listed")
    page.goto("/admin/jobs/task/?q=listed")
    page.locator("input.action-select[name=_selected_action]").check()
    page.locator("select[name=action]").select_option("cancel")
    press(page, "Run")
    press(page, "Yes, cancel")

    expect(page.get_by_text("Asked to stop: listed.")).to_be_visible()
    assert system.client.task(task)["state"] == "cancelled"


def test_every_page_of_the_sidebar_opens_with_its_form(page):
    expect(page.locator(".jc-vitals .jc-good")).to_have_count(5)
    for link in page.locator("#nav-sidebar-apps li > a").evaluate_all("links => links.map(each => each.href)"):
        assert page.goto(link).ok
        if page.locator("a.addlink").count():
            page.locator("a.addlink").first.click()
            expect(page.locator("#content form").first).to_be_visible()


@pytest.mark.parametrize(
    ("address", "fields"),
    [
        ("accounts/secret/add/", {"name": "BACK_KEY", "value": "do-not-show"}),
        ("events/webhook/add/", {"name": "back", "events": "task.held", "url": "http://127.0.0.1:9/do-not-show"}),
        (
            "events/webhook/add/?edit=yaml",
            {"definition": "name: back2\nstatus: paused\nurl: http://127.0.0.1:9/do-not-show"},
        ),
    ],
)
def test_back_after_saving_a_secret_does_not_show_it(page, address, fields):
    page.goto(f"/admin/{address}")
    for name, value in fields.items():
        page.locator(f"#content [name={name}]").fill(value)
    with page.expect_navigation():
        press(page, "Save")
    expect(page.get_by_text("Nothing was stored")).to_have_count(0)

    page.go_back()

    expect(page.locator(f"#content [name={name}]")).not_to_have_value(re.compile("do-not-show"))


def test_a_list_refreshes_and_its_ticks_still_pick_the_rows_that_it_shows(page, system):
    page.goto("/admin/jobs/task/?q=fresh&state__exact=held")
    rows = page.locator("#result_list tbody tr")
    first = system.client.run("true", hold=True, name="fresh-1")
    expect(rows).to_contain_text(["fresh-1"])
    rows.locator(".action-select").check()
    system.client.cancel(first)
    second = system.client.run("true", hold=True, name="fresh-2")

    expect(page.get_by_text("Updates are paused while rows are ticked.")).to_be_visible()
    expect(rows).to_contain_text(["fresh-1"])
    rows.locator(".action-select").uncheck()
    expect(rows).to_contain_text(["fresh-2"])

    page.locator("#action-toggle").check()
    expect(page.get_by_text("1 of 1 selected")).to_be_visible()
    page.locator("select[name=action]").select_option("release")
    press(page, "Run")
    expect(page.get_by_text("Released: fresh-2.")).to_be_visible()
    assert system.client.wait(second)["state"] == "succeeded"


def test_a_followed_log_has_its_colours_and_its_bars_stay_in_their_rows(page, system, puppet):
    before, after = r"printf '\033[32mepoch 1\033[0m\nbatch 1\033[A'", r"printf '\repoch 2\n\rbatch 2\n'"
    task = system.client.run(puppet.command(f"printf '\\033[31merror\\033[0m\\n'; {before}", after))
    page.goto(f"/admin/jobs/job/{task['jobs'][0]['id']}/change/")
    expect(page.locator(".jc-log")).to_have_text("error\nepoch 1\nbatch 1")

    puppet.let_go()

    expect(page.locator(".jc-log")).to_have_text("error\nepoch 2\nbatch 2\n")
    expect(page.locator(".jc-log").get_by_text("error")).to_have_css("color", "rgb(248, 113, 113)")


def test_typed_yaml_has_line_numbers_its_result_is_in_view_and_it_outlasts_the_session(page, system):
    page.set_viewport_size({"width": 1366, "height": 650})
    submit(page, "name: kept\ncommand: 'true'\nresources: {cpu: many}")
    expect(page.get_by_text("line 3")).to_be_in_viewport()
    expect(page.locator(".jc-gutter")).to_have_text("1\n2\n3")
    page.get_by_label("YAML").fill("name: kept\ncommand: 'true'")
    press(page, "Check only")
    expect(page.get_by_text("The task is valid.")).to_be_in_viewport()
    page.context.clear_cookies(name="jcs_session")

    press(page, "Submit")

    with page.expect_popup() as tab:
        page.get_by_role("link", name="Log in in a new tab").click()
    log_in(tab.value, system.password)
    press(page, "Submit")
    expect(page.locator(".jc-head h2")).to_contain_text("kept")


def test_long_names_leave_every_column_in_view(page, system):
    cluster, name = "c" * 42, "t" * 120
    system.client.apply({"kind": "Cluster", "name": cluster, "driver": "local", "capacity": {"cpu": 1}})
    task = system.client.wait(system.client.run("false", name=name, clusters=[cluster]))
    page.set_viewport_size({"width": 1366, "height": 650})
    too_wide = """[...document.querySelectorAll("#content table")].filter(
        (each) => each.getBoundingClientRect().right > each.closest(".jc-card, #rows").getBoundingClientRect().right + 1
    ).map((each) => each.innerText)"""

    for path in ("", "usage/", f"jobs/task/{task['id']}/change/", f"jobs/job/{task['jobs'][0]['id']}/change/"):
        page.goto(f"/admin/{path}")
        assert page.evaluate(too_wide) == [], path
    for path in ("jobs/task/?q=ttt", "jobs/job/?q=ttt", "jobs/attempt/", "clusters/cluster/", "storage/package/"):
        page.goto(f"/admin/{path}")
        assert page.evaluate(too_wide) == [], path
    system.client.update_cluster(cluster, status="offline")


def test_a_page_says_that_selected_text_pauses_it(page, system):
    task = system.client.run("true", hold=True)
    page.goto(f"/admin/jobs/task/{task['id']}/change/")
    page.locator(".jc-head .jc-badge").select_text()

    system.client.cancel(task)

    expect(page.get_by_text("Updates are paused while you have text selected.")).to_be_visible()
    page.evaluate("getSelection().empty()")
    expect(page.locator(".jc-head .jc-badge")).to_have_text("cancelled")
    expect(page.locator("#stale")).to_be_hidden()


def test_a_member_logs_in_runs_a_task_and_sees_its_use(chromium, system):
    system.client.create_user("mia", password="a long password")
    system.client.set_member("mia", "member")
    with watched_page(chromium, system.url) as page:
        log_in(page, "a long password", "mia")
        expect(page.get_by_text("None of your jobs runs.")).to_be_visible()
        expect(page.get_by_role("link", name="Users")).to_have_count(0)

        submit(page, "name: mias\ncommand: echo hello")
        page.get_by_role("link", name="main").click()
        expect(page.locator(".jc-log")).to_have_text("hello\n")
        page.get_by_role("link", name="Overview").first.click()
        expect(page.get_by_role("row", name="mias succeeded")).to_be_visible()

        page.get_by_role("link", name="Usage").first.click()
        page.get_by_role("link", name="CPU", exact=True).click()
        expect(page.get_by_role("cell", name="mia", exact=True)).to_be_visible()
