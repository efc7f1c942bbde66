"""Who gets a link to a site. The API and the console both ask here."""

from django.db import transaction

from accounts.access import Caller
from accounts.models import Token
from accounts.site_links import Link, issue_link
from accounts.sites import Site
from inference.models import Service
from jcs_common.db import audit
from jcs_common.errors import Conflict, Invalid, unknown
from jobs.models import Job
from jobs.states import FINAL


@transaction.atomic
def link_to_app(caller: Caller, job: Job, app: str | None, token: Token | None = None) -> Link:
    """Without `app`, to the job's only one."""
    caller.require_member(project := job.task.project)
    names, title = sorted(job.get_run_spec().apps), f"The job {job.task.name}/{job.name}"
    if not names:
        raise Conflict(f"{title} has no apps. Give it some with the field `apps`.", code="no_apps")
    if app is None and len(names) > 1:
        raise Invalid(f"Name one of the job's apps: {', '.join(names)}.", code="required", attr="app")
    if (app := names[0] if app is None else app) not in names:
        raise Invalid(unknown("app", app, names), code="unknown_app", attr="app")
    if job.state in FINAL:
        raise Conflict(f"{title} has ended: it is {job.state}.", code="not_running")
    audit.record("open", job, project, app=app)
    return issue_link(Site(job.pk, app), caller.user, project, token)


@transaction.atomic
def link_to_service(caller: Caller, service: Service, token: Token | None = None) -> Link:
    caller.require_member(service.project)
    audit.record("open", service, service.project)
    return issue_link(Site(service.pk), caller.user, service.project, token)
