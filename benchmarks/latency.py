"""How long one job takes on an idle system, from the client's call, against the job loop's tick."""

import random
import subprocess
import time
from collections import defaultdict
from datetime import datetime

from benchmarks.common import median_and_p95, new_system
from jcs_client import Client

RUNS = 50
WARM_UP = 20  # Each thread of each worker opens its own database connection.
TICK = 1.0
NOW = "date +%s.%N"


def one_job(client: Client, command: str) -> tuple[float, float, float]:
    """When it was submitted, what time it printed, and when it was recorded as succeeded."""
    submitted = time.time()
    task = client.wait(client.run(command), 60)
    assert task["state"] == "succeeded", task
    return submitted, float(client.logs(task)), datetime.fromisoformat(task["finished_at"]).timestamp()


def main() -> None:
    samples = defaultdict(list)
    with new_system() as system:
        for _ in range(WARM_UP):
            one_job(system.client, NOW)
        for _ in range(RUNS):
            time.sleep(random.uniform(0, TICK))  # So that submits fall anywhere between two ticks.
            submitted, started, finished = one_job(system.client, NOW)
            samples["submit to start"].append(started - submitted)
            samples["submit to finished"].append(finished - submitted)
            # Long enough for the poll that follows a launch to have found it still running.
            _, ended, finished = one_job(system.client, f"sleep {random.uniform(0.3, 0.6)}; {NOW}")
            samples["command's end to finished"].append(finished - ended)
            began = time.time()
            subprocess.run(["bash", "-c", NOW], check=True, capture_output=True)
            samples["the same command without JCS"].append(time.time() - began)
    print(f"{f'One local job, {RUNS} runs':32}{'median':>10}{'p95':>10}{'median / tick':>16}")
    for name, values in samples.items():
        median, p95 = median_and_p95(values)
        print(f"{name:32}{median * 1000:7.0f} ms{p95 * 1000:7.0f} ms{median / TICK:16.3f}")


if __name__ == "__main__":
    main()
