import io
import json
import re
from datetime import timedelta

import pytest
from django.core import serializers
from django.core.management import CommandError, call_command
from django.db.models import F

from accounts.models import RetiredSecret, Secret
from clusters.errors import Unavailable
from jcs_common.encryption import current_keys, decrypt, encrypt
from jobs.models import Attempt
from jobs.steps import tidy
from storage.models import Store
from tests.integration.harness import Api, cluster
from tests.integration.web.helpers import check_refusals, own_models, project_with

VALUE = "it's 007\nhush-hush"
KEY = "-----BEGIN KEY-----\nhush-hush\n-----END KEY-----\n"
HOOK = {"name": "portal", "url": "http://127.0.0.1:9/", "status": "paused"}
REMOTE = {"kind": "Cluster", "name": "far", "driver": "ssh", "status": "offline", "workdir": "/work"}


def whole_database():
    return serializers.serialize("json", [row for model in own_models() for row in model.objects.all()])


def test_only_the_jobs_that_name_a_secret_get_it_and_nothing_stored_shows_it(scheduler, api):
    api.call("PUT", "secrets/TOKEN/", {"value": VALUE}, status=201)

    named = scheduler.run('printf %s "$TOKEN" | base64', secrets=["TOKEN"])
    other = scheduler.run('echo "${TOKEN-unset}"')

    assert (api.log(named), api.log(other)) == ("aXQncyAwMDcKaHVzaC1odXNo\n", "unset\n")
    assert "hush" not in whole_database() + json.dumps([api.get("secrets/"), api.get("secrets/TOKEN/")])


def test_a_job_gets_the_value_at_its_start_and_fails_if_that_is_gone(scheduler, api):
    for name in ("KEPT", "GONE"):
        api.post("secrets/", {"name": name, "value": "old"}, status=201)
    kept, gone = (api.start(f"echo ${name}", secrets=[name]) for name in ("KEPT", "GONE"))

    api.post("secrets/", {"name": "KEPT", "value": "new"})
    api.call("DELETE", "secrets/GONE/", status=204)

    assert api.log(scheduler.finish(kept)) == "new\n"
    assert "Its secret GONE has been deleted." in scheduler.finish(gone)["message"]


def test_another_projects_secret_is_unknown(api):
    (member,) = project_with(api, "vision", vera="member")
    api.post("secrets/", {"name": "TOKEN", "value": VALUE}, status=201)

    cases = [({"command": "true", "secrets": ["TOKEN"]}, "unknown_secret", "secrets.0", "There are none")]
    check_refusals(member, "tasks/", cases)


def test_a_secret_that_could_not_be_a_variable_is_refused(api):
    cases = [
        ({"name": "my-token", "value": "x"}, "invalid", "name", "not a variable name"),
        ({"name": "TOKEN"}, "required", "value", "required"),
        ({"name": "TOKEN", "value": "x" * 65537}, "invalid", "value", "64 KiB"),
    ]
    check_refusals(api, "secrets/", cases)


def test_secrets_survive_a_change_of_key_while_the_old_one_is_listed(scheduler, api, settings):
    api.post("secrets/", {"name": "TOKEN", "value": "old"}, status=201)
    old, job = current_keys(), api.start("echo $TOKEN", secrets=["TOKEN"])

    settings.JCS_ENCRYPTION_KEYS = ["new"]
    scheduler.until(lambda: "JCS_ENCRYPTION_KEY" in (api.job(job)["message"] or ""))
    settings.JCS_ENCRYPTION_KEYS = ["new", *old]

    assert api.log(scheduler.finish(job)) == "old\n"


def test_rotation_puts_every_value_under_a_new_key(scheduler, api, settings, tmp_path):
    settings.JCS_ENCRYPTION_KEY_FILE = file = tmp_path / "encryption_key"
    file.write_text("old\n")
    for value in ("first", "old"):
        api.http.put("/api/v1/secrets/TOKEN/", json.dumps({"value": value}))
    api.apply(REMOTE | {"ssh": {"host": "127.0.0.1", "key": KEY}}, {"kind": "Webhook", **HOOK})
    api.post("webhooks/portal/rotate/")
    Store.objects.update(credentials=encrypt("{}"))

    call_command("rotate_key", stdout=(output := io.StringIO()))

    new, old = file.read_text().split()
    assert (old, output.getvalue().startswith("6 value(s)"), file.stat().st_mode & 0o777) == ("old", True, 0o600)
    file.write_text(new)
    stored = re.findall(r'"(gAAAA[\w=-]+)"', whole_database())
    assert len([decrypt(each) for each in stored]) == 6
    assert api.log(scheduler.run("echo $TOKEN", secrets=["TOKEN"], clusters="local")) == "old\n"
    assert api.get("audit/?action=encryption_key.rotate")["results"][0]["channel"] == "command"


