"""Pages say what is so."""

import re

from django.db.models.functions import Now

from clusters.models import Cluster
from console.links import page_of
from events.models import Delivery, Webhook
from inference.models import Service
from storage.models import Version
from tests.integration.console.helpers import buttons, logged_in
from tests.integration.web.helpers import push, text_of


def test_a_gpu_that_another_local_cluster_has_handed_out_is_not_shown_as_free(api, scheduler, puppet, browser):
    for name, count in (("one", 1), ("two", 2)):
        scheduler.add_cluster(name, capacity={"cpu": 4, "gpu": count})
    scheduler.reach(api.start(puppet.command(), clusters=["one"], resources={"gpu": 1}), "running")

    listed, page = (text_of(browser.get(each)) for each in ("/admin/", page_of(Cluster.objects.get(name="two"))))

    assert re.findall(r"gpu \d of \d(?:, others \d)?", listed) == ["gpu 1 of 1", "gpu 0 of 2, others 1"]
    assert set(re.findall(r"gpu \d of \d(?:, others \d)?", page)) == {"gpu 0 of 2, others 1"}


def test_a_webhook_with_failed_deliveries_does_not_look_well(api, browser):
    api.apply({"kind": "Webhook", "name": "portal", "url": "http://127.0.0.1:9/"})
    api.submit(command="true", hold=True)

    def said():
        listed, page = (
            text_of(browser.get(each)) for each in ("/admin/events/webhook/", page_of(Webhook.objects.get()))
        )
        return re.search(r"(?i)json active (\S+)", listed)[1], "will be tried again" in page, "has given up" in page

    assert said() == ("–", False, False)
    Delivery.objects.update(failures=1, failing_since=Now())
    assert said() == ("retrying", True, False)
    Delivery.objects.update(state="failed", due_at=None)
    assert said() == ("failed", False, True)


def test_a_service_at_0_offers_no_stop_but_one_that_a_request_would_wake_does(api, browser):
    for instances, offered in [
        (0, ["scale", "delete"]),
        ({"min": 0, "max": 1}, ["scale", "restart", "stop", "delete"]),
    ]:
        api.apply({"kind": "Service", "name": "chat", "command": "x", "instances": instances})

        assert buttons(browser, Service.objects.get()) == offered


def test_a_versions_page_has_its_size_its_download_and_its_inputs(api, scheduler, browser):
    push(api, "data")
    scheduler.run('printf 12345 >"$JCS_OUTPUT/a"', inputs={"train": "data"})
    read, written = Version.objects.order_by("pk")

    page = browser.get(page_of(written))

    assert re.search("Size 5 B Files 1 .* Input train data:1", text_of(page))
    assert (page_of(written, "download") in page.text, page_of(read) in page.text) == (True, True)


def test_pages_with_jobs_have_all_their_params_whole(api, browser):
    task = api.submit(command="true", hold=True, params={"seed": "88"}, sweep={"note": ["x" * 100], "lr": ["0.1"]})

    for page in ("job/", f"job/{task['jobs'][0]['id']}/change/", f"task/{task['id']}/change/"):
        words = set(text_of(browser.get(f"/admin/jobs/{page}")).split())
        assert {f"note={'x' * 100}", "lr=0.1", "seed=88"} <= words, page


def test_an_offline_cluster_is_not_called_healthy(api, scheduler, browser):
    Cluster.objects.update(health="healthy")
    assert "local" in text_of(browser.get(filtered := "/admin/clusters/cluster/?health__exact=healthy"))

    api.call("PATCH", "clusters/local/", {"status": "offline"})

    assert not browser.get(filtered).context["cl"].result_list
    for page in ("/admin/", "/admin/clusters/cluster/", page_of(Cluster.objects.get())):
        assert ">healthy</span>" not in browser.get(page).text, page


def test_the_first_steps_stay_until_all_are_done_or_they_are_hidden(api, scheduler, browser):
    api.submit(command="true", hold=True)
    scheduler.add_cluster("second")
    assert text_of(browser.get("/admin/")).count(" done ") == 2
    browser.cookies["hide_first_steps"] = "1"
    assert "Start here" not in text_of(browser.get("/admin/"))
    del browser.cookies["hide_first_steps"]

    logged_in("ada")

    assert "Start here" not in browser.get("/admin/").text


def test_a_new_project_says_that_no_cluster_serves_it(api, browser):
    page = browser.post("/admin/accounts/project/add/", {"name": "vision"}, follow=True)
    assert "No cluster serves vision yet" in text_of(page)

    api.call("PATCH", "clusters/local/", {"projects": "all"})

    assert "No cluster serves" not in text_of(browser.get(page.request["PATH_INFO"]))


def test_what_is_gone_or_forbidden_gets_a_page_of_the_console(browser):
    gone = [
        browser.get(f"/admin/{each}") for each in ("jobs/queue/999/change/?edit=form", "storage/version/9/download/")
    ]
    forbidden = logged_in("ada").get("/admin/auth/user/")

    assert [(each.status_code, "It may have been deleted" in each.text) for each in gone] == [(404, True)] * 2
    assert (forbidden.status_code, "Your role does not allow this." in forbidden.text) == (403, True)
