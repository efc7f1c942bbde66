"""The Jobs of attempts and of the helper. Pure. Users' text is in none: Kubernetes would expand `$(VAR)` there."""

import hashlib
import json
from collections.abc import Callable
from math import ceil

from clusters.drivers.base import Launch
from clusters.drivers.kubernetes import slices
from clusters.drivers.kubernetes.options import KubernetesOptions
from clusters.drivers.kubernetes.template import CONTAINER, Object, dig, merge
from clusters.resources import Accelerators
from jcs_common.formats.quantities import parse_cpu, parse_duration, parse_size

KEY_LABEL = "jcs/key"
HELPER_LABEL = "jcs/helper"
TRIAL_LABEL = "jcs/trial"
_KUEUE = "kueue.x-k8s.io/"
QUEUE_LABEL = f"{_KUEUE}queue-name"
OURS = {"app.kubernetes.io/managed-by": "jcs"}
JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"
MASTER_ANNOTATION = "jcs/master"
SECRET_FOLDER = "/etc/jcs-attempt"
FACTS_FOLDER = "/etc/jcs-pod"
REQUIRED_AFFINITY = ("affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
HELPER_USED = "/dev/shm/jcs-used"

# After the job's own grace, the wrapper still has to kill what is left and write its record.
_WRAPPER_GRACE = 15
# NVIDIA's images ask for all devices, and would be given them.
_NO_GPUS = {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}
_HELPER_RESOURCES = {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}}
# The first is for cluster-autoscaler and GKE Autopilot. They would otherwise evict a job to remove its node.
_STAY = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
# One user for every image, since the volume's folders are private to it.
_RESTRICTED_POD = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "runAsGroup": 1000,
    "fsGroup": 1000,
    "fsGroupChangePolicy": "OnRootMismatch",  # Otherwise every pod would make the read-only copies writable.
    "seccompProfile": {"type": "RuntimeDefault"},
}
_RESTRICTED_CONTAINER = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_UNTIL_IDLE = """trap 'exit 0' TERM
idle=0
while [ $idle -lt {seconds} ]; do
    sleep 1
    idle=$(( idle + 1 ))
    set -- /proc/[0-9]*
    if [ $# -gt 1 ] || [ -e {used} ]; then rm -f {used}; idle=0; fi
done
"""


def attempt_job(launch: Launch, options: KubernetesOptions, root: str) -> Object:
    container: Object = {
        "image": launch.image or options.default_image,
        "command": ["sh", f"{SECRET_FOLDER}/wrapper.sh"],
        "env": [_field("JCS_POD_IP", "status.podIP"), _field("JCS_JOB_UID", f"metadata.labels['{JOB_UID_LABEL}']")],
        "resources": _resources(launch, options),
        "volumeMounts": [
            {"name": "jcs-attempt", "mountPath": SECRET_FOLDER, "readOnly": True},
            {"name": "jcs-pod", "mountPath": FACTS_FOLDER, "readOnly": True},
        ],
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    kinds = launch.resources.accelerators
    container["env"] += [] if "gpu" in kinds else [_NO_GPUS]
    master = {"path": "master", "fieldRef": {"fieldPath": f"metadata.annotations['{MASTER_ANNOTATION}']"}}
    spec = {
        "terminationGracePeriodSeconds": ceil(launch.grace) + _WRAPPER_GRACE,
        "tolerations": [{"key": options.resource_name(k), "operator": "Exists", "effect": "NoSchedule"} for k in kinds],
        "volumes": [
            {"name": "jcs-attempt", "secret": {"secretName": launch.key, "defaultMode": 0o444}},
            {"name": "jcs-pod", "downwardAPI": {"items": [master]}},
        ],
    }
    labels = OURS | {KEY_LABEL: launch.key}
    pod = merge({"metadata": {"annotations": _STAY}}, _pod(options, root, labels, spec, container))
    for kind, wanted in kinds.items():
        _, label, types = _asked_as(kind, wanted, options)
        if types:
            _require(pod, {"key": label, "operator": "In", "values": types})
    return _job(
        {"name": launch.key, "labels": options.job_labels | labels, "annotations": options.job_annotations},
        pod,
        completionMode="Indexed",
        completions=launch.nodes,
        parallelism=launch.nodes,
        # No rank is ever tried again. The Job itself fails last, since it would delete the other pods and their logs.
        backoffLimitPerIndex=0,
        backoffLimit=launch.nodes - 1,
        podReplacementPolicy="Failed",
    )


def helper_job(options: KubernetesOptions, root: str) -> Object:
    """The helper pod's Job.

    Its name is a hash of its content, so an edited cluster gets a new helper while the old one finishes its transfers.
    """
    container = {
        "image": options.helper_image or options.default_image,
        "command": ["sh", "-c", _UNTIL_IDLE.format(seconds=parse_duration(options.helper_idle), used=HELPER_USED)],
        "env": [_NO_GPUS],
    }
    pod = _pod(options, root, OURS, {"terminationGracePeriodSeconds": 5}, container)
    # The template's resources and claims on devices are meant for jobs.
    pod["spec"]["containers"][0]["resources"] = _helper_resources(options)
    if pod["spec"].pop("resourceClaims", None):
        pod["spec"] = _each_container(pod["spec"], _without_claims)
    site_labels, annotations = outside_kueue(options)
    content = [pod, site_labels, annotations] if site_labels or annotations else pod
    name = f"jcs-helper-{hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]}"
    labels = OURS | {HELPER_LABEL: name}
    metadata = {"name": name, "labels": site_labels | labels, "annotations": annotations}
    return _job(metadata, merge(pod, {"metadata": {"labels": labels}}), backoffLimit=0, ttlSecondsAfterFinished=0)


def outside_kueue(options: KubernetesOptions) -> tuple[dict[str, str], dict[str, str]]:
    """The helper's labels and annotations. In the jobs' queue it would wait for jobs that are waiting for it."""
    labels, annotations = (
        {key: value for key, value in each.items() if not key.startswith(_KUEUE)}
        for each in (options.job_labels, options.job_annotations)
    )
    return labels | options.helper_labels, annotations


def helper_share(options: KubernetesOptions) -> dict[str, str]:
    """What the helper pod takes of a quota, by the quota's names."""
    if not options.volume:
        return {}
    resources = _helper_resources(options)
    named = {f"{part}.{name}": amount for part, amounts in resources.items() for name, amount in amounts.items()}
    return {"pods": "1", "count/pods": "1", **resources["requests"], **named}


def restricted(job: Object) -> Object:
    """The Job with the settings that Pod Security's restricted level demands.

    The operator's template overrides them.
    """
    spec = merge({"securityContext": _RESTRICTED_POD}, job["spec"]["template"]["spec"])
    spec = _each_container(spec, lambda each: merge({"securityContext": _RESTRICTED_CONTAINER}, each))
    return job | {"spec": job["spec"] | {"template": job["spec"]["template"] | {"spec": spec}}}


def trial_job(job: Object, name: str) -> Object:
    """A copy of `job` for testing admission. Its pod is never scheduled, and it deletes itself if it is left behind."""

    def relabelled(metadata: Object) -> Object:
        labels = {key: value for key, value in metadata["labels"].items() if key != KEY_LABEL}
        return metadata | {"labels": labels | {TRIAL_LABEL: name}}

    pod = merge(job["spec"]["template"], {"spec": {"schedulingGates": [{"name": TRIAL_LABEL}]}})
    pod["metadata"] = relabelled(pod["metadata"])
    metadata = relabelled(job["metadata"]) | {"name": name}
    return _job(metadata, pod, backoffLimit=0, activeDeadlineSeconds=60, ttlSecondsAfterFinished=0)


def _helper_resources(options: KubernetesOptions) -> Object:
    if not (stated := options.helper_resources):
        return _HELPER_RESOURCES
    amounts = {"cpu": f"{parse_cpu(stated.cpu)}m", "memory": str(parse_size(stated.memory))}
    return {"requests": amounts, "limits": amounts}


def _each_container(spec: Object, change: Callable[[Object], Object]) -> Object:
    return spec | {part: list(map(change, spec[part])) for part in ("initContainers", "containers") if part in spec}


def _without_claims(container: Object) -> Object:
    return container | {"resources": {k: v for k, v in container.get("resources", {}).items() if k != "claims"}}


def _asked_as(kind: str, wanted: Accelerators, options: KubernetesOptions) -> tuple[str, str, list[str]]:
    """The resource to ask for, the node label with its type, and the values that will do."""
    if kind == "gpu" and wanted.types and (sliced := slices.parse(wanted.types[0])):
        resource, product = sliced
        return resource, f"{resource}.product", [product] if product else []
    return options.resource_name(kind), options.type_label(kind), list(wanted.types)


def _job(metadata: Object, pod: Object, **spec: object) -> Object:
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec | {"template": pod}}


