import pytest

from jcs_common.errors import Invalid
from jcs_common.formats.limits import Limits
from jobs.services.changes import ChangedDocument

ONE = {"command": "train", "params": {"lr": "1", "model.depth": "2"}, "sweep": {"seed": ["1", "2"]}}
SEVERAL = {
    "jobs": [
        {"name": "train", "command": "a", "params": {"lr": "1"}},
        {"name": "train.big", "command": "b", "params": {"lr": "2"}},
        {"command": "c"},
    ]
}


def changed(document, changes):
    return ChangedDocument(document, changes, Limits())


@pytest.mark.parametrize("text", ["1e-3", "007", "no", "null", "", "[1, 2]", "{a", "a=b,c"])
def test_a_params_text_stays_as_typed(text):
    result = changed(ONE, {"params.model.depth": text})

    assert (result.data["params"], result.warnings) == ({"lr": "1", "model.depth": text}, [])


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("params.lr", None, {"params": {"model.depth": "2"}}),
        ("params", "{a: null, b: 007}", {"params": {"a": "null", "b": "007"}}),
        ("params.seed", "7", {"sweep": {"seed": ["7"]}}),
        ("params.seed", None, {"sweep": {}}),
        ("sweep.seed", "3,04", {"sweep": {"seed": ["3", "04"]}}),
        ("sweep.lr", "[no, 'a,b']", {"params": {"model.depth": "2"}, "sweep": ONE["sweep"] | {"lr": ["no", "a,b"]}}),
        ("clusters", "[a, b]", {"clusters": ["a", "b"]}),
        ("command", "[python, a.py]", {"command": ["python", "a.py"]}),
        ("command", "[ -f a ] && train", {"command": "[ -f a ] && train"}),
        ("command", "{ train; }", {"command": "{ train; }"}),
        ("jobs.main.resources.gpu", "A100:2", {"resources": {"gpu": "A100:2"}}),
        ("labels.example.org/team", "[x]", {"labels": {"example.org/team": "[x]"}}),
        ("per_cluster.hpc.eu.params.a.b", "[1]", {"per_cluster": {"hpc.eu": {"params": {"a.b": "[1]"}}}}),
    ],
)
def test_a_key_changes_only_what_it_names(key, value, expected):
    assert changed(ONE, {key: value}).data == ONE | expected


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("params.lr", ["9", "9", None]),
        ("jobs.train.params.lr", ["9", "2", None]),
        ("jobs.train.big.params.lr", ["1", "9", None]),
        ("jobs.job-3.params.lr", ["1", "2", "9"]),
        ("jobs.0.params.lr", ["9", "2", None]),
    ],
)
def test_a_key_is_for_the_job_that_it_names_or_for_those_that_have_it(key, expected):
    assert [job.get("params", {}).get("lr") for job in changed(SEVERAL, {key: "9"}).data["jobs"]] == expected


@pytest.mark.parametrize(
    ("document", "key", "value", "words"),
    [
        (ONE, "parms.lr", "1", "Did you mean 'params'?"),
        (ONE, "lr", "1", "write params.lr"),
        (ONE, "params.", "1", "A key is written like"),
        (ONE, "params.rate", None, "no 'rate' to remove"),
        (ONE, "command.0", "x", "'command' is not a mapping"),
        (ONE, "clusters", "[a", "Not valid YAML"),
        (ONE, "project", "other", "cannot change this"),
        (ONE, "inputs.code", "./src", "uploads nothing"),
        (SEVERAL, "time_limit", "1h", "like jobs.train.time_limit"),
        (SEVERAL, "jobs.trian.params.lr", "1", "Did you mean 'train'?"),
        (SEVERAL, "jobs.train", "1", "Name one of the job's keys"),
        (SEVERAL, "jobs.train.name", "x", "cannot change this"),
        (SEVERAL, "jobs.train.queue", "x", "Unknown key 'queue'"),
    ],
)
def test_a_bad_key_is_refused_by_name(document, key, value, words):
    with pytest.raises(Invalid) as refusal:
        changed(document, {key: value})

    assert refusal.value.problems[0].attr == f"set.{key}"
    assert words in refusal.value.problems[0].detail


def test_a_new_param_is_warned_of_unless_the_job_now_places_it():
    (warning,) = changed(ONE, {"params.model.dept": "3"}).warnings

    assert (warning["code"], "Did you mean 'model.depth'?" in warning["message"]) == ("new_param", True)
    assert changed(ONE, {"params.n": "3", "command": "train ${{ params.n }}"}).warnings == []


def test_a_value_that_a_cluster_overrides_is_warned_of_unless_that_is_set_too():
    document = ONE | {"per_cluster": {"hpc": {"params": {"lr": "5"}}}}

    (warning,) = changed(document, {"params.lr": "3"}).warnings

    assert (warning["code"], "per_cluster.hpc.params.lr" in warning["message"]) == ("overridden_key", True)
    assert changed(document, {"params.lr": "3", "per_cluster.hpc.params.lr": "3"}).warnings == []
