"""kill -9 of the workers in the middle of a transfer, in each direction."""

import hashlib
import random
from pathlib import Path

import pytest

from jcs_common.formats.packing import BLOB_SIZE
from tests.support.files import write_tree
from tests.support.stores import on_each_route
from tests.support.system import System
from tests.support.waiting import eventually


@pytest.mark.slow
@on_each_route
def test_a_worker_killed_in_a_transfer_loses_nothing_and_leaves_nothing_half_made(place, puppet, tmp_path):
    content = random.Random(0).randbytes(6 * BLOB_SIZE)
    with System(tmp_path, JCS_LEASE="2s") as system:
        client = system.client
        client.apply({"kind": "Store", "name": "tested", "default_for": "default", **place.definition})
        workdir = Path(client.update_cluster("local", direct_transfers=place.is_direct)["workdir"])
        client.push(write_tree(tmp_path / "data", {"weights": content}), "data")

        def kill_in(direction):
            eventually(lambda: [each for each in client.job(job)["transfers"] if each["bytes_done"]])
            place.valve.await_hold()
            assert [each["direction"] for each in client.job(job)["transfers"]] == [direction]
            system.kill("worker")

        place.valve.shut(len(content) * 3 // 4)
        command = puppet.command(then='{ echo new; cat "$SCH_DATA_IN/weights"; } >"$JCS_OUTPUT/weights"')
        job = client.run(command, inputs={"dataset": "data"}, output="model")["jobs"][0]
        kill_in("in")
        assert list(workdir.glob("copies/*")) == []
        place.valve.open()

        puppet.await_start()
        place.valve.shut(len(content) * 3 // 4)
        puppet.let_go()
        kill_in("out")
        assert [each["name"] for each in client.packages()] == ["data"]
        place.valve.open()

        assert len(system.reach(job, "succeeded")["attempts"]) == puppet.starts == 1
        client.pull("model:1", tmp_path / "back")
        assert hashlib.sha256((tmp_path / "back/weights").read_bytes()).digest() == (
            hashlib.sha256(b"new\n" + content).digest()
        )
        assert len(client.versions("model")) == 1
        eventually(lambda: not [*workdir.glob("incoming/*"), *workdir.glob("attempts/*")])
        assert len(list(workdir.glob("copies/*"))) == 2
        # Six blobs in, seven out, and two layouts. A killed write's draft is not an object, and goes within hours.
        assert len([name for name in place.names() if name.startswith("projects/")]) == 6 + 7 + 2
