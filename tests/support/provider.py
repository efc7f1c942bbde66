"""A real OpenID Connect provider, on loopback."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import requests

from tests.lab.install import cached
from tests.support.system import free_port
from tests.support.waiting import eventually

# In an environment of its own, since its last release for Python 3.11 fails with our Authlib.
_PACKAGES = ["oidc-provider-mock==0.3.4", "authlib<1.7"]
SETTINGS = {"JCS_OIDC_CLIENT_ID": "jcs", "JCS_OIDC_CLIENT_SECRET": "hush"}


class Provider:
    def __init__(self, port):
        self.url = f"http://localhost:{port}"
        self.settings = SETTINGS | {"JCS_OIDC_ISSUER": self.url}

    def set_account(self, subject, **claims):
        requests.put(f"{self.url}/users/{subject}", json=claims, timeout=30).raise_for_status()

    def answer(self, address, **form):
        """Fill in its login page, and return where it sends the browser."""
        return requests.post(address, form, allow_redirects=False, timeout=30).headers["Location"]

    def is_up(self):
        with suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/jwks", timeout=30).ok
        return False


def _install(folder):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--python", folder, *_PACKAGES], check=True)


@contextmanager
def running_provider():
    folder, port = cached("provider", _PACKAGES, _install, Path(sys.prefix, "lab")), free_port()
    with subprocess.Popen(
        [folder / "bin/oidc-provider-mock", "--port", str(port), "--require-nonce", "true"]
    ) as process:
        try:
            eventually((provider := Provider(port)).is_up)
            yield provider
        finally:
            process.kill()
