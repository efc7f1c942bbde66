"""Runs on a job's node, where it serves many streams over its own standard input and output.

It is sent as source, and keeps to Python 3.6 and the standard library. When its input ends, or stays silent, or the
job's wrapper has gone, it ends all that it started.
"""

import fcntl
import json
import os
import queue
import select
import signal
import socket
import struct
import subprocess
import sys
import termios
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Dict, List, Optional, Tuple

HEAD = struct.Struct("!BII")  # Kind, stream, size.
# The kinds of `jcs_common.formats.streams`, and then those that only this connection has.
INPUT, OUTPUT, ERRORS, EXIT, RESIZE, END_INPUT, OPENED, FAILED, CREDIT, OPEN, CLOSE, PING = range(12)
# Bytes of one stream that may be on their way, so that a stream that nobody reads does not block the others.
WINDOW = 1 << 22
OVERHEAD = 128  # What each message of output counts beyond its bytes, since each takes memory while it waits.
PING_EVERY = 15
READY = b"jcs-agent-ready\n"
_PIECE = 1 << 18
_SET_PIPE_SIZE = 1031
_SILENCE = 6 * PING_EVERY
_LAST_OUTPUT = 0.3  # Seconds for which a command's background processes are heard after it has ended.
_SIGNALLED = b"The job has ended, or someone on its node has ended the session."

_sending = threading.Lock()


def send(kind: int, stream: int, data: bytes = b"") -> None:
    with _sending, suppress(OSError):
        write_all(1, HEAD.pack(kind, stream, len(data)) + data)


def write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        left = left[os.write(descriptor, left) :]


