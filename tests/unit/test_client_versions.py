import pytest

from jcs_client.versions import upgrade_advice
from jcs_common.errors import Problem

NO_ROUTE = Problem("not_found", "There is no such route. /api/v1/docs/ lists them.")
NO_KEY = Problem("unknown_key", "Unknown key 'python'.", "python")
NO_TASK = Problem("not_found", "There is no task 'train'.")


@pytest.mark.parametrize(
    ("problem", "server", "words"),
    [
        (NO_ROUTE, None, "The server (JCS 0.1.0) is older than this client (0.10.0). Upgrade the server"),
        (NO_KEY, "0.9.3", "If that is no typo, upgrade the server"),
        (Problem("method_not_allowed", "No."), "0.9", "Upgrade the server"),
        (NO_ROUTE, "1.0.0rc1", "Upgrade the client"),
    ],
)
def test_what_the_other_release_lacks_says_which_to_upgrade(problem, server, words):
    [advice] = upgrade_advice([problem], server, "0.10.0")

    assert words in advice.detail


@pytest.mark.parametrize(
    ("problem", "server", "client"),
    [
        (NO_TASK, None, "0.2.0"),
        (NO_KEY, "0.2.0", "0.2.0+local"),
        (NO_KEY, "0.3.0", "0.2.0"),
        (NO_ROUTE, "nonsense", "0.2.0"),
        (NO_ROUTE, "0.2.0", "unknown"),
    ],
)
def test_a_refusal_that_no_upgrade_would_cure_gets_no_advice(problem, server, client):
    assert upgrade_advice([problem], server, client) == []
