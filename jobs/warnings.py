"""What JCS tells a user who is about to be surprised. A warning never changes an outcome."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TypedDict

MAX_OF_A_TASK = 100
MAX_MESSAGE = 2000


class WarningCode(StrEnum):
    """The server's own. A client adds others, such as `private_files`."""

    IGNORED_FAILURE = "ignored_failure"
    LITERAL_VARIABLE = "literal_variable"
    IGNORED_DIRECTIVES = "ignored_directives"
    UNSAVED_FILES = "unsaved_files"
    LINK_LEFT_OUT = "link_left_out"
    OUTPUT_PATH_LEFT_OUT = "output_path_left_out"
    CHECKPOINT_UNAVAILABLE = "checkpoint_unavailable"
    CHECKPOINT_NOT_SAVED = "checkpoint_not_saved"
    LOG_INCOMPLETE = "log_incomplete"
    METRIC_NOT_A_NUMBER = "metric_not_a_number"
    METRIC_NOT_FOUND = "metric_not_found"
    TOO_MANY_METRICS = "too_many_metrics"
    METRICS_INCOMPLETE = "metrics_incomplete"
    IDLE_GPU = "idle_gpu"
    NO_MAIL = "no_mail"
    NEW_PARAM = "new_param"
    OVERRIDDEN_KEY = "overridden_key"


class JobWarning(TypedDict):
    code: str
    message: str


def of_job(name: str, warning: JobWarning) -> JobWarning:
    """As a task of several jobs lists it."""
    return JobWarning(code=warning["code"], message=f"{name}: {warning['message']}")


def distinct(warnings: Iterable[JobWarning]) -> list[JobWarning]:
    return list({(each["code"], each["message"]): each for each in warnings}.values())[:MAX_OF_A_TASK]
