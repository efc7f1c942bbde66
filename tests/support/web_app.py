"""A web program for tests, as an app or a service. It says what it was sent, and answers with the headers asked for."""

import base64
import hashlib
import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

_WEBSOCKET_KEY = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
seen = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        seen.append(url.path)
        if url.path == "/die":
            print("dying as asked", flush=True)
            os._exit(7)
        if "Upgrade" in self.headers:
            return self.echo_frames()
        asked = [(name, value.replace("PORT", os.environ["PORT"])) for name, value in parse_qsl(url.query)]
        facts = {"path": self.path, "headers": dict(self.headers), "seen": seen, "env": dict(os.environ)}
        content = {"/": b"<title>App</title><h1>The app</h1>", "/echo": body}.get(url.path, json.dumps(facts).encode())
        self.send_response(302 if "Location" in dict(asked) else 200)
        for header in [*asked, ("Content-Type", "text/html"), ("Content-Length", len(content))]:
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(content)

    do_GET = do_POST = do_OPTIONS = answer

    def echo_frames(self):
        """Of up to 125 bytes."""
        accept = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + _WEBSOCKET_KEY).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(accept).decode())
        self.end_headers()
        self.close_connection = True
        while head := self.rfile.read(6):
            data = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            if head[0] == 0x88:
                return

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer((os.environ["JCS_HOST"], int(os.environ["PORT"])), Handler).serve_forever()
