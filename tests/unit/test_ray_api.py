"""How the Ray driver treats an address, a token and bad answers, against a stand-in for the head."""

import datetime
import ipaddress
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from clusters.drivers.base import ClusterConfig, Launch, Status
from clusters.drivers.ray import api
from clusters.drivers.ray.api import Api
from clusters.drivers.ray.driver import RayDriver
from clusters.errors import OutcomeUnknown, Rejected, Unavailable

TOKEN = "s3cr3t-t0ken"
HANG_UP = None


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.headers.get("Authorization")))
        answers = self.server.answers[self.command, self.path]
        if (answer := answers.pop(0) if answers[1:] else answers[0]) is not HANG_UP:
            self.send_response(answer[0])
            self.end_headers()
            self.wfile.write(answer[1].encode())

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def head():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.answers = [], {("GET", "/api/version"): [(200, '{"ray_version": "2"}')]}
        server.options = {"address": f"http://127.0.0.1:{server.server_port}", "token": TOKEN}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def unheard():
    """A port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def address_of(held):
    return f"http://127.0.0.1:{held.getsockname()[1]}"


def submit(options, *keys):
    return RayDriver(ClusterConfig("", options=options)).submit([Launch(key, "true") for key in keys])


def test_a_refused_connection_starts_nothing_and_says_what_the_address_should_be(unheard):
    options = {"address": address_of(unheard)}

    for call in (lambda: submit(options, "a"), lambda: Api(options).submit({"submission_id": "a"})):
        with pytest.raises(Unavailable, match=r"Connection refused.*8265"):
            call()


def test_a_head_that_never_answers_is_given_up_on(unheard, monkeypatch):
    monkeypatch.setattr(api, "CALL_TIMEOUT", 0.1)
    unheard.listen()

    with pytest.raises(OutcomeUnknown, match="did not answer within"):
        Api({"address": address_of(unheard)}).submit({"submission_id": "a"})


@pytest.mark.parametrize("answer", [(200, "<html>"), (200, "{}"), (404, ""), (302, "")])
def test_another_kind_of_server_is_told_from_ray(head, answer):
    head.answers["GET", "/api/version"] = [answer]

    with pytest.raises(Unavailable, match="does not answer as Ray"):
        submit(head.options, "a")


@pytest.mark.parametrize("answer", [HANG_UP, (500, "Traceback"), (502, "")])
def test_a_submit_without_a_clear_answer_is_unknown_and_holds_back_the_rest(head, answer):
    head.answers["POST", "/api/jobs/"] = [(200, "{}"), answer]

    answers = submit(head.options, "a", "b", "c")

    assert (answers["a"].status, type(answers["b"]), type(answers["c"])) == (Status.QUEUED, OutcomeUnknown, Unavailable)
    assert [method for method, _ in head.seen].count("POST") == 2


def test_a_failed_look_after_a_submit_does_not_pass_for_nothing_started(head):
    head.answers["POST", "/api/jobs/"] = [(500, "Job with submission_id a already exists.")]
    head.answers["GET", "/api/jobs/"] = [(503, "")]

    with pytest.raises(OutcomeUnknown):
        submit(head.options, "a")


def test_a_bad_request_is_rejected_alone_and_the_token_is_not_quoted(head):
    head.answers["POST", "/api/jobs/"] = [(400, f"Traceback\nValueError: bad {TOKEN}\n"), (200, "{}")]

    answers = submit(head.options, "a", "b")

    assert (type(answers["a"]), answers["b"].status) == (Rejected, Status.QUEUED)
    assert str(answers["a"]).endswith("ValueError: bad <hidden>")


def test_the_token_is_not_quoted_from_a_jobs_message(head):
    row = {"submission_id": "a", "status": "FAILED", "message": f"Died with {TOKEN}", "metadata": {"jcs": "attempt"}}
    head.answers["GET", "/api/jobs/"] = [(200, json.dumps([row]))]

    seen = RayDriver(ClusterConfig("", options=head.options)).poll([Launch("a", "true").ref])

    assert seen["a"].message == "Ray says: Died with <hidden>"


def test_loopback_is_reached_without_a_proxy(head, unheard, monkeypatch):
    monkeypatch.setenv("http_proxy", address_of(unheard))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)

    Api(head.options).check()

    assert head.seen == [("GET", f"Bearer {TOKEN}")]


def test_a_token_file_is_read_for_each_call_and_never_quoted(head, tmp_path):
    file = tmp_path / "token"
    client = Api({"address": head.options["address"], "token_file": str(file)})
    with pytest.raises(Unavailable, match="token_file: cannot read"):
        client.check()

    file.write_text(f"{TOKEN}\nmore\n")
    with pytest.raises(Unavailable, match="one line") as failure:
        client.check()
    file.write_text(f"{TOKEN}\n")
    client.check()

    assert TOKEN not in str(failure.value)
    assert head.seen == [("GET", f"Bearer {TOKEN}")]


def test_https_trusts_only_the_authority_that_is_named(head, tmp_path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "head")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(hours=1))
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path / "head.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    head.socket = context.wrap_socket(head.socket, server_side=True)
    options = {"address": f"https://127.0.0.1:{head.server_port}"}

    with pytest.raises(Unavailable, match=r"options\.ca_file"):
        Api(options).check()
    Api(options | {"ca_file": str(file)}).check()

    assert head.seen == [("GET", None)]