def in_thread(function: Callable[..., None], *arguments: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def widened(pipe: int) -> int:
    with suppress(OSError):
        fcntl.fcntl(pipe, _SET_PIPE_SIZE, _PIECE)
    return pipe


class Stream:
    def __init__(self, number: int, job: Dict[str, str]) -> None:
        self.number, self.job = number, job
        self.inbox: queue.Queue[Tuple[int, bytes]] = queue.Queue()
        self.is_closed = False
        self._credit, self._changed = WINDOW, threading.Condition()

    def serve(self, request: Dict[str, Any]) -> None:
        raise NotImplementedError

    def guarded(self, request: Dict[str, Any]) -> None:
        try:
            self.serve(request)
        except (OSError, ValueError) as error:
            send(FAILED, self.number, str(error).encode())

    def credit(self, size: int) -> None:
        with self._changed:
            self._credit += size
            self._changed.notify_all()

    def emit(self, kind: int, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._credit > 0 or self.is_closed)
            self._credit -= len(data) + OVERHEAD
        if not self.is_closed:
            send(kind, self.number, data)

    def feed(self, write: Callable[[bytes], None], end: Callable[[], None]) -> None:
        """Pass the input on. What the other side no longer takes is dropped."""
        for kind, data in iter(self.inbox.get, (CLOSE, b"")):
            with suppress(OSError):
                write(data) if kind == INPUT else end()
            send(CREDIT, self.number, b"%d" % len(data))

    def resize(self, size: bytes) -> None:
        pass

    def close(self) -> None:
        self.is_closed = True
        self.inbox.put((CLOSE, b""))
        self.credit(0)


class Command(Stream):
    _terminal: Optional[int] = None

    def serve(self, request: Dict[str, Any]) -> None:
        size = request["terminal"]
        if size:
            near, far = os.openpty()
            self._terminal, sink, theirs, sources = near, os.dup(near), [far] * 3, {near: OUTPUT}
            self.resize(size.encode())
        else:
            (stdin, sink), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
            theirs, sources = [widened(stdin), widened(stdout), stderr], {output: OUTPUT, errors: ERRORS}
        writer = os.fdopen(sink, "wb", 0)
        # A terminal has no end of input.
        in_thread(self._feed, writer, (lambda: None) if size else writer.close)
        try:
            try:
                process = subprocess.Popen(
                    ["sh", "-c", self.job["enter"], "jcs"] + [each.encode() for each in request["command"]],
                    stdin=theirs[0],
                    stdout=theirs[1],
                    stderr=theirs[2],
                    env=dict(os.environ, **request["env"]),
                    start_new_session=True,
                    preexec_fn=_take_terminal if size else None,
                )
            finally:
                for descriptor in set(theirs):
                    os.close(descriptor)
            send(OPENED, self.number)
            self._relay(process, dict(sources))
            code = process.poll()
        finally:
            self._terminal = None
            for descriptor in sources:
                os.close(descriptor)
        if code is not None:
            send(EXIT, self.number, b"%d" % (128 - code if code < 0 else code))
        subprocess.run(["sh", "-c", self.job["end"], "jcs", request["env"]["JCS_SESSION"], str(process.pid)], **_QUIET)
        process.wait()

    def _feed(self, writer: Any, end: Callable[[], None]) -> None:
        with writer:
            self.feed(lambda data: write_all(writer.fileno(), data), end)

    def _relay(self, process: "subprocess.Popen[bytes]", sources: Dict[int, int]) -> None:
        """Returns once the command has ended and its output has been sent, or the stream is closed."""
        readable, left = select.poll(), _LAST_OUTPUT
        for descriptor in sources:
            readable.register(descriptor, select.POLLIN)
        while not self.is_closed:
            has_ended, began = process.poll() is not None, time.monotonic()
            if has_ended and (not sources or left <= 0):
                return
            ready = readable.poll(100 if sources else 5)
            # Time spent waiting for the reader does not count, or a slow reader would lose the end.
            left -= max(time.monotonic() - began, 0.001) if has_ended else 0
            for descriptor, _ in ready:
                data = b""
                with suppress(OSError):  # A terminal's end.
                    data = os.read(descriptor, _PIECE)
                if data:
                    self.emit(sources[descriptor], data)
                else:
                    readable.unregister(descriptor)
                    del sources[descriptor]

    def resize(self, size: bytes) -> None:
        rows, columns = map(int, size.split())
        if self._terminal is not None:
            with suppress(OSError):
                fcntl.ioctl(self._terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


_QUIET: Dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _take_terminal() -> None:
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Connection(Stream):
    _socket: Optional[socket.socket] = None

    def serve(self, request: Dict[str, Any]) -> None:
        port = request["port"]
        check = ["sh", "-c", self.job["listener"], "jcs", str(port)]
        found = subprocess.run(check, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if found.returncode:
            raise ValueError(found.stdout.decode().strip())
        with socket.create_connection((found.stdout.decode().strip(), port), 10) as connection:
            self._socket = connection
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send(OPENED, self.number)
            feeding = in_thread(self.feed, connection.sendall, lambda: connection.shutdown(socket.SHUT_WR))
            with suppress(OSError):
                while not self.is_closed:
                    data = connection.recv(_PIECE)
                    if not data:
                        break
                    self.emit(OUTPUT, data)
            send(EXIT, self.number, b"0")
            feeding.join()

    def close(self) -> None:
        super().close()
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)


class Agent:
    def __init__(self, job: Dict[str, str]) -> None:
        self.job, self.heard_at = job, time.monotonic()
        self.streams: Dict[int, Stream] = {}
        self.threads: List[threading.Thread] = []
        self.must_end = threading.Event()

    def listen(self) -> None:
        source = os.fdopen(widened(0), "rb", closefd=False)
        try:
            while True:
                kind, number, size = HEAD.unpack(source.read(HEAD.size))
                data, self.heard_at = source.read(size), time.monotonic()
                if len(data) < size:
                    return
                self._act(kind, number, data)
        except struct.error:
            pass
        finally:
            self.must_end.set()

    def _act(self, kind: int, number: int, data: bytes) -> None:
        stream = self.streams.get(number)
        if kind == OPEN:
            request = json.loads(data.decode())
            stream = self.streams[number] = (Connection if "port" in request else Command)(number, self.job)
            self.threads = [each for each in self.threads if each.is_alive()] + [in_thread(stream.guarded, request)]
        elif not stream:
            return
        elif kind == CLOSE:
            self.streams.pop(number).close()
        elif kind == CREDIT:
            stream.credit(int(data))
        elif kind == RESIZE:
            stream.resize(data)
        else:
            stream.inbox.put((kind, data))

    def run(self, wrapper: str) -> None:
        """`wrapper` is PID:START, or empty where the rank has none and the scheduler ends us with the job."""
        reasons = []
        # A signal that we catch is back at its default in a command, even if we were started with it ignored.
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, lambda *_: reasons.append(_SIGNALLED))
        in_thread(self.listen)
        while not (self.must_end.wait(0.2) or reasons) and time.monotonic() < self.heard_at + _SILENCE:
            if wrapper and not _lives(wrapper):
                reasons.append(b"The job has ended.")
        if reasons:
            in_thread(send, FAILED, 0, reasons[0])
        for stream in list(self.streams.values()):
            stream.close()
        deadline = time.monotonic() + 10
        for thread in self.threads:
            thread.join(max(deadline - time.monotonic(), 0))
        time.sleep(0.05)


def _lives(identity: str) -> bool:
    pid, start = identity.split(":")
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b") ")[2].decode().split()
        return fields[0] not in "ZX" and fields[19] == start
    return False


def main(job: Dict[str, str]) -> None:
    widened(1)
    write_all(1, READY)
    Agent(job).run(sys.argv[1])
    os._exit(0)
