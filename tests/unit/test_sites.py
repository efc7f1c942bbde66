import pytest
from aiohttp.test_utils import make_mocked_request
from multidict import CIMultiDict

from accounts.site_links import Visitor
from accounts.sites import Site
from gateway.sites.headers import confine, is_from_elsewhere
from gateway.sites.visits import Visit
from jcs_project import environment

BOARD, OWN, OTHER = Site(7, "my-board"), "https://my-board-7.apps.example.org", "https://other-8.apps.example.org"


@pytest.fixture(autouse=True)
def _deployed(settings):
    settings.JCS_APPS_DOMAIN, settings.JCS_GATEWAY_URL = "apps.example.org", "https://gateway-1.apps.example.org"


@pytest.mark.parametrize(
    ("domain", "gateway", "origin"),
    [
        ("localhost", "", "http://service7.localhost:8701"),
        ("localhost", "https://models.example.org", "http://service7.localhost:8701"),
        ("localhost", "http://127.0.0.1:9000", "http://service7.localhost:9000"),
        ("a.org", "https://models.example.org:443/jcs", "https://service7.a.org"),
        ("a.org", "https://models.example.org:8443", "https://service7.a.org:8443"),
    ],
)
def test_an_origin_follows_the_gateways_address(settings, domain, gateway, origin):
    settings.JCS_APPS_DOMAIN, settings.JCS_GATEWAY_URL, settings.JCS_GATEWAY_PORT = domain, gateway, 8701

    assert Site(7).origin == origin
    assert Site.at(origin.partition("://")[2]) == Site(7)


@pytest.mark.parametrize("label", ["gateway-1", "models", "a.board-7", "board-07", f"board-{'9' * 19}"])
def test_other_names_under_the_domain_are_the_shared_address(label):
    assert Site.at(f"{label}.apps.example.org") is None


@pytest.mark.parametrize("text", ["https://a.org", "*.a.org", "a.org:443", "10.0.0.1", "a..org"])
def test_the_setting_takes_only_a_domain(text):
    with pytest.raises(ValueError, match="is not a domain"):
        environment.domain(text)


@pytest.mark.parametrize(
    ("headers", "is_refused"),
    [
        ({"Sec-Fetch-Site": "none"}, False),
        ({"Origin": OWN}, False),
        ({"Origin": "null", "Sec-Fetch-Site": "same-origin"}, False),
        ({"Origin": "null"}, True),
        ({"Origin": OTHER}, True),
        ({"Origin": f"{OWN}:8443"}, True),
        ({"Sec-Fetch-Site": "same-site"}, True),
        ({"Sec-Fetch-Site": "cross-site"}, True),
    ],
)
def test_only_a_sites_own_pages_may_cause_requests(headers, is_refused):
    assert is_from_elsewhere(headers, BOARD) == is_refused


def test_an_answer_cannot_reach_beyond_its_host():
    cookies = ["a=b; dOmAiN =.example.org; Path=/;Domain=org", "__Host-jcs_visit=x", "=jcs_session=x", "domain=kept"]
    headers = CIMultiDict([("Set-Cookie", each) for each in cookies])
    headers.update({"Clear-Site-Data": '"cookies"', "Access-Control-Allow-Origin": OTHER})

    confine(headers)

    assert headers.getall("Set-Cookie") == ["a=b; Path=/", "domain=kept"]
    assert not {"Clear-Site-Data", "Access-Control-Allow-Origin"} & set(headers)
    assert headers["Content-Security-Policy"] == "frame-ancestors 'self'"


def test_over_https_a_visits_cookie_is_one_that_no_sibling_can_set():
    visit = Visit.begin(BOARD, Visitor(1, "vision", None))
    cookie, *attributes = visit.cookie().split("; ")

    def read(line, site=BOARD):
        return Visit.of(make_mocked_request("GET", "/", {"Cookie": line}), site)

    assert {"Secure", "HttpOnly", "Path=/"} < set(attributes)
    assert read(cookie) == visit
    assert read(cookie.removeprefix("__Host-")) is read(cookie, Site(8, "my-board")) is read(f"{cookie}x") is None
