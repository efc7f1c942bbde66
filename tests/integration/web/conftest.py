import pytest
from django.contrib.auth.models import User
from django.test import Client


@pytest.fixture
def browser():
    """An operator's, logged in to the admin."""
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get(username="admin"))
    return client
