"""Whatever fails, the answer has one shape."""

from tests.integration.harness import Api
from tests.integration.web.helpers import refusal


def test_every_kind_of_failure_has_the_same_shape(api):
    guest = Api.of("guest")
    queued = api.submit(command="true")["id"]

    for caller, method, path, status, code in [
        (Api("jcs_unknown"), "GET", "tasks/", 401, "authentication_failed"),
        (guest, "POST", "queues/", 403, "permission_denied"),
        (api, "GET", "tasks/0/", 404, "not_found"),
        (api, "GET", f"tasks/{'9' * 30}/", 404, "not_found"),
        (api, "GET", "tasks/²/", 404, "not_found"),
        (api, "GET", "jobs/main/", 404, "not_found"),
        (api, "DELETE", f"tokens/{'9' * 30}/", 404, "not_found"),
        (api, "GET", "clusters/%FF/", 404, "not_found"),
        (api, "GET", "nothing/", 404, "not_found"),
        (api, "DELETE", f"tasks/{queued}/", 405, "method_not_allowed"),
        (api, "GET", f"tasks/{queued}/cancel/", 405, "method_not_allowed"),
        (api, "POST", f"tasks/{queued}/retry/", 409, "nothing_to_retry"),
        (api, "GET", "tasks/a%00b/", 400, "invalid"),
        (api, "GET", "tasks/?user=%00", 400, "invalid"),
    ]:
        assert refusal(caller, method, path, status=status, headers={"Accept": "text/html"})[0] == code, path


def test_a_post_without_the_last_slash_is_told_so_and_not_redirected(api):
    assert "end with a slash" in refusal(api, "POST", "tasks", {"command": "true"}, 404)[2]


def test_an_address_that_the_server_does_not_answer_to_names_the_setting(api):
    code, _, detail = refusal(api, "GET", "tasks/", headers={"Host": "jcs.example"})

    assert code == "unknown_host"
    assert "JCS_ALLOWED_HOSTS" in detail
