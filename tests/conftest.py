import itertools
import shutil

import pytest

from tests.support.commands import Puppet


@pytest.fixture
def new_puppet(tmp_path):
    numbers = itertools.count()
    yield lambda: Puppet(tmp_path / "puppets" / str(next(numbers)))
    shutil.rmtree(tmp_path / "puppets", ignore_errors=True)  # Ends those that still run.


@pytest.fixture
def puppet(new_puppet):
    return new_puppet()
