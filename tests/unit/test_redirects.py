import pytest

from gateway.redirects import on_own_host, through_gateway

PREFIX = "/services/p/caf%C3%A9"
POD = "/api/v1/namespaces/jcs/pods/a-0:10001/proxy"


def rewritten(location, asked=f"{PREFIX}/a/docs", is_pod=False):
    return through_gateway(location, asked, PREFIX, {"node1:10001", "models.example.org"}, 10001, is_pod=is_pod)


@pytest.mark.parametrize(
    ("location", "path"),
    [
        ("/docs/", "/docs/"),
        ("/", "/"),
        ("/a%2Fb?next=/x#top", "/a%2Fb?next=/x#top"),
        ("http://node1:10001/docs/", "/docs/"),
        ("http://node1:10001", "/"),
        ("//NODE1:10001/docs/", "/docs/"),
        ("http://0.0.0.0:10001/docs/", "/docs/"),
        ("https://models.example.org/docs/", "/docs/"),
        (f"{PREFIX}/docs/", "/docs/"),
        (f"http://node1:10001{PREFIX}/docs/", "/docs/"),
        (f"{PREFIX}-2/docs/", f"{PREFIX}-2/docs/"),
        ("/../../x", "/x"),
        ("/%2e%2E/x", "/x"),
        ("../../../x", "/x"),
    ],
)
def test_a_redirect_to_the_instance_gets_the_prefix_once(location, path):
    assert rewritten(location) == PREFIX + path


@pytest.mark.parametrize(
    "location",
    [
        "docs/",
        "../b",
        "?page=2",
        "/services/p/caf%c3%a9/docs/",
        "https://login.example.org/?back=/docs",
        "http://localhost:3000/callback",
        "mailto:ada@example.org",
        "http://[broken/",
    ],
)
def test_a_redirect_that_is_right_already_or_leads_elsewhere_stays(location):
    assert rewritten(location) == location


def test_a_relative_redirect_from_the_bare_prefix_stays_inside():
    assert rewritten("docs/", asked=PREFIX) == f"{PREFIX}/docs/"


@pytest.mark.parametrize("before", [POD, f"/k8s/clusters/c1{POD}", f"https://node1:10001{POD}", POD + PREFIX])
def test_the_pod_proxys_own_prefix_is_taken_off(before):
    assert rewritten(f"{before}/docs/", is_pod=True) == f"{PREFIX}/docs/"


def test_a_request_by_model_is_redirected_by_model_where_it_can_be():
    assert rewritten("http://node1:10001/v1/score/", asked="/v1/score") == "/v1/score/"
    assert rewritten("/files/1.png", asked="/v1/images") == f"{PREFIX}/files/1.png"


@pytest.mark.parametrize(
    ("location", "wanted"),
    [
        ("http://localhost:10001/lab?a=b", "/lab?a=b"),
        ("http://node1:10001", "/"),
        ("/docs/", "/docs/"),
        (f"{PREFIX}/docs/", "/docs/"),
        (PREFIX, "/"),
        (f"{POD}{PREFIX}/docs/", "/docs/"),
        (f"{PREFIX}-2/docs/", f"{PREFIX}-2/docs/"),
        (f"{PREFIX}//example.org/", "/.//example.org/"),
        ("../docs", "../docs"),
        ("https://login.example.org/", "https://login.example.org/"),
    ],
)
def test_a_redirect_at_a_host_of_its_own_has_no_prefix(location, wanted):
    assert on_own_host(location, {"node1:10001"}, 10001, PREFIX, is_pod=True) == wanted
