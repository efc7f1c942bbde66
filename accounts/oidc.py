"""Talks to the OpenID Connect provider. Authlib checks the state, the nonce and the ID token."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import MismatchingStateError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.http import HttpRequest, HttpResponse

from accounts.identities import Account
from jcs_common.db.database import storable
from jcs_common.errors import Forbidden, ServiceUnavailable

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5
_SCOPES = ["openid", "profile", "email"]


def _provider() -> Any:
    """A new client each time, so that a provider's new keys and addresses hold at once."""
    return OAuth().register(
        "oidc",
        client_id=settings.JCS_OIDC_CLIENT_ID,
        client_secret=settings.JCS_OIDC_CLIENT_SECRET,
        server_metadata_url=f"{settings.JCS_OIDC_ISSUER}/.well-known/openid-configuration",
        client_kwargs={"code_challenge_method": "S256", "default_timeout": _TIMEOUT_SECONDS},
    )


@contextmanager
def _provider_errors() -> Iterator[None]:
    try:
        yield
    except MismatchingStateError:
        raise Forbidden("That sign-on has expired, or was begun in another browser. Try again.") from None
    except AuthlibBaseError as error:
        logger.warning("Single sign-on was refused: %.300r", error)
        # Anyone can put a description in the callback's address, so only the log has it.
        why = "You were not let in." if error.error == "access_denied" else "The server's log says why."
        raise Forbidden(f"Single sign-on failed. {why}") from None
    except requests.RequestException as error:
        logger.warning("The single sign-on provider does not answer: %s", error)
        raise ServiceUnavailable("The single sign-on provider does not answer. Passwords still work.") from None
    except (AttributeError, LookupError, TypeError, ValueError):
        logger.exception("The single sign-on provider gave an answer that is not OpenID Connect")
        raise Forbidden("Single sign-on failed. The server's log says why.") from None


@_provider_errors()
def begin(request: HttpRequest, callback: str) -> HttpResponse:
    provider = _provider()
    # Some providers list groups only for this scope, and others refuse a scope that they do not know.
    has_groups = "groups" in (provider.load_server_metadata().get("scopes_supported") or ())
    scopes = settings.JCS_OIDC_SCOPES or [*_SCOPES, *(["groups"] if has_groups else [])]
    scope = " ".join(dict.fromkeys(["openid", *scopes]))
    return provider.authorize_redirect(request, callback, scope=scope)  # type: ignore[no-any-return]


@_provider_errors()
def finish(request: HttpRequest) -> Account:
    provider = _provider()
    token = provider.authorize_access_token(request)
    # Authlib puts the checked claims there, but leaves whatever the provider sent if there is no ID token.
    if not token.get("id_token"):
        raise Forbidden("Single sign-on failed. The provider sent no ID token.")
    claims = token["userinfo"]
    if _groups_in(claims) is None and provider.server_metadata.get("userinfo_endpoint"):
        try:
            more, name = provider.userinfo(token=token), settings.JCS_OIDC_GROUPS_CLAIM
            claims = more | claims | {name: more.get(name)}
        except requests.RequestException as error:
            logger.warning("The single sign-on provider gave no user info: %s", error)
    return account_from(claims)


def account_from(claims: Mapping[str, Any]) -> Account:
    email = ""
    if claims.get("email_verified") in (True, "true"):
        with suppress(ValidationError):
            validate_email(address := str(claims.get("email")))
            email = address
    name = claims.get("preferred_username") or str(claims.get("email") or "").partition("@")[0] or claims["sub"]
    return Account(claims["iss"], claims["sub"], storable(str(name))[:200], email, _groups_in(claims))


def _groups_in(claims: Mapping[str, Any]) -> list[str] | None:
    """Entra ID sends a pointer in place of too many groups, which like a missing claim says nothing of them."""
    groups = claims.get(settings.JCS_OIDC_GROUPS_CLAIM)
    if isinstance(groups, str):
        groups = [groups]
    return sorted({storable(str(each)) for each in groups}) if isinstance(groups, list) else None