def _pod(options: KubernetesOptions, root: str, labels: Object, spec: Object, container: Object) -> Object:
    """Our defaults, then the operator's template, then what JCS cannot do without."""
    defaults = {
        # A job is given an identity in the cluster only if the operator names one.
        "automountServiceAccountToken": bool(dig(options.pod_template, "spec", "serviceAccountName")),
        "enableServiceLinks": False,
        "containers": [{"name": CONTAINER, "volumeMounts": [{"name": "jcs-shm", "mountPath": "/dev/shm"}]}],
        "volumes": [{"name": "jcs-shm", "emptyDir": {"medium": "Memory"}}],
    }
    source: Object = {"persistentVolumeClaim": {"claimName": options.volume}} if options.volume else {"emptyDir": {}}
    workdir = {
        "restartPolicy": "Never",
        "containers": [{"name": CONTAINER, "volumeMounts": [{"name": "jcs-work", "mountPath": root}]}],
        "volumes": [{"name": "jcs-work", **source}],
    }
    needed = merge(workdir, spec | {"containers": [{"name": CONTAINER, **container}]})
    pod: Object = merge({"spec": defaults}, options.pod_template)
    return dict(merge(pod, {"metadata": {"labels": labels}, "spec": needed}))


def _resources(launch: Launch, options: KubernetesOptions) -> Object:
    wanted, cpu = launch.resources, {"cpu": f"{launch.resources.cpu}m"}
    limits = {_asked_as(kind, each, options)[0]: str(each.count) for kind, each in wanted.accelerators.items()}
    limits |= {"memory": str(wanted.memory)} if wanted.memory else {}
    return {"requests": limits | cpu, "limits": limits | (cpu if options.limit_cpu else {})}


def _require(pod: Object, expression: Object) -> None:
    """Add a node affinity requirement to every term, because a node needs to match only one of the terms."""
    terms = dig(pod["spec"], *REQUIRED_AFFINITY) or [{}]
    holder = pod["spec"]
    for key in REQUIRED_AFFINITY[:-1]:
        holder[key] = dict(holder.get(key, {}))  # Copied, because all pods share the template's dicts.
        holder = holder[key]
    holder[REQUIRED_AFFINITY[-1]] = [merge(term, {"matchExpressions": [expression]}) for term in terms]


def _field(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
