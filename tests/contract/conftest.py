"""Each test runs on every driver. A site is the fixture `DRIVER_site`, from `tests/contract/sites`."""

import pytest

from clusters.drivers.registry import drivers

_SLOW_TO_START = ("kubernetes", "ray")


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("sites")
        names = [name for name in drivers() if not only or name in only.args]
        marked = [pytest.param(name, marks=list(_marks(metafunc.definition, name))) for name in names]
        metafunc.parametrize("site", marked, indirect=True)


def _marks(test, name):
    if name != "local":
        yield pytest.mark.clusters
    if name in _SLOW_TO_START and test.get_closest_marker("of_the_wrapper"):
        yield pytest.mark.thorough


@pytest.fixture
def site(request):
    return request.getfixturevalue(f"{request.param}_site")
