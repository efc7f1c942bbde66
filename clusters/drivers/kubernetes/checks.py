"""The parts of a probe. Each error says how to fix what fails."""

import re
from contextlib import suppress

from clusters.drivers.base import Launch
from clusters.drivers.kubernetes.api import Api
from clusters.drivers.kubernetes.manifests import attempt_job
from clusters.drivers.kubernetes.nodes import parse_nodes
from clusters.drivers.kubernetes.options import KubernetesOptions
from clusters.drivers.kubernetes.refusals import Refused
from clusters.drivers.kubernetes.template import Object, dig
from clusters.errors import Busy, Unavailable
from clusters.resources import Node

# For a backoff limit per rank, and for closing the input of an exec.
OLDEST = (1, 30)
NEEDED = {
    "jobs": ("create", "get", "list", "deletecollection"),
    "pods": ("list", "patch", "deletecollection"),
    "pods/log": ("get",),
    "secrets": ("create", "list", "patch", "deletecollection"),
    "events": ("list",),
}
NEEDED_FOR_DATA = {"pods/exec": ("create", "get"), "persistentvolumeclaims": ("get",)}


def check_version(api: Api) -> None:
    version = api.get("/version").get("gitVersion", "")
    if tuple(map(int, re.findall("[0-9]+", version)[:2])) < OLDEST:
        raise Unavailable(f"This is Kubernetes {version}. JCS needs {OLDEST[0]}.{OLDEST[1]} or later.")


def check_permissions(api: Api, options: KubernetesOptions) -> None:
    review = api.create("/selfsubjectrulesreviews", {"spec": {"namespace": api.namespace}})
    rules = [rule for rule in dig(review, "status", "resourceRules") or [] if not rule.get("resourceNames")]
    needed = NEEDED | (NEEDED_FOR_DATA if options.volume else {})
    lacking = {name: [verb for verb in verbs if not _may(api, rules, verb, name)] for name, verbs in needed.items()}
    if missing := "; ".join(f"{', '.join(verbs)} on {name}" for name, verbs in lacking.items() if verbs):
        raise Unavailable(
            f"In the namespace {api.namespace}, JCS's account lacks: {missing}. "
            "Check options.namespace, and bind the Role in docs/drivers/kubernetes.md to the account."
        )


def _may(api: Api, rules: list[Object], verb: str, name: str) -> bool:
    group = "batch" if name == "jobs" else ""
    wanted = {"verbs": verb, "resources": name, "apiGroups": group}
    if any(all({value, "*"}.intersection(rule.get(key, [])) for key, value in wanted.items()) for rule in rules):
        return True
    # The list of rules is incomplete where a cloud's own authorizer decides.
    resource, _, part = name.partition("/")
    asked = {"namespace": api.namespace, "verb": verb, "group": group, "resource": resource, "subresource": part}
    return bool(api.create("/selfsubjectaccessreviews", {"spec": {"resourceAttributes": asked}})["status"]["allowed"])


def check_template(api: Api, options: KubernetesOptions, root: str) -> None:
    job = attempt_job(Launch("jcs-probe", "true", image=options.default_image or "image"), options, root)
    try:
        with suppress(Busy):
            api.create("jobs", job, dryRun="All")
    except Refused as refusal:
        option = "pod_template" if refusal.is_final else "namespace"
        raise Unavailable(f"Kubernetes would refuse every job: {refusal}. Check options.{option}.") from None


def volume_is_bound(api: Api, name: str) -> bool:
    try:
        return bool(dig(api.get(f"persistentvolumeclaims/{name}"), "status", "phase") == "Bound")
    except Refused as refusal:
        if refusal.status != 404:
            raise
    raise Unavailable(f"options.volume: create the PersistentVolumeClaim {name} in the namespace {api.namespace}.")


def find_nodes(api: Api, options: KubernetesOptions) -> list[Node]:
    nodes = _if_allowed(api, "/nodes")
    if nodes is None:
        return [Node("any", 0, 0, elastic=True)]
    unfinished = "status.phase!=Succeeded,status.phase!=Failed,spec.nodeName!="
    pods = _if_allowed(api, "/pods", unfinished)
    return parse_nodes(nodes, api.list("pods", fields=unfinished) if pods is None else pods, options)


def _if_allowed(api: Api, resource: str, fields: str = "") -> list[Object] | None:
    try:
        return api.list(resource, fields=fields)
    except Refused as refusal:
        if refusal.status != 403:
            raise
    return None
