import html
import io
import re
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.apps import apps
from django.conf import settings
from django.db import connection

from tests.integration.harness import Api

OWN_APPS = ("accounts", "clusters", "events", "experiments", "inference", "jobs", "portal", "storage")


def own_models():
    return [model for label in OWN_APPS for model in apps.get_app_config(label).get_models()]


def _stored():
    rows = {model._meta.label: list(model.objects.order_by("pk").values()) for model in own_models()}
    for token in rows["accounts.Token"]:
        del token["last_used_at"]
    return rows, sorted((settings.JCS_HOME / "store").rglob("*"))


@contextmanager
def nothing_changes():
    """No row, and no file of the default store."""
    before = _stored()
    yield
    assert _stored() == before


def refusal(api, method, path, body=b"", status=400, **options):
    """The code, the place and the sentence of the one problem in an error."""
    answer = api.call(method, path, body, status=status, **options)
    assert answer.keys() == {"type", "errors"}
    assert answer["type"] == {400: "validation_error", 503: "server_error"}.get(status, "client_error")
    (problem,) = answer["errors"]
    assert problem.keys() == {"code", "detail", "attr"}
    return problem["code"], problem["attr"], problem["detail"]


def check_refusals(api, path, cases, status=400, method="POST"):
    """Each case is a body, then the code, the place and part of the sentence that refuse it."""
    with nothing_changes():
        for body, code, attr, words in cases:
            found = refusal(api, method, path, body, status)
            assert found[:2] == (code, attr), (str(body)[:200], found)
            assert words in found[2], (str(body)[:200], found)


def names(page):
    return [row["name"] for row in page["results"]]


def project_with(api, name, **roles):
    """Define a project that may use `local`, and return the API as each of its members."""
    members = [Api.of(username) for username in roles]
    api.apply({"kind": "Project", "name": name, "members": roles})
    api.call("PATCH", "clusters/local/", {"projects": "all"})
    return members


def add_catalogue(api, name, project="default"):
    """A flavour and an image of this name, and the secret `default`."""
    api.apply(
        {"kind": "Flavour", "name": name, "resources": {"cpu": 1}}, {"kind": "Image", "name": name, "reference": name}
    )
    api.post("secrets/", {"name": "default", "value": "hush", "project": project}, status=201)


def tar(files, mode="w"):
    """A member is its content, or the attributes of its header."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode=mode) as writer:
        for name, member in files.items():
            info = tarfile.TarInfo(name)
            content = member if isinstance(member, bytes) else b""
            for attribute, value in ({"size": len(content)} if isinstance(member, bytes) else member).items():
                setattr(info, attribute, value)
            writer.addfile(info, io.BytesIO(content))
    return archive.getvalue()


def push(api, name, content=b"x", query="", status=201):
    return api.post(f"packages/{name}/versions/?{query}", tar({"file": content}), status=status)


def at_once(calls):
    """The results of the calls, each made in a thread of its own."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        try:
            connection.ensure_connection()
            barrier.wait()
            return call()
        finally:
            connection.close()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(run, calls))


def text_of(response):
    """What a person reads on a page."""
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
