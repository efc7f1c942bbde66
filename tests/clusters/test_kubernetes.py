"""What only Kubernetes does to jobs, with a volume and without."""

import hashlib
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from clusters.drivers.base import Cause, LogChunk
from clusters.drivers.kubernetes import channel
from clusters.errors import OutcomeUnknown, Rejected, ScriptFailed, Unavailable
from clusters.resources import Accelerators, Resources
from tests.contract.sites.hosts import opened
from tests.contract.sites.kubernetes import KubernetesSite, driver_of
from tests.contract.test_several_nodes import by_rank
from tests.lab.kubernetes import GPU_PRODUCT, GPUS, NODE
from tests.support.waiting import eventually

pytestmark = pytest.mark.clusters

SAVES = "trap 'echo saved; exit 0' TERM"


@pytest.fixture
def stored(kubernetes_site):
    return kubernetes_site


@pytest.fixture
def bare(kubernetes, kubernetes_options):
    """Without a volume."""
    with opened(KubernetesSite(kubernetes, kubernetes_options | {"volume": None, "start_timeout": "1s"})) as site:
        yield site


def test_without_a_volume_a_job_has_its_secrets_its_text_and_its_log(bare):
    command = ["sh", "-c", r'printf "%s %s %s\000\377\nend" "$TOKEN" "$NOTE" "$0"; exit 7', "$(JCS_POD_IP)"]
    ref = bare.start(command, secrets={"TOKEN": "hush"}, env={"NOTE": "$(JCS_POD_IP)$$"})

    seen = bare.finish(ref)

    log = b"hush $(JCS_POD_IP)$$ $(JCS_POD_IP)\0\xff\nend"
    assert (seen.cause, seen.exit_code, seen.nodes) == (Cause.EXITED, 7, "localhost")
    assert bare.driver.read_logs(ref, 0, 100) == LogChunk(log, len(log))
    assert bare.driver.read_logs(ref, 1, 3) == LogChunk(b"ush", len(log))
    assert bare.driver.read_logs(ref, 100, 3) == LogChunk(b"", len(log))
    assert "hush" not in json.dumps(bare.objects("jobs,pods"))


def test_without_a_volume_a_cancel_and_a_time_limit_keep_the_log(bare, new_puppet):
    puppet = new_puppet()
    cancelled = bare.start(puppet.command(first=SAVES), grace=600)
    limited = bare.start(new_puppet().command(first=SAVES), time_limit=35, grace=30)
    puppet.await_start()

    bare.driver.cancel([cancelled])

    assert [bare.finish(ref).cause for ref in (cancelled, limited)] == [Cause.CANCELLED, Cause.TIME_LIMIT]
    assert ["saved" in bare.log(ref) for ref in (cancelled, limited)] == [True, True]


def test_without_a_volume_ranks_talk_and_a_failing_one_stops_the_rest(bare, puppet):
    serve = puppet.command(first=f'{SAVES}; nc -l -p "$MASTER_PORT" -e echo pong')
    ask = f'until nc "$MASTER_ADDR" "$MASTER_PORT" 2>/dev/null; do sleep 0.1; done; until [ -e {puppet.folder}/starts ]'
    ref = bare.start(by_rank(serve, f"{ask}; do sleep 0.1; done; exit 9"), nodes=2, grace=600)

    seen = bare.finish(ref)

    assert (seen.cause, seen.exit_code, seen.message) == (Cause.EXITED, 9, "That was rank 1.")
    assert ("saved" in bare.log(ref), bare.log(ref, 1), puppet.is_running) == (True, "pong\n", False)


@pytest.mark.parametrize("volume", ["work", None])
def test_no_rank_starts_while_one_has_no_room(kubernetes, kubernetes_options, puppet, volume):
    options = kubernetes_options | {"volume": volume}
    site = KubernetesSite(kubernetes, options)
    ref = site.start(puppet.command(), nodes=2, resources=Resources(100, 0, {"gpu": Accelerators(GPUS)}))
    eventually(lambda: any(pod["status"]["phase"] == "Running" for pod in site.objects("pods", f"jcs/key={ref.key}")))
    site.waits_because(ref, "Insufficient nvidia.com/gpu")
    assert site.driver.probe(may_create=False)[0].used["gpu"] == GPUS

    site.driver = driver_of(options | {"gather_timeout": "1s"})

    seen = site.finish(ref)
    assert (seen.cause, puppet.starts) == (Cause.START_FAILED, 0)
    assert "Not all of its pods started within 1s" in seen.message
    assert site.objects("pods", f"jcs/key={ref.key}") == []


