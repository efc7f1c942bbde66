from functools import partial

import pytest
from django.db.models.functions import Now

from clusters.models import Cluster
from jobs.models import Attempt, Task
from jobs.steps import place
from tests.integration.harness import Api, cluster
from tests.integration.test_secrets import whole_database
from tests.integration.web.helpers import at_once, nothing_changes, project_with, push, refusal
from tests.support.files import write_tree
from tests.support.portal import candidate, item, moved, order

CREATE, RUN, CANCEL = (f"schedule/{verb}Task" for verb in ("create", "run", "cancel"))
NORTH, SOUTH = "1001", "south-1"


def job_of(api, held):
    return api.get(f"jobs/?task={held['taskID']}")["results"][0]


def test_a_task_is_held_until_its_data_has_come_and_then_runs_on_it(api, scheduler, tmp_path):
    write_tree(
        tmp_path, {"code/train.sh": 'cat "$SCH_DATA_IN/a" "$JCS_INPUT_MODEL"; echo "$SEED $*"', "data/a": "data "}
    )
    write_tree(tmp_path, {"weights.bin": "model "})
    push(api, "extra", b"extra")
    command = 'cp "$JCS_INPUT_DATASET_2/file" "$SCH_DATA_OUT"; sh train.sh'
    runtime = {"envs": [{"key": "SEED", "value": "007"}], "params": {"note": "it's $HOME"}}
    data = {
        "model": [item("m-1")],
        "image": [item(3)],
        "code": [item(2, {1001: tmp_path / "code"}, output="models/best")],
        "dataset": [item(1, {SOUTH: "/elsewhere"}), item("extra:1")],
    }

    held = api.pcm(CREATE, order(candidate(1001, command, **runtime), **data) | {"token": "hush-hush", "userId": 7})

    where = {"storageType": "nfs", "clusterIDs": [NORTH]}
    lacking = [("dataset", 1), ("dataset", "extra:1"), ("image", 3), ("model", "m-1")]
    assert held["scheduleDatas"] == [{"dataType": kind, "packageID": key, **where} for kind, key in lacking]
    scheduler.tick()
    assert (held["taskName"], job_of(api, held)["state"]) == ("digits", "held")

    first = moved(held["taskID"], dataset={"1": {NORTH: tmp_path / "data"}}, model={"m-1": {SOUTH: "/elsewhere"}})
    message = api.pcm(RUN, first, status=400)
    assert "still lacks the image 'data 3' (packageID '3'), the model 'data m-1' (packageID 'm-1')." in message
    rest = moved(str(held["taskID"]), model={"m-1": {1001: tmp_path / "weights.bin"}}, image={3: {1001: "python:3"}})
    answer = api.http.post(f"/pcm/v1/{RUN}", rest | {"token": "hush-hush"}, "application/json").json()
    assert answer["message"] == "north does not pull images, so the command runs there without python:3."

    job = scheduler.finish(job_of(api, held))
    assert (job["state"], job["cluster"], job["output"]) == ("succeeded", "north", "models-best:1")
    assert api.log(job) == "data model 007 --note=it's $HOME\n"
    assert api.pcm(RUN, rest) == {"taskID": held["taskID"], "state": "succeeded"}
    assert "hush" not in whole_database()


def test_each_candidate_keeps_its_own_command_and_resources(api, scheduler, puppet):
    gpu = [
        {"type": "GPU", "name": "a100", "number": 2},
        {"type": "memory", "number": 0.5},
        {"type": "STORAGE", "number": 9},
    ]
    npu = [{"type": "NPU", "name": "NPU", "number": "1"}, {"type": "CPU", "name": "ARM", "number": 3}]
    both = order(
        candidate(NORTH, 'echo "gpu $CUDA_VISIBLE_DEVICES $ONLY"', gpu, envs={"ONLY": "north"}),
        candidate(SOUTH, 'echo "npu $ASCEND_RT_VISIBLE_DEVICES ${ONLY-}${{ params.n }}"', npu, params={"n": 1.10}),
    )

    def run():
        api.pcm(RUN, {"taskID": (held := api.pcm(CREATE, both))["taskID"]})
        job = scheduler.finish(job_of(api, held))
        return api.log(job), *Attempt.objects.values_list("cpu", "memory").get(job=job["id"])

    assert run() == ("gpu 0,1 north\n", 1000, 1 << 29)
    scheduler.reach(api.start(puppet.command(), clusters="north"), "running")
    assert run() == ("npu 0 1.1\n", 3000, 0)


