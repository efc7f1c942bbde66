import re
import shutil
from pathlib import Path

import pytest

import clusters
from tests.faults import mishaps
from tests.faults.installation import CAPACITY
from tests.faults.journal import Entry, most_at_once
from tests.faults.run import run
from tests.faults.verdict import broken_copies, broken_resumes


@pytest.mark.clusters
@pytest.mark.timeout(900)
def test_no_promise_is_broken_by_any_fault(tmp_path):
    report = run(tmp_path, seed=1, jobs=150)

    assert report.problems == [], (tmp_path / "up.log").read_text()[-20_000:]
    assert report.starts.keys() == CAPACITY.keys()
    assert min(report.preemptions, report.resumed_elsewhere, report.checkpoints_read) > 0, report


@pytest.mark.clusters
@pytest.mark.timeout(900)
@pytest.mark.thorough
def test_without_the_wrappers_claim_a_run_fails(tmp_path):
    changed = shutil.copytree(Path(clusters.__file__).parent, tmp_path / "source/clusters")
    wrapper = changed / "drivers/scripts/wrapper.sh"
    before, claim, after = wrapper.read_text().partition('ln -s "$handle"')
    assert claim
    wrapper.write_text(f'{before}ln -sfn "$handle"{after}')

    faults = [[mishaps.freeze_a_worker_in_a_submit]]
    report = run(tmp_path, seed=1, jobs=100, faults=faults, PYTHONPATH=str(changed.parent))

    assert any(re.fullmatch(r"Attempt \d+ of job \d+ started 2 times.", each) for each in report.problems)


def test_overlap_is_read_from_the_journals_order():
    notes = [("started", 1), ("started", 2), ("started", 3), ("failed", 1), ("started", 4), ("succeeded", 3)]

    assert most_at_once([Entry(what, job, 1, "a") for what, job in notes], lambda entry: entry.cluster) == {"a": 2}


def test_a_checkpoint_that_is_torn_or_goes_backwards_is_noticed():
    notes = [("saved:2", 1), ("found:2", 2), ("saved:3", 2), ("found:2", 3), ("torn:2", 3)]
    copies = [{"step-2/a": "2\n", "step-2/b": "2\n", "step-1/a": "1\n"}, {"step-1/a": "1\n"}]

    assert len(list(broken_resumes([Entry(what, 1, attempt, "a") for what, attempt in notes]))) == 2
    assert len(list(broken_copies({1: copies}))) == 2
