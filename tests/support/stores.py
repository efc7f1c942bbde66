"""Each kind of store, with what a test needs to look into it and to break it."""

import shutil
from contextlib import closing

import pytest

from tests.lab.s3 import S3
from tests.support.valves import TarValve, TcpValve


def _ways(*s3_ways, thorough=()):
    marks = {way: [pytest.mark.clusters] for way in s3_ways}
    marks |= {way: [pytest.mark.clusters, pytest.mark.thorough] for way in thorough}
    return ["folder", *(pytest.param(way, marks=each) for way, each in marks.items())]


def _on(ways):
    return pytest.mark.parametrize("place", ways, indirect=True)


WAYS = _ways("s3-direct", "s3-by-worker")
# For a test in which no cluster moves data, so that both ways to S3 run the same code.
on_each_store = _on(_ways("s3-direct"))
# For a fault in a transfer. The worker moves a folder's content by the same code as a bucket's.
on_each_route = _on(_ways("s3-direct", thorough=["s3-by-worker"]))


class FolderPlace:
    is_direct = False

    def __init__(self, root, valve):
        self.root, self.valve, self.definition = root, valve, {"url": str(root)}

    def names(self):
        """Of all but the store's own mark."""
        return sorted(str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file())

    def read(self, name):
        return (self.root / name).read_bytes()

    def write(self, name, content):
        (self.root / name).write_bytes(content)

    def delete(self, name):
        (self.root / name).unlink()

    def go_down(self):
        shutil.move(self.root, f"{self.root}.unmounted")

    def come_back(self):
        shutil.move(f"{self.root}.unmounted", self.root)


class BucketPlace:
    def __init__(self, s3, is_direct, valve, port):
        self._s3, self.bucket, self.is_direct, self.valve = s3, s3.new_bucket(), is_direct, valve
        self.definition = s3.definition(f"s3://{self.bucket}/jcs", f"http://127.0.0.1:{port}")
        self.go_down, self.come_back = s3.stop, s3.start

    def names(self):
        return [key.removeprefix("jcs/") for key in self._s3.keys(self.bucket, "jcs/") if key != "jcs/jcs-store"]

    def read(self, name):
        return self._s3.client.get_object(Bucket=self.bucket, Key=f"jcs/{name}")["Body"].read()

    def write(self, name, content):
        self._s3.client.put_object(Bucket=self.bucket, Key=f"jcs/{name}", Body=content)

    def delete(self, name):
        self._s3.client.delete_object(Bucket=self.bucket, Key=f"jcs/{name}")


@pytest.fixture(scope="session")
def s3():
    with S3() as lab:
        yield lab


@pytest.fixture
def tar_valve(tmp_path, monkeypatch):
    with closing(TarValve(tmp_path / "valve")) as valve:
        monkeypatch.setenv("PATH", str(valve.folder), prepend=":")
        yield valve


@pytest.fixture(params=WAYS)
def place(request, tmp_path, tar_valve):
    """Where a store can be. Its `valve` holds transfers to and from a local cluster."""
    if request.param == "folder":
        yield FolderPlace(tmp_path / "store", tar_valve)
        return
    lab, is_direct = request.getfixturevalue("s3"), request.param == "s3-direct"
    with closing(TcpValve(lab.port)) as valve:
        yield BucketPlace(lab, is_direct, valve if is_direct else tar_valve, valve.port)
    lab.start()
