import json

import pytest

from jcs_client import credentials
from jcs_client.errors import BadInput, Unreachable
from tests.support.files import write_tree

HOME, LOGIN, ENV, GIVEN = [(f"http://{name}.invalid", f"{name}-token") for name in ("home", "login", "env", "given")]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("JCS_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("JCS_URL", raising=False)
    monkeypatch.delenv("JCS_TOKEN", raising=False)
    return write_tree(tmp_path / "home", {"client.json": json.dumps({"url": HOME[0], "token": HOME[1]})})


def test_arguments_win_over_the_environment_over_the_login_over_the_home(monkeypatch):
    assert credentials.find(None, None) == HOME
    credentials.save(*LOGIN)
    assert credentials.find(None, None) == LOGIN
    monkeypatch.setenv("JCS_URL", ENV[0])
    monkeypatch.setenv("JCS_TOKEN", ENV[1] + "\n")
    assert credentials.find(None, None) == ENV
    assert credentials.find(*GIVEN) == GIVEN


def test_empty_variables_count_as_unset(monkeypatch):
    monkeypatch.setenv("JCS_URL", "")
    monkeypatch.setenv("JCS_TOKEN", "")

    assert credentials.find(None, None) == HOME


def test_a_token_alone_is_used_with_the_saved_address(monkeypatch):
    monkeypatch.setenv("JCS_TOKEN", ENV[1])

    assert credentials.find(None, None) == (HOME[0], ENV[1])


@pytest.mark.parametrize("url", ["http://home.invalid/", "home.invalid", " http://home.invalid/api/v1/ "])
def test_an_address_alone_finds_the_token_that_was_saved_for_it(url):
    credentials.save(*LOGIN)

    assert credentials.find(url, None) == HOME


def test_a_saved_token_is_never_offered_to_another_server():
    with pytest.raises(Unreachable, match=f"no token for {GIVEN[0]}"):
        credentials.find(GIVEN[0], None)


def test_with_nothing_saved_the_error_says_how_to_start(home):
    (home / "client.json").unlink()

    with pytest.raises(Unreachable, match="jcs up"):
        credentials.find(None, None)


@pytest.mark.parametrize("content", ["", "[]", '{"url": "a"}', '{"url": 1, "token": "a"}', b"\xff"])
def test_a_damaged_file_is_named(home, content):
    write_tree(home, {"client.json": content})

    with pytest.raises(BadInput, match=r"client\.json"):
        credentials.find(None, None)


def test_a_login_is_private_and_can_be_forgotten():
    credentials.save(*LOGIN)
    assert credentials.login_file().stat().st_mode & 0o777 == 0o600

    credentials.forget()
    credentials.forget()
    assert credentials.find(None, None) == HOME
