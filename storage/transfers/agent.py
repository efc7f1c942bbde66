"""Runs on a cluster, to move data between its workdir and presigned URLs. It keeps to Python 3.8's standard library.

It takes its order from standard input, and reports in lines of JSON. When nobody listens any more, it dies.
"""

from __future__ import annotations

import base64
import hashlib
import json
import os
import stat
import sys
import time
from contextlib import suppress
from functools import partial
from http.client import HTTPException
from typing import Any, Iterator
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from jcs_common.formats.packing import BLOB_SIZE, Background, Packer, contents

_TRIES = 3
_TIMEOUT = 60
_PROBE_TIMEOUT = 5


class Trouble(Exception):
    """A request to the store failed. The arguments are the line to report."""


def say(*words: object, flush: bool = True) -> None:
    print(json.dumps(words), flush=flush)


def hear() -> Any:
    return json.loads(sys.stdin.buffer.readline())


def call(request: Request, blob: str, length: int | None = None, etag: str = "") -> bytes:
    for tried in range(_TRIES):
        time.sleep(tried / 2)
        try:
            with urlopen(request, timeout=_TIMEOUT) as answer:
                if length is not None and (answer.length != length or (etag and answer.headers["ETag"] != etag)):
                    raise Trouble("lost", blob)
                return bytes(answer.read())
        except (OSError, HTTPException) as error:
            if length is not None and isinstance(error, HTTPError) and error.code in (404, 416):
                raise Trouble("lost", blob) from None
            problem = str(error)
    raise Trouble("unreachable", problem)


def probe(url: str) -> None:
    with urlopen(Request(url, headers={"Range": "bytes=0-99"}), timeout=_PROBE_TIMEOUT) as answer:
        say("reached", answer.read(100).hex())


def fetch(files: list[Any], urls: dict[str, list[str]], arrived: int) -> None:
    def get(blob: str, offset: int, length: int) -> bytes:
        url, etag = urls[blob]
        return call(Request(url, headers={"Range": f"bytes={offset}-{offset + length - 1}"}), blob, length, etag)

    unreported = 0
    for (name, kind, sha256, target), chunks in contents(files, get):
        path = b"data/" + raw(name)
        os.makedirs(path if kind == "folder" else os.path.dirname(path), exist_ok=True)
        if kind == "folder":
            continue
        if not arrived:
            with suppress(FileNotFoundError):
                os.unlink(path)  # An earlier transfer may still have it open.
        if kind == "link":
            os.symlink(raw(target), path)
            continue
        found = hashlib.sha256()
        flags = os.O_RDWR if arrived else os.O_RDWR | os.O_CREAT | os.O_EXCL
        with open(os.open(path, flags, 0o444 if kind == "file" else 0o555), "r+b") as file:
            if arrived:
                os.chmod(path, os.stat(path).st_mode & 0o555)
            for offset in range(0, arrived, BLOB_SIZE):
                found.update(file.read(min(BLOB_SIZE, arrived - offset)))
            for chunk in chunks:
                found.update(chunk)
                unreported += file.write(chunk)
                if unreported >= BLOB_SIZE // 8:
                    say("moved", unreported)
                    unreported = 0
        if sha256 and found.hexdigest() != sha256:
            os.unlink(path)
            sys.exit(f"{name}: FAILED")
    say("moved", unreported)


def send(paths: list[str]) -> None:
    def put(url: str, digest: str, content: bytes) -> tuple[str, int]:
        headers = {"Content-Type": "application/octet-stream"}
        with suppress(ValueError):  # A system in FIPS mode has no MD5.
            headers["Content-MD5"] = base64.b64encode(hashlib.md5(content).digest()).decode()
        call(Request(url, content, headers, method="PUT"), digest)
        return digest, len(content)

    def keep(digest: str, content: bytes) -> None:
        say("blob", digest, len(content))
        if url := hear():
            background.start(partial(put, url, digest, content), lambda stored: say("stored", *stored))

    with Background() as background:
        packer = Packer(keep, partial(say, "located", flush=False))
        for path, found in ((raw(each), os.lstat(raw(each))) for each in paths) if paths else walk():
            kind, size, value = "other", 0, ""
            if stat.S_ISDIR(found.st_mode):
                kind = "folder"
            elif stat.S_ISLNK(found.st_mode):
                kind, value = "link", text(os.readlink(path))
            elif stat.S_ISREG(found.st_mode):
                with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                    kind, size = "executable" if found.st_mode & stat.S_IXUSR else "file", found.st_size
                    value = packer.add(file.read, size)
            elif stat.S_ISSOCK(found.st_mode):
                continue  # As tar does.
            say("entry", text(path), kind, size, value, flush=False)
        packer.flush()


def walk() -> Iterator[tuple[bytes, os.stat_result]]:
    """In a fixed order, so that a second try makes the same blobs."""
    folders = [b"."]
    while folders:
        folder = folders.pop()
        for name in sorted(os.listdir(folder)):
            found = os.lstat(path := folder + b"/" + name)
            yield path, found
            folders += [path] if stat.S_ISDIR(found.st_mode) else []


def raw(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def main() -> None:
    action, *arguments = hear()
    try:
        globals()[action](*arguments)
    except Trouble as trouble:
        say(*trouble.args)
        sys.exit(1)
    except OSError as error:
        sys.exit(f"{text(error.filename)}: {error.strerror}" if isinstance(error.filename, bytes) else str(error))
