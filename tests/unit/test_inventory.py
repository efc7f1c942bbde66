import os
import subprocess

import pytest

from clusters.drivers.discovery import DISCOVER, parse_discovery
from clusters.inventory import as_declared, with_declared
from clusters.resources import Device, Node, devices_of
from tests.support.files import write_tree

FOUND = Node("host", 8000, 2**30, (Device("gpu", "0", "T4"), Device("gpu", "2", "L4")))


@pytest.fixture
def discover(tmp_path):
    def discover(nvidia_smi="exit 9", **env):
        (write_tree(tmp_path, {"nvidia-smi": f"#!/bin/sh\n{nvidia_smi}\n"}) / "nvidia-smi").chmod(0o755)
        env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        return parse_discovery("host", subprocess.check_output(["sh", "-ec", DISCOVER], env=env))

    return discover


def test_this_machines_cpus_and_memory_are_found(discover):
    node = discover()

    assert 1000 <= node.cpu <= os.cpu_count() * 1000
    assert node.memory > 2**27


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "OMP_THREAD_LIMIT"])
@pytest.mark.parametrize("value", ["1", "999"])
def test_openmp_settings_do_not_change_the_count_of_cpus(discover, variable, value):
    assert discover(**{variable: value}).cpu == discover().cpu


@pytest.mark.parametrize(
    ("nvidia_smi", "devices"),
    [
        (
            "echo '0, NVIDIA A100'; echo '1, Tesla T4'",
            (Device("gpu", "0", "NVIDIA A100"), Device("gpu", "1", "Tesla T4")),
        ),
        ("echo 'No devices were found'", ()),
        ("echo '0, no driver'; exit 9", ()),
    ],
)
def test_gpus_are_those_that_nvidia_smi_lists(discover, nvidia_smi, devices):
    assert discover(nvidia_smi).devices == devices


def test_strange_lines_are_passed_over():
    output = b"Welcome \xff\ncpu 1, of many\ncpu 8\r\ncpu\nmemory 1048576\ngpu 0, T4\ngpu [N/A], x\ngpu 2, L4\n"

    assert parse_discovery("host", output) == FOUND


def test_what_is_not_declared_is_as_found():
    assert with_declared(FOUND, {}, {}) == FOUND
    assert with_declared(FOUND, {"cpu": "0.5", "memory": "2Gi"}, {}) == Node("host", 500, 2**31, FOUND.devices)


@pytest.mark.parametrize(
    ("capacity", "ids", "devices"),
    [
        ({"gpu": "0"}, {}, []),
        ({"gpu": "1"}, {}, [("gpu", "0", "T4")]),
        ({"gpu": "A100:3"}, {}, [("gpu", "0", "A100"), ("gpu", "1", "A100"), ("gpu", "2", "A100")]),
        ({}, {"gpu": ["2"]}, [("gpu", "2", "L4")]),
        ({}, {"gpu": []}, []),
        ({"gpu": "0", "npu": "910B:1"}, {"npu": ["7"]}, [("npu", "7", "910B")]),
    ],
)
def test_declared_devices_replace_those_found(capacity, ids, devices):
    assert with_declared(FOUND, capacity, ids).devices == tuple(Device(*each) for each in devices)


@pytest.mark.parametrize(
    ("found", "groups", "asked_for"),
    [
        ([], ["H100:1"], ["", ""]),
        ([], ["H100:1", "T4:1"], ["H100", "H100", "T4", "T4"]),
        (["a100"], ["H100:1"], ["H100", "H100"]),
        (["a100", "NVIDIA-H100-PCIe"], ["H100:1"], ["NVIDIA-H100-PCIe"]),
    ],
)
def test_a_node_yet_to_be_added_is_asked_for_by_type_where_there_are_others(found, groups, asked_for):
    nodes = [Node(name, 1000, 0, devices_of("gpu", 1, name)) for name in found]
    groups = [{"resources": {"gpu": each}, "max_nodes": 2} for each in groups]

    planned = [node for node in as_declared(nodes, {}, groups=groups) if node.is_planned]

    assert [node.devices[0].site_type for node in planned] == asked_for
