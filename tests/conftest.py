import itertools
import pkgutil
import re
import shutil

import pytest

from tests.contract import sites
from tests.support.commands import Puppet
from tests.support.system import AWKWARD_HOME, System

pytest_plugins = [f"{sites.__name__}.{module.name}" for module in pkgutil.iter_modules(sites.__path__)]
pytest_plugins += ["tests.support.indexes", "tests.support.receivers", "tests.support.services", "tests.support.stores"]


def _lane(item):
    """A test's place in the order, and its group. With `--dist loadgroup`, one worker runs a whole group.

    Kubernetes and Ray keep much of a core busy once they have started. So each has one group, and those go last.
    """
    file = item.nodeid.partition("::")[0]
    if not item.get_closest_marker("clusters"):
        return 0, file
    # A worker takes its next group early, so this long run would hold up Kubernetes if it came just before.
    if file.startswith("tests/faults/"):
        return -1, file
    words = re.split(r"[\W_]+", " ".join([item.path.stem, item.name.partition("[")[2], *item.fixturenames]))
    for place, name in enumerate(("kubernetes", "ray"), 1):
        if name in words:
            return place, name
    return 0, file


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """xdist reads the groups in its own hook, and pytest-django sorts in its own."""
    places = {}
    for item in items:
        places[item], group = _lane(item)
        item.add_marker(pytest.mark.xdist_group(group))
    yield
    items.sort(key=places.get)


@pytest.fixture
def new_puppet(tmp_path):
    numbers = itertools.count()
    yield lambda: Puppet(tmp_path / "puppets" / str(next(numbers)))
    shutil.rmtree(tmp_path / "puppets", ignore_errors=True)  # Ends those that still run.


@pytest.fixture
def puppet(new_puppet):
    return new_puppet()


@pytest.fixture(scope="session")
def system(tmp_path_factory):
    """Shared by the tests that break nothing."""
    with System(tmp_path_factory.mktemp("shared"), home=AWKWARD_HOME) as running:
        running.client.update_cluster("local", capacity={"cpu": 16})
        yield running
