"""What a job sees of its inputs."""

from contextlib import ExitStack

from jobs.steps import place
from tests.integration.data.helpers import is_anyone_waiting_for_a_lock, meanwhile
from tests.support.files import write_tree
from tests.support.waiting import eventually


def test_a_job_that_changes_its_code_changes_no_other_jobs(scheduler, api, dataset):
    logs = [api.log(scheduler.run("cat rows; echo changed >rows", inputs={"code": "data"})) for _ in range(2)]

    assert logs == ["1,2\n"] * 2


def test_a_bare_name_means_the_newest_version_at_submit_time(scheduler, api, dataset, tmp_path):
    job = api.start('cat "$SCH_DATA_IN/rows"', inputs=dataset)

    api.push("data", write_tree(tmp_path / "newer", {"rows": "3,4\n"}))

    assert api.log(scheduler.finish(job)) == "1,2\n"


def test_a_workdir_cannot_change_under_a_placement_in_progress(scheduler, api, dataset, tmp_path, monkeypatch):
    api.start("true", inputs=dataset)
    plan, answers = place.plan, []

    def move():
        answers.append(api.call("PATCH", "clusters/local/", {"workdir": str(tmp_path / "new")}, status=409))

    def plan_while_the_cluster_is_edited(*arguments):
        rival = rivals.enter_context(meanwhile(move))
        eventually(lambda: rival.done() or is_anyone_waiting_for_a_lock())
        return plan(*arguments)

    monkeypatch.setattr(place, "plan", plan_while_the_cluster_is_edited)
    with ExitStack() as rivals:
        place.place()

    assert answers[0]["errors"][0]["code"] == "in_use"


def test_paths_are_inputs_that_are_already_on_the_cluster(scheduler, api, tmp_path):
    there = write_tree(tmp_path / "there", {"code/run.sh": 'cat "$SCH_DATA_IN/rows"; touch made', "data/rows": "5\n"})
    own = {"command": "sh run.sh", "paths": {"code": str(there / "code"), "dataset": str(there / "data")}}

    job = scheduler.finish(api.submit(clusters="local", per_cluster={"local": own})["jobs"][0])

    assert (job["state"], api.log(job)) == ("succeeded", "5\n")
    assert not (there / "code/made").exists()


def test_a_path_that_is_not_there_is_named_and_the_command_does_not_run(scheduler, api, puppet):
    job = scheduler.run(puppet.command(), per_cluster={"local": {"paths": {"dataset": "/no/such/data"}}})

    assert (job["state"], puppet.starts) == ("failed", 0)
    assert "dataset at /no/such/data" in job["message"]
