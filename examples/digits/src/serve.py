"""Serve the model: POST /predict with {"pixels": [64 numbers from 0 to 1]} answers {"digit": …}."""

import json
import os
import pickle
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

model = pickle.loads(Path(os.environ["JCS_INPUT_MODEL"], "model.pickle").read_bytes())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(200 if self.path == "/health" else 404, {})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path != "/predict":
            return self.answer(404, {})
        try:
            digit = int(model.predict([json.loads(body)["pixels"]])[0])
        except (ValueError, KeyError, TypeError):
            return self.answer(400, {"error": 'Send {"pixels": [64 numbers from 0 to 1]}.'})
        return self.answer(200, {"digit": digit, "cluster": os.environ["JCS_CLUSTER"]})

    def answer(self, status: int, content: dict[str, object]) -> None:
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer((os.environ["JCS_HOST"], int(os.environ["PORT"])), Handler).serve_forever()
