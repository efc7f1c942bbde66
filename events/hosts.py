"""Which addresses a webhook may call. The parser is the one that the HTTP client uses, so the two cannot disagree."""

import ipaddress
from contextlib import suppress

from django.conf import settings
from yarl import URL

from jcs_common.errors import shown

_EXAMPLE = "Write it like https://portal.example.org/hooks/jcs."


def check_url(text: str) -> str:
    text = text.strip()
    try:
        url = URL(text)
        is_whole = url.scheme in ("http", "https") and url.host and url.port and text.isprintable() and " " not in text
    except ValueError:
        is_whole = False
    if "@" in text.partition("//")[2].partition("/")[0]:
        raise ValueError("A webhook's URL holds no user or password. Have the receiver verify the signature.")
    if not is_whole:
        raise ValueError(f"{shown(text)} is not a URL. {_EXAMPLE}")
    return text


def objection(text: str, is_approved: bool) -> str:
    url = URL(text)
    host = (url.raw_host or "").removesuffix(".")
    if _is_link_local(host):
        return f"{host} is a link-local address, where clouds keep their credentials. JCS calls none."
    if is_approved or any(_allows(entry.lower(), host, url.port) for entry in settings.JCS_WEBHOOK_HOSTS):
        return ""
    return f"Webhooks may not call {host}. An operator can add it to JCS_WEBHOOK_HOSTS, or apply this webhook."


def _is_link_local(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_link_local
    return False


def _allows(entry: str, host: str, port: int | None) -> bool:
    host = f"[{host}]" if ":" in host else host
    if entry.startswith("*."):
        return any(each.endswith(entry[1:]) for each in (host, f"{host}:{port}"))
    return entry in ("*", host, f"{host}:{port}")