def test_an_image_that_cannot_be_pulled_fails_the_job_and_leaves_no_pod(bare):
    ref = bare.start("true", image="localhost/missing:1")

    seen = bare.finish(ref)

    assert seen.cause == Cause.IMAGE_UNAVAILABLE
    assert "localhost/missing:1" in seen.message
    assert bare.objects("jobs,pods", f"jcs/key={ref.key}") == []
    assert bare.see(ref).cause == Cause.IMAGE_UNAVAILABLE


def test_a_job_that_outgrows_its_memory_is_out_of_memory(bare):
    ref = bare.start("sleep 1; exec tail /dev/zero", resources=Resources(100, 32 << 20))

    seen = bare.finish(ref)
    assert seen.cause == Cause.OUT_OF_MEMORY
    assert seen.usage.peak_with_cache == pytest.approx(bare.launches[-1].resources.memory, rel=0.05)


def test_gpus_are_found_and_asked_for_by_type(bare):
    def wanting(*types):
        return Resources(100, 0, {"gpu": Accelerators(1, types)})

    show = "echo ${NVIDIA_VISIBLE_DEVICES-unset} $(stat -f -c %T /dev/shm)"
    refs = [bare.start(show, resources=wanting("H100", GPU_PRODUCT)), bare.start(show)]
    elsewhere = bare.start(show, resources=wanting("H100"))

    assert [device.site_type for device in bare.nodes[0].devices] == [GPU_PRODUCT] * GPUS
    assert [bare.finish(ref).exit_code for ref in refs] == [0, 0]
    assert [bare.log(ref) for ref in refs] == ["unset tmpfs\n", "void tmpfs\n"]
    bare.waits_because(elsewhere, "didn't match Pod's node affinity")


def test_a_mig_slice_of_the_mixed_strategy_is_found_and_asked_for(kubernetes, bare, puppet):
    def publish(count):
        patch = {"status": {part: {"nvidia.com/mig-1g.5gb": count} for part in ("capacity", "allocatable")}}
        kubernetes.kubectl("patch", "node", NODE, "--subresource=status", "-p", json.dumps(patch))

    def slices():
        (node,) = bare.driver.probe(may_create=False)
        return [each for each in node.devices if Accelerators(1, ("A100-1g.5gb",)).accepts(each.type)]

    kubernetes.kubectl("label", "node", NODE, f"nvidia.com/mig-1g.5gb.product={GPU_PRODUCT}-MIG-1g.5gb")
    publish("2")
    try:
        first, _ = eventually(slices)
        ref = bare.start(puppet.command(), resources=Resources(100, 0, {"gpu": Accelerators(2, (first.site_type,))}))
        puppet.await_start()
        (pod,) = bare.objects("pods", f"jcs/key={ref.key}")
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/mig-1g.5gb": "2"}
        assert bare.driver.probe(may_create=False)[0].used["gpu"] == 2
    finally:
        publish(None)
        eventually(lambda: not slices())


