from contextlib import ExitStack

import pytest


@pytest.fixture
def start():
    """Starts a lab for one test."""
    with ExitStack() as labs:
        yield labs.enter_context
