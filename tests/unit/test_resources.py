import json

import pytest

from clusters.resources import Accelerators, Device, Node, Resources, total_of


@pytest.mark.parametrize(
    ("text", "count", "types"),
    [("2", 2, ()), ("0", 0, ()), ("A100:2", 2, ("A100",)), ("A100, RTX 4090:1", 1, ("A100", "RTX 4090"))],
)
def test_accelerators_are_a_count_with_optional_types(text, count, types):
    assert Accelerators.parse(text) == Accelerators(count, types)


@pytest.mark.parametrize("text", ["", "A100", "A100:", ":2", "A100,:2", "2:A100", "-1", "1/2", "A100:1,H100:1", "1025"])
def test_other_forms_of_accelerators_are_refused(text):
    with pytest.raises(ValueError, match=r"like 2, A100:2|limited to 1024"):
        Accelerators.parse(text)


@pytest.mark.parametrize(
    ("wanted", "device", "expected"),
    [
        ("1", "", True),
        ("a100:1", "A100", True),
        ("A100:1", "NVIDIA A100-SXM4-80GB", True),
        ("A100,h100:1", "NVIDIA H100 80GB HBM3", True),
        ("rtx-4090:1", "NVIDIA GeForce RTX 4090", True),
        ("A10:1", "NVIDIA A100-SXM4-80GB", False),
        ("L4:1", "NVIDIA L40S", False),
        ("A100:1", "", False),
        ("RTX4090:1", "NVIDIA GeForce RTX 4090", True),
        ("RTX 4090:1", "rtx4090", True),
        ("RTX409:1", "NVIDIA GeForce RTX 4090", False),
        ("A100:1", "a100_1g.5gb", False),
        ("A100:1", "a100_mig", False),
        ("A100:1", "a100_1g5gb", False),
        ("A100:1", "a100_mig1g.5gb", False),
        ("A100:1", "a100-1g", False),
        ("A100_1g:1", "a100_1g.5gb", True),
        ("A100_1g:1", "a100_3g.20gb", False),
        ("A100:1", "a100_80g", True),
        ("GTX1060:1", "gtx_1060_6g", True),
        ("A100-SXM4-40GB:1", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", False),
        ("H100:1", "nvidia_h100_80gb_hbm3_3g.40gb", False),
        ("H100 80GB:1", "nvidia_h100_80gb_hbm3", True),
        ("a100_1g.5gb:1", "a100_1g.5gb", True),
        ("A100 1g.5gb:1", "NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", True),
        ("1g.5gb:1", "a100_1g.5gb", True),
        ("A100 MIG:1", "a100_3g.20gb", True),
        ("A100 MIG:1", "a100", False),
        ("A30 1g.5gb:1", "a100_1g.5gb", False),
        ("3g.20gb:1", "a100_1c.3g.20gb", False),
        ("a100_1g.5gb:1", "a100", False),
    ],
)
def test_a_type_matches_whole_words_in_any_case_and_a_slice_only_by_name(wanted, device, expected):
    assert Accelerators.parse(wanted).accepts(device) is expected


@pytest.mark.parametrize("text", [{}, {"gpu": "0"}])
def test_the_default_is_one_cpu_and_nothing_else(text):
    assert Resources.parse(text) == Resources(1000, 0, {})


def test_nodes_survive_being_stored_and_add_up():
    node = Node("a", 2000, 10, (Device("gpu", "0", "A100"), Device("npu", "0")))

    assert Node.from_json(json.loads(json.dumps(node.to_json()))) == node
    assert total_of([node, node]) == {"cpu": 4000, "memory": 20, "gpu": 2, "npu": 2}
