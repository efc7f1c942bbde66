"""Which apps and services a page offers to open."""

from django import template
from django.http import HttpRequest

from accounts.authentication import admin_caller
from accounts.models import Project
from jobs.models import Job
from jobs.states import JobState

register = template.Library()


@register.filter
def is_member_of(request: HttpRequest, project: Project) -> bool:
    return admin_caller(request).is_member(project)


@register.filter
def apps_to_open(request: HttpRequest, job: Job) -> list[str]:
    names = sorted(job.get_run_spec().apps) if job.state == JobState.RUNNING else []
    return names if names and is_member_of(request, job.task.project) else []
