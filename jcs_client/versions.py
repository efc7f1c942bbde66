"""This client's version, and what to upgrade when a server of another release refuses a request."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata

from jcs_common.errors import Problem
from jcs_common.formats.versions import release_of

_BEFORE_THE_HEADER = "0.1.0"  # Later servers name their version in each answer.


@cache
def client_version() -> str:
    """The version of the distribution that brought this code. With both installed, the newer one's."""
    found = []
    for distribution in ("jcs-client", "jcs-scheduler"):
        with suppress(metadata.PackageNotFoundError):
            found.append(metadata.version(distribution))
    return max(found, key=release_of, default="unknown")


def upgrade_advice(problems: Sequence[Problem], server: str | None, client: str) -> list[Problem]:
    """One more problem, if the server does not know something that was asked for and its release may be why.

    Features are never guessed from a version, since builds between two releases share one.
    """
    server = server or _BEFORE_THE_HEADER
    theirs, ours = release_of(server), release_of(client)
    if not (theirs and ours):
        return []
    lacks_route = any(map(_is_unknown_route, problems))
    if theirs < ours and (lacks_route or any(map(_is_unknown_word, problems))):
        advice = "Upgrade the server" if lacks_route else "If that is no typo, upgrade the server"
        detail = f"The server (JCS {server}) is older than this client ({client}). {advice} to use this."
        return [Problem("server_older", detail)]
    if theirs > ours and lacks_route:
        detail = f"This client ({client}) is older than the server (JCS {server}). Upgrade the client."
        return [Problem("client_older", detail)]
    return []


def _is_unknown_route(problem: Problem) -> bool:
    return problem.code == "method_not_allowed" or problem.detail.startswith("There is no such route.")


def _is_unknown_word(problem: Problem) -> bool:
    return problem.code in ("unknown_key", "unknown_kind") or problem.detail.startswith("Unknown value ")
