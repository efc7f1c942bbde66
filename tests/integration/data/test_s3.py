"""What is particular to stores in a bucket."""

import shutil
import socket

import pytest
from django.core import serializers

from jobs.models import Attempt
from storage.models import Store
from tests.integration.data.helpers import push_files, version
from tests.integration.web.helpers import check_refusals, project_with
from tests.lab.install import OLDEST_PYTHON_BIN
from tests.lab.s3 import DOMAIN, KEYS
from tests.support.files import read_tree, write_tree
from tests.support.system import free_port

pytestmark = pytest.mark.clusters
ECHO = 'cat "$SCH_DATA_IN/rows" "$SCH_DATA_IN/rows" >"$JCS_OUTPUT/twice"'


@pytest.fixture
def archive(api, s3):
    definition = {"kind": "Store", "name": "archive", **s3.definition(f"s3://{s3.new_bucket()}")}
    api.apply(definition)
    return definition


@pytest.fixture
def round_trip(scheduler, api, archive, tmp_path):
    """Returns whether the cluster moved the input, and the output, itself."""

    def run():
        api.apply(archive | {"default_for": "default"})
        push_files(api, "data", tmp_path, {"rows": "1,2\n"})
        job = scheduler.run(ECHO, inputs={"dataset": "data"})
        assert read_tree(api.pull(job["output"], tmp_path / "back")) == {"twice": (b"1,2\n1,2\n", False)}
        return version(api, "data")["copies"][0]["direct"], Attempt.objects.get().is_direct

    return run


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    """Makes one name, and no other, lead to loopback: for this process, and for the local cluster's python3."""

    def only(name):
        look_up = socket.getaddrinfo

        def getaddrinfo(host, *more, **options):
            if host not in (name, "127.0.0.1"):
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return look_up("127.0.0.1", *more, **options)

        monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
        files = {"hosts": f"127.0.0.1 {name}\n", "nsswitch.conf": "hosts: files\n"}
        mounts = "".join(f"mount --bind {tmp_path}/bin/{each} /etc/{each} && " for each in files)
        python = f"""#!/bin/sh\nexec unshare --mount sh -c '{mounts}exec {OLDEST_PYTHON_BIN}/python3 "$@"' sh "$@"\n"""
        write_tree(tmp_path / "bin", files | {"python3": python})
        (tmp_path / "bin/python3").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
        monkeypatch.setenv("no_proxy", "*")

    return only


def test_the_server_and_a_cluster_find_a_bucket_by_its_host_name(api, s3, archive, round_trip, resolve):
    bucket = archive["url"].removeprefix("s3://")
    resolve(f"{bucket}.{DOMAIN}")
    archive |= {"endpoint": f"http://{DOMAIN}:{s3.port}", "addressing": "Virtual"}

    assert round_trip() == (True, True)

    assert (api.get("stores/archive/")["addressing"], bool(s3.keys(bucket, "projects/"))) == ("virtual", True)
    assert api.apply(archive | {"default_for": "default"})[0]["outcome"] == "unchanged"


def test_a_server_without_host_names_for_buckets_is_refused_and_nothing_is_written(api, s3, archive, resolve):
    resolve(f"{archive['url'].removeprefix('s3://')}.ignored.localhost")
    virtual = archive | {"url": f"{archive['url']}/prefix", "addressing": "virtual"}
    buckets = s3.client.list_buckets()["Buckets"]

    cases = [virtual | {"endpoint": f"http://{host}.localhost:{s3.port}"} for host in ("ignored", "unknown")]
    check_refusals(api, "apply/", [(each, "store_unavailable", "url", "addressing: path") for each in cases])

    assert s3.client.list_buckets()["Buckets"] == buckets


def test_an_output_can_go_to_another_store_than_its_projects(scheduler, api, s3, archive, dataset):
    job = scheduler.run(ECHO, inputs=dataset, store="archive")

    assert (version(api, "data")["store"], version(api, job["output"])["store"]) == ("default", "archive")
    assert len(s3.keys(archive["url"].removeprefix("s3://"), "projects/")) == 2  # The file, and the layout.


def test_the_secret_key_is_encrypted_and_never_shown(api, archive):
    (member,) = project_with(api, "default", ada="member")
    shown = api.get("stores/archive/")

    assert KEYS["secret_key"] not in str(shown) + serializers.serialize("json", Store.objects.all())
    assert member.get("stores/archive/")["access_key"] is None
    assert api.call("PUT", "stores/archive/", shown) == shown
    Store.objects.get(name="archive").connect().check()


def test_a_store_that_cannot_be_used_is_refused_with_the_cause(api, archive):
    cases = [
        ({"secret_key": "wrong"}, "SignatureDoesNotMatch"),
        ({"access_key": "wrong"}, "InvalidAccessKeyId"),
        ({"url": "s3://misspelt"}, "NoSuchBucket"),
        ({"endpoint": f"http://127.0.0.1:{free_port()}"}, "Could not connect"),
    ]
    check_refusals(api, "apply/", [(archive | change, "store_unavailable", "url", words) for change, words in cases])


def test_a_cluster_with_the_oldest_python_moves_data_itself_and_without_tar(round_trip, tmp_path, monkeypatch):
    write_tree(tmp_path / "bin", {"tar": "#!/bin/sh\nexit 1\n"})
    (tmp_path / "bin/tar").chmod(0o755)
    (tmp_path / "bin/python3").symlink_to(OLDEST_PYTHON_BIN / "python3")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    assert round_trip() == (True, True)


@pytest.mark.parametrize("lacks", ["python", "a route"])
def test_a_worker_moves_the_data_for_a_cluster_that_cannot(round_trip, tmp_path, monkeypatch, lacks):
    isolated = f'exec unshare --net {shutil.which("python3")} "$@"'
    write_tree(tmp_path / "bin", {"python3": f"#!/bin/sh\n{'exit 127' if lacks == 'python' else isolated}\n"})
    (tmp_path / "bin/python3").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    assert round_trip() == (False, False)


@pytest.mark.parametrize("place", ["s3-by-worker"], indirect=True)
def test_the_way_to_a_bucket_can_change_though_its_logs_have_expired(scheduler, api, store):
    scheduler.run("echo hello")
    (log,) = (name for name in store.names() if "/logs/" in name)
    store.delete(log)

    assert api.call("PATCH", "stores/tested/", {"region": "moon-1"})["region"] == "moon-1"
