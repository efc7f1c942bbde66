"""The OpenAPI schema and its browser."""

import re
from pathlib import Path

import jsonschema
import yaml
from django.contrib.staticfiles import finders
from django.core.management import call_command
from django.test import Client

from tests.integration.web.helpers import push
from tests.integration.web.routes import Vision


def test_the_schema_is_valid_and_generated_without_warnings(tmp_path):
    call_command("spectacular", validate=True, fail_on_warn=True, file=tmp_path / "schema.yaml")

    served = Client(SERVER_NAME="localhost").get("/api/v1/schema/")
    assert served.content.startswith(b"openapi: 3.1")
    assert served.content == (tmp_path / "schema.yaml").read_bytes()


def test_real_requests_and_answers_match_the_schema(api, scheduler, tmp_path):
    schema = api.get("schema/?format=json")

    def check(value, described):
        jsonschema.validate(value, schema | described["content"]["application/json"]["schema"])

    push(api, "data")
    jobs = [
        {"name": "a", "command": 'touch "$JCS_OUTPUT/a"', "inputs": {"data": "data"}, "resources": {"cpu": 0.5}},
        {"command": ["false"], "inputs": {"a": {"job": "a"}}, "env": {"SEED": 7}, "time_limit": "1h"},
    ]
    task = api.submit(jobs=jobs)
    scheduler.finish_task(task)
    submitting = schema["paths"]["/api/v1/tasks/"]["post"]
    check({"jobs": jobs}, submitting["requestBody"])
    check(api.submit(command="true", hold=True), submitting["responses"]["201"])
    check(api.post("tasks/?dry_run=true", {"jobs": jobs}), submitting["responses"]["200"])
    check(api.post("tasks/", {}, status=400), submitting["responses"]["4XX"])

    vision = Vision(api, tmp_path)
    task = api.submit(jobs=[{"command": 'touch "$JCS_OUTPUT/a"'}, {"command": "false"}], project="vision")
    vision.ids |= {"tasks": task["id"], "jobs": scheduler.finish_task(task)["job-2"]["id"]}
    check(vision.bodies["POST services/"], schema["paths"]["/api/v1/services/"]["post"]["requestBody"])
    for template, methods in schema["paths"].items():
        method = "post" if template.startswith("/pcm/") and "runTask" not in template else "get"
        if method in methods and "application/json" in methods[method]["responses"]["200"]["content"]:
            route = f"{method.upper()} {template.removeprefix('/api/v1/')}"
            check(vision.call(api, route).json(), methods[method]["responses"]["200"])
            if method == "post":
                check(vision.bodies.get(route, {}), methods[method]["requestBody"])


def test_the_docs_load_only_files_that_jcs_serves():
    page = Client(SERVER_NAME="localhost").get("/api/v1/docs/").text

    files = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert any("swagger-ui-bundle" in file for file in files)
    assert [file for file in files if not (file.startswith("/static/") and finders.find(file[8:]))] == []
    assert not re.search("https?://", page)


def test_the_task_schema_takes_every_example_and_marks_a_slip():
    schema, root = Client(SERVER_NAME="localhost").get("/api/v1/schema/task.json").json(), Path(__file__).parents[3]
    jsonschema.Draft202012Validator.check_schema(schema)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    texts = [file.read_text() for file in (root / "examples/hello.yaml", *root.glob("examples/*/task.yaml"))]
    texts += re.findall(r"```yaml\n([^#].*?)```", (root / "docs/tasks.md").read_text(), re.DOTALL)

    assert [text for text in [*texts, "{command: true, clusters: hpc}"] if not is_valid(yaml.safe_load(text))] == []
    assert not any(map(is_valid, [{"name": "a"}, {"command": "a", "retrys": 1}, {"command": "a", "priority": "top"}]))


def test_the_apis_browser_asks_for_a_token_and_no_password(api):
    assert "passwords\\u003Dfalse" in api.http.get("/api/v1/docs/").text

    whole, browsed = (api.http.get(f"/api/v1/schema/?format=json{more}").text for more in ("", "&passwords=false"))

    assert ("basicAuth" in whole, "basicAuth" in browsed, '"bearer"' in browsed) == (True, False, True)
