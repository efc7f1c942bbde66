"""Packages that stay where they are."""

import hashlib
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from boto3.s3.transfer import TransferConfig

from jobs.steps import tidy
from storage import garbage
from tests.integration.data.helpers import THREE_BLOBS, on_disk, version
from tests.integration.harness import cluster
from tests.integration.web.helpers import check_refusals, project_with, refusal
from tests.support.files import awkward_tree, read_tree

COPY_INPUT = 'cp -a "$SCH_DATA_IN/." "$JCS_OUTPUT"'


def register(api, source, status=201, **fields):
    return api.post("packages/there/register/", {"source": source, **fields}, status=status)


@pytest.fixture
def folder(scheduler, tmp_path):
    scheduler.add_cluster("hpc")
    return awkward_tree(tmp_path / "it's there")


def test_a_job_goes_to_a_registered_folder_and_reads_it_in_place(scheduler, api, folder):
    made = register(api, f"hpc:{folder}")

    job = scheduler.run('printf %s "$SCH_DATA_IN"', inputs={"dataset": "there"})

    assert (made["files"], made["clusters"], made["store"]) == (10, ["hpc"], None)
    assert made["size"] == sum(len(each[0]) for each in read_tree(folder).values() if isinstance(each, tuple))
    assert (job["cluster"], api.log(job), on_disk("copies", "hpc")) == ("hpc", str(folder), [])


def test_another_cluster_and_a_pull_get_it_from_there(scheduler, api, folder, tmp_path):
    (folder / "hard").hardlink_to(folder / "bin/run.sh")
    register(api, f"hpc:{folder}")

    job = scheduler.run(COPY_INPUT, inputs={"dataset": "there"}, clusters="local")

    assert read_tree(api.pull(job["output"], tmp_path / "back")) == read_tree(folder)
    assert read_tree(api.pull("there", tmp_path / "pulled")) == read_tree(folder)
    assert version(api, "there")["clusters"] == ["hpc", "local"]


def test_a_link_out_of_a_registered_folder_stops_its_copy(scheduler, api, folder, settings):
    settings.JCS_FAULT_RETRIES = 0
    (folder / "leak").symlink_to("../elsewhere")
    register(api, f"hpc:{folder}")

    job = scheduler.run("true", inputs={"dataset": "there"}, clusters="local")

    assert (job["reason"], "'leak'" in job["message"], on_disk()) == ("staging_failed", True, [])


def test_only_a_changed_folder_makes_a_new_version(api, folder):
    register(api, f"hpc:{folder}")
    assert register(api, f"hpc:{folder}/", status=200)["version"] == 1

    (folder / "more").touch()

    assert register(api, f"hpc:{folder}")["version"] == 2


def test_it_is_never_changed_evicted_or_deleted(scheduler, api, folder):
    def state():
        return read_tree(folder), {path: path.lstat().st_mode for path in folder.rglob("*")}

    before = state()
    api.call("PATCH", "clusters/hpc/", {"cache_size": "1B"})
    register(api, f"hpc:{folder}")
    assert scheduler.run("rm -r ./*", inputs={"code": "there"}, clusters="hpc")["state"] == "succeeded"

    assert refusal(api, "DELETE", "packages/there/versions/1/copies/hpc/", status=409)[0] == "registered"
    api.call("DELETE", "packages/there/", status=204)
    garbage.collect_garbage()
    tidy.tidy_cluster(cluster("hpc"))
    scheduler.tick()

    assert state() == before


def test_no_copy_keeps_the_data_and_its_jobs_there(scheduler, api, folder, puppet):
    register(api, f"hpc:{folder}", no_copy=True)
    scheduler.reach(api.start(puppet.command(), clusters="hpc", resources={"cpu": 8}), "running")
    job = api.start("true", inputs={"dataset": "there"}, strategy="least_load")
    scheduler.tick()

    assert api.job(job)["state"] == "queued"
    elsewhere = {"command": "true", "inputs": {"dataset": "there"}, "clusters": "local"}
    assert "may not leave hpc" in refusal(api, "POST", "tasks/", elsewhere)[2]
    assert refusal(api, "PUT", "packages/there/versions/1/copies/local/", status=409)[0] == "no_copy"
    assert refusal(api, "GET", "packages/there/versions/1/archive/", status=409)[0] == "no_copy"
    puppet.finish()
    assert scheduler.finish(job)["cluster"] == "hpc"


