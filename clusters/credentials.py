"""Keeps a cluster's credentials out of its visible fields, where a placeholder stands for each.

A placeholder that is sent back keeps its credential, so an answer can be edited and applied.
"""

import json
import re
import secrets
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

from jcs_common.encryption import CannotDecrypt, decrypt, encrypt
from jcs_common.errors import Invalid

_PLACEHOLDER = re.compile(r"<hidden [0-9a-f]{8}>")
Fields = dict[str, Any]


def hide(ssh: Fields, options: Fields, secret_options: Collection[str], stored: str) -> str:
    """Put placeholders into `ssh` and `options`, and return what to store beside them."""
    known: dict[str, str] = {}
    with suppress(CannotDecrypt):  # Giving them again is the cure.
        known = _load(stored)
    kept = {}
    for holder, name, attr in _places(ssh, options, secret_options):
        value = holder[name]
        if _PLACEHOLDER.fullmatch(value):
            if value not in known:
                raise Invalid("This stands for a credential that the cluster does not have. Give it again.", attr=attr)
            value = known[value]
        holder[name] = next((each for each in known if known[each] == value), f"<hidden {secrets.token_hex(4)}>")
        kept[holder[name]] = value
    return encrypt(json.dumps(kept)) if kept else ""


def reveal(ssh: Fields, options: Fields, secret_options: Collection[str], stored: str) -> tuple[Fields, Fields]:
    known, ssh, options = _load(stored), deepcopy(ssh), deepcopy(options)
    for holder, name, _ in _places(ssh, options, secret_options):
        holder[name] = known[holder[name]]
    return ssh, options


def _load(stored: str) -> dict[str, str]:
    return dict(json.loads(decrypt(stored))) if stored else {}


def _places(ssh: Fields, options: Fields, secret_options: Collection[str]) -> Iterator[tuple[Fields, str, str]]:
    logins: Mapping[str, Fields] = {"ssh": ssh} | {f"ssh.jump.{n}": each for n, each in enumerate(ssh.get("jump", []))}
    for attr, login in logins.items():
        if login.get("key"):
            yield login, "key", f"{attr}.key"
    for name in secret_options:
        if options.get(name):
            yield options, name, f"options.{name}"