def test_the_choice_follows_the_strategy_among_the_listed_clusters_only(api, scheduler, puppet):
    def chosen(strategy, **data):
        return api.pcm(CREATE, order(candidate(NORTH), candidate(SOUTH), strategy=strategy, **data))["clusterID"]

    mostly_south = {"dataset": [item(1, {SOUTH: "/a"}), item(2, {SOUTH: "/b"})], "code": [item(3, {NORTH: "/c"})]}
    assert chosen("leastLoadFirst", **mostly_south) == SOUTH
    scheduler.reach(api.start(puppet.command(), clusters="south", resources={"cpu": 8}), "running")
    assert [chosen(strategy, **mostly_south) for strategy in ("leastLoadFirst", "DATALOCALITY")] == [NORTH, SOUTH]

    for name, size, where in (("big", 9000, "south"), ("a", 1, "north"), ("b", 2, "north")):
        push(api, name, b"x" * size)
        api.call("PUT", f"packages/{name}/versions/1/copies/{where}/")
    scheduler.tick()
    ours = [item(f"{name}:1") for name in ("big", "a", "b")]
    assert [chosen("dataLocality", dataset=each) for each in (ours, [*ours, item(4)])] == [SOUTH, NORTH]
    Cluster.objects.filter(name="south").update(status="draining")
    assert chosen("dataLocality", **mostly_south) == NORTH


def test_an_image_is_used_where_it_can_be(api, scheduler):
    scheduler.add_cluster("pulls", external_id="p", options={"container_runtime": "podman"})

    for where, reference in (("p", "example.invalid/torch:2"), (NORTH, "/images/torch.sif")):
        held = api.pcm(CREATE, order(candidate(where), image=[item(1)]))
        api.pcm(RUN, moved(held["taskID"], image={1: {where: reference}}))
        place.place()
        assert job_of(api, held)["attempts"][0]["image"] == reference


def test_a_path_that_is_not_there_fails_the_job_by_name(api, scheduler):
    held = api.pcm(CREATE, order(candidate(NORTH), dataset=[item(1, {NORTH: "/no/such/data"})]))
    api.pcm(RUN, {"taskID": held["taskID"]})

    assert "dataset at /no/such/data" in scheduler.reach(job_of(api, held), "failed")["message"]


def test_a_task_whose_data_never_came_cannot_start_by_any_route(api, scheduler):
    failed, expired, cancelled = held = [api.pcm(CREATE, order(candidate(NORTH), dataset=[item(1)])) for _ in range(3)]
    assert refusal(api, "POST", f"tasks/{failed['taskID']}/release/", status=409)[0] == "awaits_portal"
    assert [round((t.hold_until - t.created_at).total_seconds() / 60) for t in Task.objects.all()] == [24 * 60] * 3

    result = {"packageID": 1, "status": False, "msg": "The disk is full."}
    failure = {"taskID": failed["taskID"], "scheduledDatas": [{"dataType": "dataset", "results": [result]}]}
    answer = api.pcm(RUN, failure)
    api.pcm(CANCEL, {"taskID": cancelled["taskID"], "msg": "not needed"})
    Task.objects.filter(pk=expired["taskID"]).update(hold_until=Now())
    scheduler.tick()

    assert (answer["state"], api.pcm(RUN, failure)) == ("failed", answer)
    assert job_of(api, expired)["cluster"] == "north"
    assert [[job_of(api, each)[key] for key in ("state", "reason", "message")] for each in held] == [
        ["failed", "staging_failed", "The disk is full."],
        ["failed", "hold_expired", "Its portal did not call runTask in time."],
        ["cancelled", "cancelled", "Cancelled by admin: not needed"],
    ]
    for each in held:
        assert "no longer held" in api.pcm(RUN, moved(each["taskID"], dataset={1: {NORTH: "/a"}}), status=409)
        assert refusal(api, "POST", f"tasks/{each['taskID']}/retry/", status=409)[0] == "awaits_portal"


def test_twenty_calls_at_once_with_one_name_give_twenty_names(api):
    calls = [partial(Api.of("admin").pcm, CREATE, order(candidate(NORTH))) for _ in range(20)]

    names = {each["taskName"] for each in at_once(calls)}

    assert (len(names), "digits" in names) == (20, True)
    assert names == {task["name"] for task in api.get("tasks/")["results"]}


def test_runs_at_once_start_the_task_once(api):
    body = moved(api.pcm(CREATE, order(candidate(NORTH), code=[item(1)]))["taskID"], code={1: {NORTH: "/a"}})

    assert {each["state"] for each in at_once([partial(Api.of("admin").pcm, RUN, body) for _ in range(6)])} == {
        "queued"
    }
    assert api.states(job_of(api, body)) == ["held", "queued"]


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ("训练 任务/1:a", "训练 任务-1-a"),
        ("2025", "task-2025"),
        (" ../-x\n", "x"),
        ("...", "task"),
        ("n" * 300, "n" * 128),
    ],
)
def test_a_name_that_jcs_cannot_take_is_rewritten(api, given, taken):
    assert api.pcm(CREATE, order(candidate(NORTH), name=given))["taskName"] == taken