def test_a_registered_folder_that_has_gone_fails_its_job_by_name(scheduler, api, folder, settings):
    settings.JCS_FAULT_RETRIES = 0
    register(api, f"hpc:{folder}")
    folder.rename(folder.with_name("moved"))

    for name in ("hpc", "local"):
        job = scheduler.run("true", inputs={"dataset": "there"}, clusters=name)
        assert (job["state"], str(folder) in job["message"]) == ("failed", True), job


def test_a_bad_source_is_refused_with_its_cause(api, folder):
    cases = [
        (f"hcp:{folder}", "unknown_cluster", "Did you mean 'hpc'?"),
        ("hpc:relative", "invalid", "hpc:/data/images"),
        (str(folder), "invalid", "hpc:/data/images"),
        (f"hpc:{folder}/missing", "invalid", "no such folder"),
        (f"hpc:{folder}/-dash", "invalid", "It is a file"),
        (f"hpc:{cluster('hpc').workdir}", "invalid", "folders that JCS manages"),
        (f"hpc:{cluster('local').workdir}/copies", "invalid", "folders that JCS manages"),
        (f"hpc:{api.get('stores/default/')['url']}", "invalid", "folders that JCS manages"),
    ]
    check_refusals(
        api, "packages/there/register/", [({"source": source}, code, "source", words) for source, code, words in cases]
    )


@pytest.mark.clusters
class TestInABucket:
    @pytest.fixture(params=["direct", "by-worker"])
    def bucket(self, request, scheduler, api, s3):
        name = s3.new_bucket()
        api.apply({"kind": "Store", "name": "lake", "read_only": True, **s3.definition(f"s3://{name}/open")})
        api.call("PATCH", "clusters/local/", {"direct_transfers": request.param == "direct"})
        return name

    @pytest.mark.parametrize("bucket", ["direct", pytest.param("by-worker", marks=pytest.mark.thorough)], indirect=True)
    def test_every_page_of_objects_arrives(self, scheduler, api, s3, bucket, tmp_path):
        files = {f"class {number % 7}/{number}+é": str(number).encode() for number in range(1100)} | {"empty": b""}
        objects = {f"open/set/{name}": content for name, content in files.items()} | {"open/setting": b"not in it"}
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda key: s3.client.put_object(Bucket=bucket, Key=key, Body=objects[key]), objects))

        assert register(api, f"s3://{bucket}/open/set/")["files"] == len(files)
        job = scheduler.run(COPY_INPUT, inputs={"dataset": "there"})

        back = read_tree(api.pull(job["output"], tmp_path / "back"))
        assert {name: found[0] for name, found in back.items() if found} == files
        assert version(api, "there")["copies"][0]["direct"] == cluster().direct_transfers
        api.call("DELETE", "packages/there/", status=204)
        garbage.collect_garbage()
        assert sorted(s3.keys(bucket)) == sorted(objects)

    def test_an_object_whose_etag_is_no_md5_arrives_whole(self, scheduler, api, s3, bucket):
        parts = TransferConfig(multipart_threshold=5 << 20, multipart_chunksize=5 << 20)
        s3.client.upload_fileobj(io.BytesIO(THREE_BLOBS), bucket, "open/weights", Config=parts)
        assert s3.client.head_object(Bucket=bucket, Key="open/weights")["ETag"].endswith('-5"')
        register(api, f"s3://{bucket}/open")

        job = scheduler.run('sha256sum <"$SCH_DATA_IN/weights"', inputs={"dataset": "there"})

        assert api.log(job).split()[0] == hashlib.sha256(THREE_BLOBS).hexdigest()

    def test_an_object_that_changed_since_is_named(self, scheduler, api, s3, bucket, settings):
        settings.JCS_FAULT_RETRIES = 0
        s3.client.put_object(Bucket=bucket, Key="open/rows", Body=b"1,2")
        register(api, f"s3://{bucket}/open")
        s3.client.put_object(Bucket=bucket, Key="open/rows", Body=b"3,4")

        job = scheduler.run("true", inputs={"dataset": "there"})

        assert (job["reason"], "'rows'" in job["message"], on_disk()) == ("staging_failed", True, [])
        assert register(api, f"s3://{bucket}/open")["version"] == 2

    def test_members_register_only_what_a_store_names(self, api, s3, bucket):
        (member,) = project_with(api, "default", ada="member")
        for key in ("open/a", "closed/a"):
            s3.client.put_object(Bucket=bucket, Key=key, Body=b"x")

        register(member, f"s3://{bucket}/closed", status=403)
        register(member, f"s3://{bucket}/open")
        register(api, f"s3://{bucket}/closed")
        assert "no object" in refusal(api, "POST", "packages/x/register/", {"source": f"s3://{bucket}/open/b"})[2]
