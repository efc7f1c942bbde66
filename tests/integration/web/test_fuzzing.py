"""Schemathesis on every route: no 500, and no answer that differs from the schema."""

import os

import pytest
import schemathesis
from django.core.wsgi import get_wsgi_application
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.integration.harness import Api
from tests.integration.web.routes import Vision

# For a longer run: FUZZ_EXAMPLES=200 FUZZ_SEED=2 pytest -m slow --timeout 0 tests/integration/web/test_fuzzing.py
EXAMPLES, SEED = int(os.environ.get("FUZZ_EXAMPLES", 6)), int(os.environ.get("FUZZ_SEED", 1))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
METHODS = ["get", "post", "put", "patch", "delete"]
BRIEFLY = settings(
    max_examples=EXAMPLES,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


@schemathesis.serializer("application/x-tar", "application/x-ndjson")
def _as_bytes(context, value):
    return getattr(value, "data", None) or str(value).encode(errors="replace")


def keep_to_this_machine(case, folder):
    """A cluster would be probed, a store created and a folder read, wherever the body says."""
    if case.path.endswith("/apply/") and isinstance(case.body, dict | list):
        case.body = {"kind": "Queue", "name": "fuzzed", "quota": case.body}
    if case.path.endswith("/register/") and isinstance(case.body, dict):
        case.body = case.body | {"source": f"local:{folder / 'data'}"}
    if case.path.startswith(("/api/v1/clusters/", "/api/v1/stores/")) and case.method in ("POST", "PUT", "PATCH"):
        safe = {"status": "offline"} if "clusters" in case.path else {"url": str(folder / "fuzzed")}
        case.body, case.media_type = case.body | safe if isinstance(case.body, dict) else [], "application/json"


def aim(case, vision):
    """Random names would only ever find nothing."""
    real = vision.parameters(case.path.removeprefix("/api/v1/"))
    case.path_parameters = {name: real[name] for name in case.path_parameters or {}}
    if "project" in (case.query or {}):
        case.query["project"] = "vision"
    good = vision.bodies.get(f"{case.method} {case.path.removeprefix('/api/v1/')}")
    if isinstance(good, dict) and isinstance(case.body, dict):  # One generated field at a time gets past the others.
        case.body = good | dict(list(case.body.items())[-1:])


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_no_request_gets_a_server_error_or_an_answer_that_the_schema_lacks(api, scheduler, tmp_path, method):
    vision = Vision(api, tmp_path)
    job = scheduler.run('echo hi; touch "$JCS_OUTPUT/a"; false', project="vision")
    vision.ids |= {"tasks": job["task"], "jobs": job["id"]}
    token = api.post("tokens/", {"name": "fuzz", "project": "vision"}, status=201)["token"]
    schema = schemathesis.openapi.from_dict(api.get("schema/?format=json"))
    schema.app = get_wsgi_application()
    operations = [each.ok() for each in schema.get_all_operations() if each.ok().method == method]
    succeeded = set()

    def call(case, is_aimed):
        if is_aimed:
            aim(case, vision)
        keep_to_this_machine(case, tmp_path)
        headers = {"Authorization": f"Bearer {token}"}
        if case.call_and_validate(base_url="http://localhost", headers=headers, checks=CHECKS).status_code < 300:
            succeeded.add(case.path)

    for operation in sorted(operations, key=lambda each: -each.path.count("/")):
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])
        for is_aimed in (True, False):
            seed(SEED)(BRIEFLY(given(cases, st.just(is_aimed))(lambda case, is_aimed: call(case, is_aimed))))()

    assert len(succeeded) > len(operations) / 3, "Too few requests got past validation for this to show anything."
    assert Api(token).get("info/")["operator"]
