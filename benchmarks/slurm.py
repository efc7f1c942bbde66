"""Jobs on Slurm over SSH, beside bare sbatch on the same cluster."""

import random
import statistics
import time

from benchmarks import common
from benchmarks.common import SLOTS, compare
from benchmarks.references import sbatch_over
from tests.lab.slurm import Slurm
from tests.lab.sshd import Sshd

CPUS = 16 // SLOTS
JOBS = 200


def main() -> None:
    with Slurm() as slurm, Sshd(env={"SLURM_CONF": slurm.conf}) as login, common.new_system() as system:
        client, fields = system.client, {"clusters": ["hpc"], "resources": {"cpu": CPUS}}
        place = {"workdir": str(system.folder / "hpc"), "ssh": login.definition}
        client.apply({"kind": "Cluster", "name": "hpc", "driver": "slurm", **place})
        common.rate_of_a_sweep(client, 2 * SLOTS, **fields)
        with sbatch_over(login, CPUS) as sbatch:
            ours, theirs = [], []
            # Slurm schedules on a clock of its own, so submits must fall anywhere between its rounds.
            for _ in range(25):
                time.sleep(random.random())
                ours.append(common.one_job(client, **fields).to_start * 1000)
                time.sleep(random.random())
                theirs.append(sbatch.time_to_start() * 1000)
            compare("Submit to start", statistics.median(ours), statistics.median(theirs), "ms", "sbatch over SSH")
            rate = sbatch.rate(JOBS)
        compare(
            f"{JOBS} jobs, one by one", common.rate_one_by_one(client, JOBS, **fields), rate, "/s", "sbatch over SSH"
        )


if __name__ == "__main__":
    main()
