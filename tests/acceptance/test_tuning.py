"""The guide to tuning, on a real server that is killed in the middle of the search."""

import os
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest
import requests
from sklearn.datasets import load_digits

from tests.support.docs import blocks
from tests.support.system import System
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("count", [16, pytest.param(40, marks=pytest.mark.thorough)])
def test_a_search_over_two_clusters_outlasts_a_kill_and_its_best_model_is_served(tmp_path, count):
    add_clusters, _, compare, serve = (shlex.split(line)[1:] for line in blocks("tuning.md", "sh")[0].splitlines())
    shorter = (ROOT / "examples/digits/tune.yaml").read_text().replace("epochs: 300", "epochs: 12")
    shorter = shorter.replace("trials: 40", f"trials: {count}")
    noted = f"command: echo $JCS_JOB_NAME >>{tmp_path}/starts; python train.py"
    (tmp_path / "tune.yaml").write_text(shorter.replace("command: python train.py", noted))
    (tmp_path / "src").symlink_to(ROOT / "examples/digits/src")
    with System(tmp_path, PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}") as system:
        client = system.client
        system.jcs(*add_clusters, cwd=ROOT)
        task = client.submit(tmp_path / "tune.yaml")

        eventually(lambda: client.task(task)["counts"].get("succeeded", 0) > count // 4, timeout=200)
        system.kill_everything()
        system.start()

        ended = client.wait(task, timeout=400)
        jobs = {job["name"]: job for job in ended["jobs"]}
        trials, best = [jobs[f"tune.{n}"] for n in range(count)], ended["sweeps"][0]["best"]
        assert (ended["state"], len(jobs)) == ("succeeded", count + 3)
        assert Counter((tmp_path / "starts").read_text().split()) == {job["name"]: 1 for job in trials}
        assert {job["cluster"] for job in trials} == {"demo-a", "demo-b"}
        assert best["value"] == max(job["metrics"]["accuracy"] for job in trials if job["state"] == "succeeded") > 0.9
        assert client.job(jobs["publish"])["inputs"] == {"model": jobs[best["name"]]["output"]}
        table = system.jcs(*compare).stdout
        assert table.index(f"{best['name']} ") == min(table.index(f"{job['name']} ") for job in trials)

        system.jcs(*serve, cwd=ROOT)
        try:
            images, labels = load_digits(return_X_y=True)
            url = f"{client.service('digits')['url'].rstrip('/')}/predict"
            answers = [
                requests.post(url, json={"pixels": list(image / 16)}, headers=system.bearer, timeout=120).json()
                for image in images[:20]
            ]
            assert sum(answer["digit"] == label for answer, label in zip(answers, labels, strict=False)) >= 17
        finally:
            client.delete_service("digits")
            eventually(lambda: not client.tasks(state=["queued", "running"]))