def test_other_spellings_of_a_body_mean_the_same(api):
    (ada,) = project_with(api, "vision", ada="member")
    body = order(candidate(cluster().pk, envs=None, params=[]))
    body["dataDistribute"] = body.pop("dataDistributes") | {
        "code": [{"packageId": "7", "clusters": None}],
        "model": None,
    }

    held = ada.pcm(CREATE, body)

    assert [(each["packageID"], each["clusterIDs"]) for each in held["scheduleDatas"]] == [("7", [str(cluster().pk)])]
    assert [ada.get(f"tasks/{held['taskID']}/")[key] for key in ("project", "user")] == ["vision", "ada"]


def test_a_bad_body_is_refused_in_the_portals_own_words(api):
    first, good = "jobResources.clusters.0", candidate(NORTH)
    cases = [
        ({}, "jobResources: This field is required."),
        ({"jobResources": {"clusters": [good]}}, "jobResources.scheduleStrategy: This field is required."),
        (order(good, strategy="random"), "Valid: leastLoadFirst, dataLocality."),
        (order(), "jobResources.clusters: This cannot be empty."),
        (order(good | {"clusterID": None}), f"{first}.clusterID: This field is required."),
        (order(good | {"resources": []}), f"{first}.resources: This cannot be empty."),
        (order(candidate("10011")), f"{first}.clusterID: Unknown clusterID '10011'. Did you mean '1001'?"),
        (order(good, candidate(1001)), "listed twice"),
        (order(candidate(NORTH, resources=[{"type": "TPU", "number": 1}])), "Unknown value 'TPU'"),
        (order(candidate(NORTH, resources=[{"type": "GPU", "number": 1.5}])), "neither whole devices"),
        (order(candidate(NORTH, resources=[{"type": "CPU", "number": 1}] * 2)), "CPU is asked for twice"),
        (
            order(candidate(NORTH, resources=[{"type": "GPU", "number": 5}])),
            f"{first}.resources: No cluster could ever",
        ),
        (order(good | {"runtime": {"comand": "x"}}), "Did you mean 'command'?"),
        (order(candidate(NORTH, "run ${{ params.n }}")), f"{first}.runtime.command: "),
        (order(candidate(NORTH, envs={"A B": 1})), f"{first}.runtime.envs.A B: 'A B' is not a variable name"),
        (order(good, code=[item("nothing:1")]), "dataDistributes: Unknown package 'nothing'."),
        (order(good, code=[item(1, {NORTH: "here"})]), "code.0.clusters.0.jsonData: 'here' is not an absolute path"),
        (order(good, image=[item(1, {NORTH: "--privileged"})]), "does not start with '-'"),
        (order(good, code=[{"packageID": 1, "clusters": [{"clusterID": 1, "jsonData": "{"}]}]), "holds JSON"),
    ]
    with nothing_changes():
        for body, words in cases:
            assert words in api.pcm(CREATE, body, status=400)


def test_every_answer_has_the_envelope(api):
    ordinary, held = api.submit(command="true", hold=True), api.pcm(CREATE, order(candidate(NORTH)))

    assert "unknown" in Api("wrong").pcm(CREATE, {}, status=401)
    assert "schedule/createTask" in api.pcm("schedule/create", {}, status=404)
    assert api.pcm(CANCEL, {"taskID": "x"}, status=404) == "There is no task x."
    assert "not made by" in api.pcm(RUN, {"taskID": ordinary["id"]}, status=409)
    assert "has no code '9'" in api.pcm(RUN, moved(held["taskID"], code={9: {}}), status=400)
    assert "4 MiB" in api.pcm(CREATE, {"name": "x" * (5 << 20)}, status=413)
    assert api.http.get(f"/pcm/v1/{CREATE}").json() == {
        "code": 405,
        "message": 'Method "GET" not allowed.',
        "data": None,
    }


def test_a_burst_of_held_tasks_is_spread_by_what_each_cluster_has_been_promised(api):
    four = [{"type": "CPU", "number": 4}]
    body = order(candidate(NORTH, resources=four), candidate(SOUTH, resources=four))

    held = at_once([partial(Api.of("admin").pcm, CREATE, body) for _ in range(8)])

    assert sorted(each["clusterID"] for each in held) == [NORTH] * 4 + [SOUTH] * 4


def test_two_items_with_one_id_are_not_taken_for_the_same(api):
    body = order(candidate(NORTH), dataset=[item(0, {NORTH: "/a"}), item(0, {NORTH: "/b"})])

    assert "dataDistributes.dataset.1.packageID: An earlier dataset" in api.pcm(CREATE, body, status=400)
