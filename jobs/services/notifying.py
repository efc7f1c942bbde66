from django.conf import settings
from django.contrib.auth.models import User

from jobs.spec.schema import TaskSpec
from jobs.warnings import JobWarning, WarningCode


def mail_warnings(spec: TaskSpec, user: User) -> list[JobWarning]:
    """Why `notify` would send nothing."""
    flaws = [] if settings.JCS_SENDS_MAIL else ["This server sends no mail. An operator can set JCS_EMAIL_URL."]
    flaws += [] if user.email else [f"{user} has no mail address. Set one with `jcs user set-email ADDRESS`."]
    message = " ".join(["`notify` has no effect.", *flaws])
    return [JobWarning(code=WarningCode.NO_MAIL, message=message)] if spec.notify and flaws else []
