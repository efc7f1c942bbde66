"""How the server treats clients of other releases."""

from jcs_client.versions import client_version
from tests.integration.harness import Api
from tests.integration.web.helpers import refusal


def test_answers_and_refusals_name_the_servers_version(api):
    answers = [api.http.get("/api/v1/info/"), api.http.get("/api/v1/nothing/"), Api("bad").http.get("/api/v1/info/")]

    assert [(each.status_code, each["JCS-Version"]) for each in answers] == [
        (status, client_version()) for status in (200, 404, 401)
    ]


def test_only_a_client_that_is_too_old_is_told_to_upgrade(api):
    code, _, detail = refusal(api, "GET", "info/", status=409, headers={"User-Agent": "jcs-client/0.0.9"})

    assert (code, detail.endswith("of 0.1.0 or later. Upgrade the client.")) == ("client_older", True)
    for agent in (
        "jcs-client/0.1.0",
        "jcs-client/99.0",
        "jcs-client/unknown",
        f"jcs-client/{'9' * 5000}",
        "curl/0.0.1",
    ):
        assert api.get("info/", headers={"User-Agent": agent})["user"] == "admin"
