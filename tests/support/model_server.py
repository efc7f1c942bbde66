"""What the tests' services run. It needs only the standard library, and is steered through the folder $STEER."""

import base64
import hashlib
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
        getattr(self, f"on_{url.path.rpartition('/')[2]}", self.describe)()

    do_POST = do_PUT = do_DELETE = do_HEAD = do_GET

    def describe(self, status=200):
        body = b"".join(self.chunks())
        time.sleep(float(self.query.get("work", 0)))
        facts = {"job": int(JOB), "pid": os.getpid(), "method": self.command, "path": self.path, "size": len(body)}
        facts["sha256"] = hashlib.sha256(body).hexdigest()
        facts |= {name.lower(): os.environ.get(name) for name in ("VERSION", "JCS_CLUSTER", "JCS_MODEL_NAME", "PORT")}
        content = json.dumps(
            facts | {"headers": {name.lower(): value for name, value in self.headers.items()}}
        ).encode()
        self.send_response(int(self.query.get("status", status)))
        self.send_header("Content-Type", "application/json")
        self.send_header("Access-Control-Allow-Origin", "*")
        if "to" in self.query:
            self.send_header("Location", self.query["to"].format(host=self.headers["Host"]))
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def on_health(self):
        self.describe(503 if (STEER / f"sick.{JOB}").exists() or os.environ.get("VERSION") == "sick" else 200)

    def on_page(self):
        content = b'<script src="/static/app.js?v=1"></script>'
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", len(content))
        self.end_headers()
        self.wfile.write(content)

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

    def on_mirror(self):
        """Unlike `echo`, it answers only once the body has ended, as Kubernetes' proxy requires."""
        body = b"".join(self.chunks())
        self.begin_chunks()
        self.send_chunk(body)
        self.send_chunk(b"")

    def on_realtime(self):
        """A WebSocket. It sends the headers of its handshake, then echoes each frame."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        if offered := self.headers["Sec-WebSocket-Protocol"]:
            self.send_header("Sec-WebSocket-Protocol", offered.split(",")[0])
        self.end_headers()
        self.close_connection, headers = True, {name.lower(): value for name, value in self.headers.items()}
        self.send_frame(0x81, json.dumps({"type": "session.created", "path": self.path, "headers": headers}).encode())
        while head := self.rfile.read(2):
            size = head[1] & 127
            size = size if size < 126 else int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask = int.from_bytes((self.rfile.read(4) * (size // 4 + 1))[:size], "big")
            self.send_frame(head[0], (int.from_bytes(self.rfile.read(size), "big") ^ mask).to_bytes(size, "big"))
            if head[0] == 0x88:
                return
        note("left")

    def send_frame(self, kind, data):
        size = len(data)
        length = bytes([size]) if size < 126 else b"~" + size.to_bytes(2, "big") if size < 65536 else None
        self.wfile.write(bytes([kind]) + (length or b"\x7f" + size.to_bytes(8, "big")) + data)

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
