"""`jcs compare` and `jcs metrics`, and what the other commands say of searches and of reuse."""

import csv
import json
import re

import pytest

from jcs_client import BadInput
from tests.support.docs import blocks

# It fails for n=0. Otherwise the loss ends at n / 3, and `=gain` at -n.
TRAIN = """test "$N" != 0 || exit 3
echo "trial $N"; echo "$N" >"$JCS_OUTPUT/n"
awk 'BEGIN { printf "{\\"step\\": 0, \\"loss\\": 99}\\n{\\"step\\": 1, \\"loss\\": %.17g, \\"=gain\\": %d}\\n",
  ENVIRON["N"] / 3, -ENVIRON["N"] }' >>"$JCS_METRICS"
"""
FIELDS = {"command": TRAIN, "env": {"N": "${{ params.n }}"}, "append_params": False}


def table(done):
    return [re.split(r"\s{2,}", line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def _trained(system):
    swept = system.client.submit({"name": "train", **FIELDS, "params": {"tag": "@a"}, "sweep": {"n": [10, 0, 2]}})
    single = system.client.submit({"name": "baseline", **FIELDS, "params": {"tag": "b", "n": 9}})
    return [system.client.wait(each) for each in (swept, single)]


@pytest.mark.usefixtures("_trained")
def test_tasks_are_compared_in_a_table_as_csv_and_as_json(system):
    shown = table(system.jcs("compare", "train@latest", "baseline@latest", "--sort", "loss"))
    chosen = table(system.jcs("compare", "train@latest/main", "--sort", "n", "-r", "-c", "lo*", "--limit", "2"))
    sheet = list(csv.DictReader(system.jcs("compare", "train@latest", "--csv").stdout.splitlines()))
    listed = json.loads(system.jcs("compare", "train@latest", "--json").stdout)["results"]

    assert shown[0] == ["JOB", "STATE", "TAG", "N", "LOSS", "=GAIN", "DURATION", "NOTE"]
    assert [row[2:5] for row in shown[1:]] == [
        ["@a", "2", "0.666667"],
        ["b", "9", "3"],
        ["@a", "10", "3.33333"],
        ["@a", "0", "-"],
    ]
    assert [row[::2] for row in chosen] == [["JOB", "LOSS"], ["main.0", "3.33333"], ["main.2", "0.666667"]]
    assert (sheet[0]["tag"], float(sheet[0]["loss"]), float(sheet[0]["'=gain"])) == ("'@a", 10 / 3, -10)
    assert (sheet[1]["loss"], sheet[1]["reason"]) == ("", "exit_code")
    assert listed == system.client.compare("train@latest", "train@latest/main.1")
    assert "Did you mean 'loss'?" in system.jcs("compare", "train@latest", "--sort", "los", code=2).stderr


@pytest.mark.usefixtures("_trained")
def test_a_jobs_series_and_last_values_are_shown(system):
    assert table(system.jcs("metrics", "baseline@latest")) == [
        ["STEP", "=GAIN", "LOSS"],
        ["0", "-", "99"],
        ["1", "-9", "3"],
    ]
    sheet = list(csv.reader(system.jcs("metrics", "train@latest/main.0", "-n", "loss", "--csv").stdout.splitlines()))
    assert (sheet[0], [float(each) for each in sheet[2]]) == (["step", "loss"], [1, 10 / 3])
    assert re.search(r"metrics: +=gain=-9\n +loss=3\n", system.jcs("show", "baseline@latest").stdout)
    with pytest.raises(BadInput, match="Did you mean 'loss'"):
        system.client.metrics("baseline@latest", "lsos")


@pytest.mark.usefixtures("_trained")
def test_the_manuals_python_example_works(system, monkeypatch, capsys):
    monkeypatch.setattr("jcs_client.Client", lambda: system.client)

    exec(blocks("compare.md", "python")[0], {})

    assert f"1 {2 / 3}" in capsys.readouterr().out


def test_a_search_is_followed_to_its_last_trial_and_listed_best_first(system):
    search = {"space": {"n": {"int": [1, 9]}}, "trials": 3, "maximize": "loss", "seed": 1}
    task = system.client.submit({"name": "sought", **FIELDS, "search": search, "max_running": 1})

    followed = system.jcs("logs", task["id"], "-f").stdout
    waited = system.jcs("wait", task["id"]).stderr
    rows = system.client.compare(task)

    tried = sorted(re.findall(r"trial (\d)", followed), reverse=True)
    assert len(tried) == 3
    assert [row["params"]["n"] for row in rows] == tried
    assert [row["params"]["n"] for row in system.client.compare(task, reverse=True)] == tried[::-1]
    assert [row["best"] for row in rows] == [True, False, False]
    best = f"{rows[0]['name']}, loss {int(tried[0]) / 3:g}, with n={tried[0]}, output {rows[0]['output']}"
    assert "3 of 3 trials ended" in waited
    assert best in waited
    assert best in system.jcs("show", task["id"]).stdout


def test_a_reused_job_names_the_job_that_did_the_work_and_has_its_whole_log(system):
    fields = {"command": 'seq 200000; echo 1 >"$JCS_OUTPUT/a"', "cache": True}
    first, second = (system.client.wait(system.client.submit(fields)) for _ in range(2))

    logged = system.jcs("logs", second["id"], "-f")

    origin = f"the result of job {first['jobs'][0]['id']}"
    assert logged.stdout.splitlines() == [str(number) for number in range(1, 200_001)]
    assert origin in logged.stderr
    assert re.search(f"reused: +{origin}", system.jcs("show", second["id"]).stdout)
