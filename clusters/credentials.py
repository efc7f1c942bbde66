"""Where a cluster's fields hold credentials."""

from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy

from jcs_common import credentials
from jcs_common.credentials import Fields, Place


def hide(ssh: Fields, options: Fields, secret_options: Collection[str], stored: str) -> str:
    return credentials.hide(_places(ssh, options, secret_options), stored)


def reveal(ssh: Fields, options: Fields, secret_options: Collection[str], stored: str) -> tuple[Fields, Fields]:
    known, ssh, options = credentials.load(stored), deepcopy(ssh), deepcopy(options)
    for holder, name, _ in _places(ssh, options, secret_options):
        holder[name] = known[holder[name]]
    return ssh, options


def _places(ssh: Fields, options: Fields, secret_options: Collection[str]) -> Iterator[Place]:
    logins: Mapping[str, Fields] = {"ssh": ssh} | {f"ssh.jump.{n}": each for n, each in enumerate(ssh.get("jump", []))}
    for attr, login in logins.items():
        if login.get("key"):
            yield login, "key", f"{attr}.key"
    for name in secret_options:
        if options.get(name):
            yield options, name, f"options.{name}"
