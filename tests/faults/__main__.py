import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.faults.installation import QUOTA
from tests.faults.run import run


def _listed(counts):
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.most_common())


def main():
    parser = argparse.ArgumentParser("python -m tests.faults")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2000)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="jcs-faults-"))
    print(f"Running in {folder}, which is kept if something goes wrong.", flush=True)
    report = run(folder, options.seed, options.jobs, from_scratch=True)
    print(f"{report.states.total():,} jobs in {report.seconds:.0f} s: {_listed(report.states)}")
    print(f"{report.starts.total():,} starts: {_listed(report.starts)}")
    print(f"{report.faults.total():,} faults: {_listed(report.faults)}")
    print(f"At most {report.most_under_quota} jobs at once under a quota of {QUOTA}")
    print(
        f"{report.resumed_elsewhere:,} resumes on another cluster; {report.checkpoints_read:,} stored checkpoints read"
    )
    print(f"{report.preemptions:,} preemptions")
    if report.problems:
        sys.exit("\n".join(report.problems))
    print("No promise was broken.")
    shutil.rmtree(folder)


main()
