"""Reads settings from the environment. A bad value is refused by name."""

import os
import re
from collections.abc import Callable
from dataclasses import fields
from email.utils import formataddr, parseaddr
from typing import Any, TypeVar
from urllib.parse import urlsplit

import environ
from django.core.exceptions import ImproperlyConfigured

from jcs_common.formats.limits import Limits
from jcs_common.formats.quantities import parse_duration, parse_size

T = TypeVar("T")
# Without smtps, which django-environ takes for STARTTLS and most other programs for TLS from the start.
_MAIL_PORTS = {"smtp": 25, "smtp+tls": 587, "smtp+ssl": 465}


def setting(name: str, parse: Callable[[str], T], default: T) -> T:
    text = os.environ.get(name, "").strip()
    try:
        return parse(text) if text else default
    except ValueError as error:
        raise ImproperlyConfigured(f"{name}: {error}") from None


def count(text: str) -> int:
    if not text.isdecimal():
        raise ValueError(f"{text!r} is not a whole number.")
    return int(text)


def flag(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0", "yes", "no", "on", "off"):
        raise ValueError(f"{text!r} is neither true nor false.")
    return text.lower() in ("true", "1", "yes", "on")


def retention(name: str, default: int | None) -> int | None:
    is_forever = os.environ.get(name, "").strip().lower() == "forever"
    return None if is_forever else setting(name, parse_duration, default)


def log_level(text: str) -> str:
    if text.upper() not in ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"):
        raise ValueError(f"{text!r} is not DEBUG, INFO, WARNING, ERROR or CRITICAL.")
    return text.upper()


def log_format(text: str) -> str:
    if text.lower() not in ("plain", "json"):
        raise ValueError(f"{text!r} is neither plain nor json.")
    return text.lower()


def words(name: str) -> list[str]:
    return os.environ.get(name, "").replace(",", " ").split()


def http_url(text: str) -> str:
    if not text.startswith(("http://", "https://")):
        raise ValueError("It must start with http:// or https://.")
    return text.rstrip("/")


def issuer(text: str) -> str:
    url = http_url(text).removesuffix("/.well-known/openid-configuration")
    if url.startswith("http://") and urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError("It must start with https://, or anyone on the way could log in as any user.")
    return url


def needed_by(switch: str, name: str) -> str:
    if not (value := setting(name, str, "")) and setting(switch, str, ""):
        raise ImproperlyConfigured(f"{name}: It is needed, since {switch} is set.")
    return value


def origin(text: str) -> str:
    if not re.fullmatch(r"https?://([a-z0-9.-]+|\[[0-9a-f:]+\])(:[0-9]+)?", url := http_url(text.lower())):
        raise ValueError("It is an address without a path, like https://jcs.example.org.")
    return url


def domain(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)*[a-z]([a-z0-9-]*[a-z0-9])?", name := text.lower()):
        raise ValueError(f"{text!r} is not a domain, like example-apps.org. It has no scheme, port or *.")
    return name


def origins(text: str) -> frozenset[str]:
    """Parse origins into the form that browsers send, without default ports.

    Any scheme is allowed, since desktop apps have their own.
    """
    found = [each.rstrip("/") for each in text.lower().replace(",", " ").split()]
    for each in found:
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?", each):
            raise ValueError(f"{each!r} is neither * nor an address without a path, like https://chat.example.org.")
    return frozenset(re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each) for each in found)


def mail_server(text: str) -> dict[str, Any]:
    """Django's mail settings. The refusal does not repeat the URL, which may hold a password."""
    try:
        config: dict[str, Any] = environ.Env.email_url_config(text)
    except (ValueError, ImproperlyConfigured):
        config = {}
    port = _MAIL_PORTS.get(text.partition("://")[0].lower())
    if not (port and config.get("EMAIL_HOST")) or config["EMAIL_FILE_PATH"] or set(text) & set("?#"):
        raise ValueError(
            "Write it like smtp://host:25, smtp+tls://user:password@host:587 for STARTTLS, or smtp+ssl://…:465."
            " In a user or a password, percent-encode @, :, /, ? and #."
        )
    return config | {"EMAIL_PORT": config["EMAIL_PORT"] or port}


def sender(text: str) -> str:
    name, address = parseaddr(text)
    if not (text.isprintable() and address.isascii() and re.fullmatch(r"[^@\s]+@[\w.-]+", address)):
        raise ValueError(f"{text!r} is not an address, like jcs@example.org or JCS <jcs@example.org>.")
    return formataddr((name, address))


def limits() -> Limits:
    defaults = Limits()
    return Limits(
        **{
            field.name: setting(
                f"JCS_MAX_{field.name.upper()}",
                parse_size if field.name.endswith("_size") else count,
                getattr(defaults, field.name),
            )
            for field in fields(Limits)
        }
    )
