import pytest

from experiments.metrics.lines import pattern_parser
from jcs_common.errors import Invalid
from jcs_common.formats.limits import Limits
from jobs.spec.schema import TaskSpec


def submit(patterns):
    return TaskSpec.parse({"jobs": [{"command": "true", "metrics": patterns}]}, Limits())


@pytest.mark.parametrize(
    "pattern",
    [
        r"loss=(\S+)",
        r"(\d+(?:\.\d+)?(?:e-?\d+)?)",
        r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)",
        r"(\d{1,3}(?:,\d{3})*) tokens",
        r"(?i)^(?:\w+=\S+ )*loss: (?P<value>[[:digit:].]+)$",
        r"((?:\d|\.)+)",
        r"(?:ab|ac)*(\pN+)",
        r"(?:\d{2})+ (.*)",
        r"\Q(a+)+\E([)+(]+)",
        r"(?:[^,]*,){3}([^,]*)",
    ],
)
def test_an_ordinary_pattern_is_accepted(pattern):
    assert submit({"loss": pattern}).jobs[0].metrics == {"loss": pattern}


EXPONENTIAL = [
    r"(a+)+$",
    r"(a|aa)*b",
    r"(a*)*b",
    r"(\w+\s*)+=",
    r"(\d|\w)+!",
    r"(?i)(a|A)+$",
    r"(.*,){30}x",
    r"(a?b?)*c",
]


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        *((pattern, "exponential") for pattern in EXPONENTIAL),
        (r"loss=(\S+", "does not compile: missing"),
        (r"(?<=loss)(\S+)", "does not compile"),
        (r"loss=\S+", "in a group"),
        ("(a)" + "b" * 500, "500 characters"),
        ("((((((a){9}){9}){9})b?c?d?e?)f)*" * 8, "too many repeats"),
    ],
)
def test_a_bad_pattern_is_refused_with_its_place(pattern, words):
    with pytest.raises(Invalid) as refusal:
        submit({"acc": "acc=(.*)", "loss": pattern})

    (problem,) = refusal.value.problems
    assert (problem.attr, words in problem.detail) == ("jobs.0.metrics.loss", True), problem


@pytest.mark.parametrize(
    ("names", "words"),
    [(map(str, range(201)), "JCS_MAX_METRIC_NAMES"), (["step"], "only the step"), ([""], "1 to 200")],
)
def test_bad_names_are_refused(names, words):
    with pytest.raises(Invalid, match=words):
        submit(dict.fromkeys(names, "(a)"))


def test_a_line_gives_its_first_match_and_no_match_spans_lines():
    parse = pattern_parser({"loss": r"loss=\s*(\S+)", "acc": r"^acc (\d+)$|^(\d+) right", "any": "^(z*)"})

    found = parse(b"loss=1, val_loss=2\nloss=\n3 \xff\nacc 4\n5 right loss=\x1b[1m6\x1b[0m]")

    assert found == [{"loss": 1}, {"acc": 4}, {"loss": 6, "acc": 5}]
