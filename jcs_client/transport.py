"""HTTP, with every failure as a `JcsError`."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, TypeVar
from urllib.parse import quote, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from jcs_client.errors import ApiError, BadInput, JcsError, Unreachable
from jcs_client.versions import client_version, upgrade_advice
from jcs_common.errors import Problem
from jcs_common.formats.archives import CHUNK, Readable, chunks_of
from jcs_common.formats.versions import CLIENT_AGENT, SERVER_HEADER

CONNECT_TIMEOUT = 5
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TEMPORARY = (429, 502, 503, 504)
_RETRIES = 2
_CONNECTIONS = 16  # As many as a pull uses.
PERSISTENCE = 30

Result = TypeVar("Result")
Auth = Callable[[requests.PreparedRequest], requests.PreparedRequest]


def route(*parts: object) -> str:
    if any(str(part) in ("", ".", "..") or "/" in str(part) for part in parts):
        raise BadInput("A name cannot be empty, start with '.' or contain '/'.")
    return "".join(f"{quote(str(part), safe='', errors='replace')}/" for part in parts)


def bearer(token: str) -> Auth:
    if not (token.isascii() and token.isprintable()):
        raise BadInput("The token has characters that no token has. Was it copied whole?")

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    return sign


def is_temporary(error: Exception) -> bool:
    return isinstance(error, Unreachable) or (isinstance(error, ApiError) and error.status in _TEMPORARY)


class Transport:
    def __init__(self, url: str, auth: Auth, timeout: float) -> None:
        try:
            address = urlsplit(url)
        except ValueError:
            address = urlsplit("")
        if address.scheme not in ("http", "https") or not address.hostname:
            raise BadInput(f"{url!r} is not a server's address. Write it like http://127.0.0.1:8700.")
        self.url, self._timeout = url, timeout
        self.session = requests.Session()
        self.session.auth = auth
        self.session.headers["User-Agent"] = CLIENT_AGENT + client_version()
        self.session.mount(url, HTTPAdapter(pool_maxsize=_CONNECTIONS))
        # No proxy for loopback.
        self.session.trust_env = address.hostname not in LOOPBACK or address.scheme == "https"

    def json(self, method: str, path: str, *, repeatable: bool = False, **options: Any) -> Any:
        """A request that is safe to repeat is tried again after a dropped connection."""
        for _ in range(_RETRIES if repeatable or method == "GET" else 0):
            try:
                return self._json_once(method, path, **options)
            except Unreachable:
                time.sleep(0.2)
        return self._json_once(method, path, **options)

    def persistently(self, call: Callable[[], Result]) -> Result:
        """Retry a call through a restart of the server or its store, so that a long transfer survives it."""
        deadline = None
        while True:
            try:
                return call()
            except JcsError as error:
                deadline = deadline or time.monotonic() + PERSISTENCE
                if not is_temporary(error) or error.errors[0].code == "content_missing" or time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    @contextmanager
    def download(self, path: str, params: dict[str, Any]) -> Iterator[Readable]:
        with self.send("GET", path, params=params, stream=True) as response:
            yield _Download(response)

    @contextmanager
    def downloaded(self, path: str, params: dict[str, Any]) -> Iterator[IO[bytes]]:
        """Download into a temporary file, which can be read at any pace."""
        with tempfile.SpooledTemporaryFile(CHUNK) as file:
            with self.download(path, params) as stream:
                for chunk in chunks_of(stream):
                    file.write(chunk)
            file.seek(0)
            yield file

    def _json_once(self, method: str, path: str, **options: Any) -> Any:
        response = self.send(method, path, **options)
        try:
            return None if response.status_code == 204 else response.json()
        except requests.JSONDecodeError:
            raise ApiError(f"{self.url} does not answer like a JCS server.") from None

    def pages(self, path: str, params: dict[str, Any]) -> Iterator[dict[str, Any]]:
        page = self.json("GET", path, params=params)
        yield from page["results"]
        while page["next"]:
            # Only the query: behind a proxy, the server may not know its public address.
            page = self.json("GET", f"{path}?{urlsplit(page['next']).query}")
            yield from page["results"]

    def send(self, method: str, path: str, **options: Any) -> requests.Response:
        options.setdefault("timeout", (CONNECT_TIMEOUT, self._timeout))
        try:
            response = self.session.request(method, f"{self.url}/api/v1/{path}", allow_redirects=False, **options)
            if response.status_code >= 300:
                raise self._error(response)
        except requests.RequestException as error:
            raise self.unreachable(error) from error
        return response

    def unreachable(self, error: BaseException) -> Unreachable:
        while cause := error.__cause__ or error.__context__:
            error = cause
        return Unreachable(f"Cannot reach JCS at {self.url}: {getattr(error, 'strerror', None) or error}.")

    def _error(self, response: requests.Response) -> ApiError:
        try:
            problems = [Problem(each["code"], each["detail"], each["attr"]) for each in response.json()["errors"]]
        except (ValueError, LookupError, TypeError):
            where = f" to {response.headers['Location']}" if response.is_redirect else ""
            return ApiError(
                f"{self.url} answered {response.status_code} {response.reason}{where}.", response.status_code
            )
        problems += upgrade_advice(problems, response.headers.get(SERVER_HEADER), client_version())
        return ApiError(problems, response.status_code)


class _Download:
    """A response's body that raises `JcsError`, so that a broken connection is not reported as a local file error."""

    def __init__(self, response: requests.Response) -> None:
        self._response = response

    def read(self, size: int, /) -> bytes:
        try:
            return self._response.raw.read(size, decode_content=True)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise JcsError("The download broke off. If the server is up, its log says why.") from error