def test_dra_devices_are_warned_of_and_can_be_asked_for_by_their_class(kubernetes, bare):
    devices = {"driver": "gpu.example.com", "nodeName": NODE, "devices": [{"name": "first"}, {"name": "second"}]}
    specs = {
        "DeviceClass": {"extendedResourceName": "example.com/gpu"},
        "ResourceSlice": devices | {"pool": {"name": NODE, "generation": 1, "resourceSliceCount": 1}},
    }
    for kind, spec in specs.items():
        body = {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": "gpus"}, "spec": spec}
        bare.apply(json.dumps(body))
    try:
        options = bare.options | {"resource_names": {"gpu": "example.com/gpu"}}
        nodes = [node.to_json() for node in driver_of(options).probe(may_create=False)]
        bare.driver = driver_of(options, inventory=nodes)
        assert [warning.code for warning in bare.driver.review()] == ["dynamic_resources"]

        ref = bare.start("true", resources=Resources(100, 0, {"gpu": Accelerators(2)}))

        eventually(lambda: bare.see(ref).nodes == NODE, explain=lambda: bare.see(ref))
        given = "jsonpath={.items[*].status.allocation.devices.results[*].device}"
        assert sorted(bare.kubectl("get", "resourceclaims", "-o", given).split()) == ["first", "second"]
    finally:
        kubernetes.kubectl("delete", "deviceclass/gpus", "resourceslice/gpus")


@pytest.mark.parametrize(("name", "result"), [("stored", (Cause.EXITED, 3)), ("bare", (Cause.LOST, None))])
def test_a_job_that_is_deleted_before_it_is_seen_is_never_made_again(request, puppet, name, result):
    site = request.getfixturevalue(name)
    puppet.let_go()
    launch = site.launch(puppet.command(then="exit 3"))
    ref = site.submit(launch)
    site.kubectl("wait", "--for=jsonpath={.status.failed}=1", f"job/{ref.key}")
    site.kubectl("delete", "jobs,pods", "-l", f"jcs/key={ref.key}")

    seen = site.finish(site.submit(launch))

    assert (seen.cause, seen.exit_code, puppet.starts) == (*result, 1)
    assert site.objects("jobs", f"jcs/key={ref.key}") == []


def test_a_job_made_again_by_a_stalled_submit_runs_nothing(bare, puppet, monkeypatch):
    puppet.let_go()
    launch = bare.launch(puppet.command())
    bare.finish(bare.submit(launch))
    bare.kubectl("delete", "jobs,pods", "-l", f"jcs/key={launch.key}")

    bare.driver._start(launch)  # It looked for the claim before the first submit.

    bare.kubectl("wait", "--for=jsonpath={.status.failed}=1", f"job/{launch.key}")
    assert puppet.starts == 1


def test_a_cleaned_up_key_keeps_an_empty_claim_until_it_expires(bare):
    ref = bare.start("true", secrets={"TOKEN": "hush"}, resources=Resources(cpu=1_000_000))
    bare.driver.cleanup([ref])
    bare.driver.list_owned()
    (tombstone,) = bare.objects("secrets", f"jcs/key={ref.key}")
    assert list(tombstone["data"]) == ["wrapper.sh"]

    bare.kubectl("label", "--overwrite", "secret", ref.key, "jcs/expires=1")
    bare.driver.list_owned()

    assert bare.objects("secrets", f"jcs/key={ref.key}") == []


def test_what_kubernetes_refuses_is_rejected_for_good(bare):
    launch = bare.launch("true", resources=Resources(100, 0, {"gpu": Accelerators(1)}))
    bare.driver = driver_of(bare.options | {"resource_names": {"gpu": "not/a/name"}})

    answer = bare.driver.submit([launch])[launch.key]

    assert isinstance(answer, Rejected)
    assert "not/a/name" in str(answer)
    assert bare.see(launch.ref).cause == Cause.REJECTED


def test_20_megabytes_pass_through_the_shell_both_ways_at_once(stored):
    data = random.Random(0).randbytes(20 << 20)

    echoed = stored.driver.shell.feed("cat", [data], 60)

    assert hashlib.sha256(echoed).digest() == hashlib.sha256(data).digest()


def test_a_script_that_is_silent_through_pings_is_heard_out(stored, monkeypatch):
    monkeypatch.setattr(channel, "_PING_AFTER", 0.05)

    assert stored.shell("sleep 0.5; echo done") == "done\n"


def test_a_script_that_hangs_is_given_up(stored):
    with pytest.raises(OutcomeUnknown, match="No answer within 2 s"):
        stored.driver.shell.feed("sleep 60", [bytes(1 << 20)] * 200, 2)


def test_a_script_that_stops_reading_says_why(stored):
    with pytest.raises(ScriptFailed, match="disk full"):
        stored.driver.shell.feed("echo disk full >&2; exit 1", [bytes(1 << 20)] * 20, 30)


def test_a_failed_script_ends_an_upload_that_the_node_no_longer_takes(stored):
    """The pod's input stays open and unread here, as containerd sometimes leaves it when a script ends."""
    program = "echo; sleep 20"
    with ThreadPoolExecutor(1) as writer, stored.driver.shell.open(program, 30) as stream:
        upload = writer.submit(lambda: [stream.write(bytes(1 << 20)) for _ in range(500)])
        assert stream.read() == b"\n"

        stream.errors()

        assert isinstance(upload.exception(10), BrokenPipeError)


def test_the_helper_comes_back_when_deleted_and_leaves_when_idle(kubernetes, new_kubernetes_cluster):
    site = KubernetesSite(kubernetes, new_kubernetes_cluster(helper_idle="5s")["options"])
    first = site.shell("hostname")
    site.kubectl("delete", "pod", first.strip(), "--wait=false", "--ignore-not-found")

    # The script outlasts the idle time, and must keep its pod alive.
    assert site.shell("sleep 6; hostname") != first

    eventually(lambda: site.objects("jobs,pods", "jcs/helper") == [])


def test_a_changed_helper_image_takes_effect_and_a_bad_one_is_named(stored):
    with pytest.raises(Unavailable, match=r"localhost/missing:1.*helper_image"):
        driver_of(stored.options | {"helper_image": "localhost/missing:1"}).probe(may_create=False)

    assert stored.shell("echo still") == "still\n"
