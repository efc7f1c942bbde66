"""The environments that a task's jobs ask for, read from their fields and their code."""

from collections.abc import Mapping

from django.conf import settings

from accounts.models import Project
from jcs_common.errors import Invalid
from jobs.spec.environment import code_input
from jobs.spec.graph import InputRef, NamedJob
from jobs.spec.schema import PerCluster
from storage.environments import reading, sources
from storage.environments.code import Code
from storage.models import Environment, Version

_NO_CODE = "would be a file of the input `code`, which the job lacks. Add `inputs: {code: {git: .}}`, or use --code."
_UNKNOWN_CODE = (
    "cannot be read, since the input `code` is registered or is another job's output. Push the code as a package,"
    " or list the requirements in the task."
)
_LONGEST_SOURCE = 200


class Environments:
    """Those of one task. Each is read once, however many jobs ask for it."""

    def __init__(self, project: Project, versions: Mapping[str, Version]) -> None:
        self._project, self._versions = project, versions
        self._code: dict[str, Code] = {}
        self._found: dict[str, Environment] = {}

    def digests_of(self, job: NamedJob) -> dict[str, str]:
        """By cluster, where "" stands for all the others."""
        digests = {"": self._digest(job, "", job.fields)}
        digests |= {name: self._digest(job, name, own) for name, own in job.fields.per_cluster.items()}
        return {name: digest for name, digest in digests.items() if digest and not (name and digest == digests[""])}

    def store(self) -> None:
        if self._found:
            rows = sorted(self._found.values(), key=lambda each: each.digest)  # In one order, so as not to deadlock.
            Environment.objects.bulk_create(rows, ignore_conflicts=True)

    def _digest(self, job: NamedJob, cluster: str, own: PerCluster) -> str:
        asker = own if own.python or own.conda else job.fields
        if not (asker.python or asker.conda):
            return ""
        inputs = {each.name: each for each in job.inputs() if each.cluster in ("", cluster)}
        source = inputs.get(code_input(inputs))
        if source and source.upload:  # In a dry run, the code has not been uploaded.
            return ""
        env, image = job.fields.env | own.env, getattr(own, "image_reference", "") or own.image or job.fields.image
        request = repr([asker.python, asker.conda, source and source.package, env, job.fields.secrets, image])
        if request not in self._found:
            code = self._code_of(source)
            try:
                if asker.python:
                    recipe = reading.from_python(asker.python, code)
                else:
                    recipe = reading.from_conda(asker.conda or "", code, settings.JCS_LIMITS)
            except Invalid as error:
                place = job.prefix + (f"per_cluster.{cluster}." if cluster and asker is own else "")
                raise Invalid(str(error), code=error.problems[0].code, attr=place + _field(asker)) from None
            recipe = reading.complete(recipe, code, env, job.fields.secrets, image or "")
            self._found[request] = Environment(
                project=self._project, digest=recipe.digest, recipe=recipe.to_json(), source=_describe(asker)
            )
        return self._found[request].digest

    def _code_of(self, source: InputRef | None) -> Code:
        if source is None:
            return Code.absent(_NO_CODE)
        if not source.package or (tree := self._versions[source.package].content).source:
            return Code.absent(_UNKNOWN_CODE)
        if source.package not in self._code:
            self._code[source.package] = sources.code_in(tree)
        return self._code[source.package]


def _field(fields: PerCluster) -> str:
    if not fields.python:
        return "conda"
    return "python.project" if fields.python.project else "python.requirements"


def _describe(fields: PerCluster) -> str:
    if not (python := fields.python):
        return f"conda {fields.conda}"[:_LONGEST_SOURCE]
    wanted = python.requirements if isinstance(python.requirements, list) else [python.requirements or ""]
    parts = [*wanted, python.project and f"project {python.project}", python.version and f"Python {python.version}"]
    return (", ".join(filter(None, parts)) or "Python")[:_LONGEST_SOURCE]
