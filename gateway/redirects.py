"""Keeps an instance's redirects inside its service. Pure."""

import re
from collections.abc import Collection
from urllib.parse import SplitResult, unquote, urljoin, urlsplit

from jcs_common.formats.names import normalise

_POD_PROXY = re.compile(r".*?/api/v1/namespaces/[^/]+/pods/[^/]+/proxy(?=/|$)")
_ITSELF = frozenset({"localhost", "127.0.0.1", "0.0.0.0", "::1", "::"})


def through_gateway(location: str, asked: str, prefix: str, hosts: Collection[str], port: int, *, is_pod: bool) -> str:
    """Where the client should go for an instance's `location`.

    `asked` is the path that the client sent. `hosts` are those by which the instance may know itself, with their ports.
    """
    try:
        url = urlsplit(location)
        if not _is_own(url, hosts, port):
            return location
    except ValueError:
        return location
    by_model, path = asked.startswith("/v1/"), url.path
    if is_pod and (added := _POD_PROXY.match(path)):
        path = path[added.end() :] or "/"
    if not (url.netloc or path.startswith("/")):
        if _is_under(_resolve(asked, path), "/v1" if by_model else prefix):
            return location
        path = _resolve(asked if by_model else "/" + "/".join(asked.split("/")[4:]), path)
    path = _resolve("/", path)
    if not (_is_under(path, prefix) or (by_model and _is_under(path, "/v1"))):
        path = prefix + path
    return url._replace(scheme="", netloc="", path=path).geturl()


def on_own_host(location: str, hosts: Collection[str], port: int, prefix: str = "", *, is_pod: bool = False) -> str:
    """The same for an app or a service at its own host name, where its paths have no prefix."""
    try:
        url = urlsplit(location)
        if not _is_own(url, hosts, port) or not (url.netloc or url.path.startswith("/")):
            return location
    except ValueError:
        return location
    path = url.path[added.end() :] if is_pod and (added := _POD_PROXY.match(url.path)) else url.path
    return url._replace(scheme="", netloc="", path=_dotted(without_prefix(path, prefix) or "/")).geturl()


def without_prefix(path: str, prefix: str) -> str:
    """A service that is set up for the shared address puts its prefix in its links."""
    return "/" + "/".join(path.split("/")[prefix.count("/") + 1 :]) if prefix and _is_under(path, prefix) else path


def without_pod_proxy(target: str) -> str:
    """Kubernetes' proxy puts its own path before the links in a page, and the browser then asks for that."""
    added = _POD_PROXY.match(target.partition("?")[0])
    return "/" + target[added.end() :].removeprefix("/") if added else target


def _is_own(url: SplitResult, hosts: Collection[str], port: int) -> bool:
    if url.scheme not in ("", "http", "https"):
        return False
    return not url.netloc or url.netloc.lower() in hosts or (url.hostname in _ITSELF and url.port == port)


def _resolve(base: str, path: str) -> str:
    """Resolve a path as a browser does.

    A dummy host makes `..` stop at the root, and keeps `//` from naming another host.
    """
    root = "http://gateway"
    return urljoin(root + base, _dotted(path)).removeprefix(root)


def _dotted(path: str) -> str:
    path = re.sub(r"(?i)(?<![^/])(?:\.|%2e){1,2}(?![^/])", lambda dots: unquote(dots[0]), path.replace("\\", "/"))
    return f"/.{path}" if path.startswith("//") else path


def _is_under(path: str, prefix: str) -> bool:
    """Compares decoded paths, because an instance that follows X-Forwarded-Prefix may encode the prefix differently."""
    return f"{normalise(unquote(path))}/".startswith(f"{normalise(unquote(prefix))}/")
