"""A Python package index on loopback, with tiny packages."""

import base64
import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


def wheel(name, version, requires=(), **files):
    """The file's name and content. Its module has `version`, and a second file that a purge can take."""
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": f"from . import part\nversion = {version!r}\n",
        f"{name}/part.py": "",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        **{f"{name}/{module}.py": text for module, text in files.items()},
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(zipfile.ZipInfo(path), text)
    return f"{name}-{version}-py3-none-any.whl", content.getvalue()


def add_to_index(folder: Path, file_name, content):
    (page := folder / file_name.split("-")[0].replace("_", "-").lower()).mkdir(parents=True, exist_ok=True)
    (page / file_name).write_bytes(content)
    with (page / "index.html").open("a") as links:
        links.write(f'<a href="{file_name}#sha256={hashlib.sha256(content).hexdigest()}">{file_name}</a>\n')


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        index.is_open.wait()
        login = base64.b64encode(f"user:{index.password}".encode()).decode()
        if index.password and self.headers.get("Authorization") != f"Basic {login}":
            self.send_error(401)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


class Index:
    """It has alpha 1.0 and 2.0, and beta 1.0, which needs alpha. While `is_open` is clear, every request waits."""

    def __init__(self, folder):
        self.folder, self.requests, self.password, self.is_open = folder, [], "", threading.Event()
        self.is_open.set()
        for each in (("alpha", "1.0"), ("alpha", "2.0"), ("beta", "1.0", ["alpha"])):
            self.add(*each)
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.server.index, self.server.handle_error = self, lambda *_: None
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}/"

    def add(self, *described, **files):
        add_to_index(self.folder, *wheel(*described, **files))


@pytest.fixture
def index(tmp_path):
    served = Index(tmp_path / "index")
    threading.Thread(target=served.server.serve_forever, args=(0.01,), daemon=True).start()
    yield served
    served.is_open.set()
    served.server.shutdown()
    served.server.server_close()
