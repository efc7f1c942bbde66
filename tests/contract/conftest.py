"""Each test runs on every driver. A site is the fixture `DRIVER_site`, from `tests/contract/sites`."""

import pytest

from clusters.drivers.registry import drivers


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("sites")
        names = [name for name in drivers() if not only or name in only.args]
        marked = [pytest.param(name, marks=[] if name == "local" else [pytest.mark.clusters]) for name in names]
        metafunc.parametrize("site", marked, indirect=True)


@pytest.fixture
def site(request):
    return request.getfixturevalue(f"{request.param}_site")
