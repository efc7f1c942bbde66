"""What the tests' services run. It needs only the standard library, and is steered through the folder $STEER."""

import json
import os
import select
import signal
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

STEER, JOB = Path(os.environ["STEER"]), os.environ["JCS_JOB_ID"]


def note(name, line=JOB):
    with open(STEER / name, "a") as file:
        print(line, file=file)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        getattr(self, f"on_{url.path[1:]}", self.describe)()

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET

    def describe(self, status=200):
        body = b"".join(self.chunks())
        time.sleep(float(self.query.get("work", 0)))
        facts = {"job": int(JOB), "pid": os.getpid(), "method": self.command, "path": self.path, "size": len(body)}
        facts |= {name.lower(): os.environ.get(name) for name in ("VERSION", "JCS_CLUSTER", "JCS_MODEL_NAME", "PORT")}
        content = json.dumps(
            facts | {"headers": {name.lower(): value for name, value in self.headers.items()}}
        ).encode()
        self.send_response(int(self.query.get("status", status)))
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def on_health(self):
        self.describe(503 if (STEER / f"sick.{JOB}").exists() or os.environ.get("VERSION") == "sick" else 200)

    def on_held(self):
        if self.hold():
            self.describe()

    def on_stream(self):
        self.begin_chunks()
        self.send_chunk(b"first\n")
        if self.hold():
            self.send_chunk(b"last\n")
            self.send_chunk(b"")

    def on_echo(self):
        self.begin_chunks()
        for chunk in self.chunks():
            self.send_chunk(chunk)
        self.send_chunk(b"")

    def on_drop(self):
        note("dropped")
        self.close_connection = True

    def hold(self):
        """Until the test lets go. False if the caller leaves first."""
        note("held")
        while STEER.exists() and not (STEER / "go").exists():
            if select.select([self.connection], [], [], 0.02)[0]:
                note("left")
                self.close_connection = True
                return False
        return True

    def chunks(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            yield self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self.rfile.readline() or b"0", 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def begin_chunks(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def server_bind(self):
        self.socket.bind(self.server_address)  # Its own would look the address up.

    def service_actions(self):
        if not STEER.exists() or (STEER / f"die.{JOB}").exists():  # Without the folder, the test is over.
            os.kill(os.getpid(), signal.SIGKILL)


while (STEER / "loading").exists():
    time.sleep(0.02)
Server((os.environ["JCS_HOST"], int(os.environ["PORT"])), Handler).serve_forever()