def test_rotation_with_listed_keys_uses_the_first_and_names_what_none_can_read(api, settings):
    for name in ("LOST", "KEPT"):
        settings.JCS_ENCRYPTION_KEYS = [name]
        api.post("secrets/", {"name": name, "value": "old"}, status=201)
    settings.JCS_ENCRYPTION_KEYS = ["new", "KEPT"]

    with pytest.raises(CommandError, match="No key decrypts the secret LOST"):
        call_command("rotate_key", stdout=io.StringIO())

    settings.JCS_ENCRYPTION_KEYS = ["new"]
    assert decrypt(Secret.objects.get(name="KEPT").encrypted_value) == "old"


def test_a_log_is_masked_while_it_grows_and_in_the_store_even_if_the_secret_has_gone(scheduler, api, puppet, settings):
    api.post("secrets/", {"name": "TOKEN", "value": "hush-hush"}, status=201)
    job = api.start(puppet.command('echo "a $TOKEN"; printf hush-', then="echo hush"), secrets=["TOKEN"])
    scheduler.until(lambda: puppet.starts and api.job(job)["state"] == "running" and api.log(job))

    api.post("secrets/", {"name": "TOKEN", "value": "another"})
    api.call("DELETE", "secrets/TOKEN/", status=204)
    RetiredSecret.objects.update(retired_at=F("retired_at") - timedelta(hours=1))
    Attempt.objects.update(placed_at=F("placed_at") - timedelta(hours=1))
    tidy.tidy()
    assert (api.log(job), api.log(job, "offset=7")) == ("a *********\n", "****\n")
    puppet.let_go()
    scheduler.finish(job)
    tidy.tidy()

    assert (api.log(job), RetiredSecret.objects.count()) == ("a *********\n*********\n", 0)
    assert not any(b"hush" in file.read_bytes() for file in (settings.JCS_HOME / "store").rglob("*") if file.is_file())


def test_an_inline_key_is_encrypted_hidden_and_kept_when_the_answer_is_sent_back(api):
    definition = REMOTE | {"ssh": {"host": "127.0.0.1", "key": KEY, "jump": [{"host": "127.0.0.2", "key": KEY + "2"}]}}
    api.apply(definition)

    answer = api.get("clusters/far/")

    assert "hush" not in whole_database() + json.dumps(answer)
    assert [api.apply(each)[0]["outcome"] for each in (definition, answer | {"kind": "Cluster"})] == ["unchanged"] * 2
    ssh = cluster("far").connect().config.ssh
    assert (ssh["key"], ssh["jump"][0]["key"]) == (KEY, KEY + "2")
    assert api.apply(REMOTE | {"ssh": {"host": "127.0.0.1", "key": "other"}})[0]["outcome"] == "updated"
    assert Api.of("visitor").get("clusters/far/")["ssh"] is None


def test_a_placeholder_from_another_cluster_is_refused(api):
    api.apply(REMOTE | {"ssh": {"host": "127.0.0.1", "key": KEY}})
    copied = REMOTE | {"name": "copy", "ssh": api.get("clusters/far/")["ssh"]}

    check_refusals(api, "apply/", [(copied, "invalid", "ssh.key", "Give it again")])


def test_a_key_that_cannot_be_decrypted_says_so_and_can_be_given_again(api, settings):
    definition = REMOTE | {"ssh": {"host": "127.0.0.1", "key": KEY}}
    api.apply(definition)
    settings.JCS_ENCRYPTION_KEYS = ["another"]

    with pytest.raises(Unavailable, match="JCS_ENCRYPTION_KEY"):
        cluster("far").connect()

    api.apply(definition)
    assert cluster("far").connect().config.ssh["key"] == KEY


def test_a_body_and_a_query_that_name_different_projects_are_refused(api):
    api.apply({"kind": "Project", "name": "vision"})

    answer = api.post("secrets/?project=vision", {"name": "A", "value": "b", "project": "default"}, status=400)

    assert answer["errors"][0]["attr"] == "project"
