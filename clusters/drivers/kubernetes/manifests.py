"""The Jobs of attempts and of the helper. Pure. Users' text is in none: Kubernetes would expand `$(VAR)` there."""

import hashlib
import json
from math import ceil

from clusters.drivers.base import Launch
from clusters.drivers.kubernetes.options import KubernetesOptions
from clusters.drivers.kubernetes.template import CONTAINER, Object, dig, merge
from jcs_common.quantities import parse_duration

KEY_LABEL = "jcs/key"
HELPER_LABEL = "jcs/helper"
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
    pod = _pod(options, root, labels, spec, container)
    for kind, wanted in kinds.items():
        if wanted.types:
            _require(pod, {"key": options.type_label(kind), "operator": "In", "values": list(wanted.types)})
    return _job(
        launch.key,
        labels,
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
    """Named after its content, so that an edited cluster gets a new one while the old one finishes its transfers."""
    container = {
        "image": options.helper_image or options.default_image,
        "command": ["sh", "-c", _UNTIL_IDLE.format(seconds=parse_duration(options.helper_idle), used=HELPER_USED)],
        "env": [_NO_GPUS],
    }
    pod = _pod(options, root, OURS, {"terminationGracePeriodSeconds": 5}, container)
    pod["spec"]["containers"][0]["resources"] = _HELPER_RESOURCES  # The template's are meant for jobs.
    name = f"jcs-helper-{hashlib.sha256(json.dumps(pod, sort_keys=True).encode()).hexdigest()[:12]}"
    labels = OURS | {HELPER_LABEL: name}
    return _job(name, labels, merge(pod, {"metadata": {"labels": labels}}), backoffLimit=0, ttlSecondsAfterFinished=0)


def _job(name: str, labels: Object, pod: Object, **spec: object) -> Object:
    metadata = {"name": name, "labels": labels}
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
    limits = {options.resource_name(kind): str(each.count) for kind, each in wanted.accelerators.items()}
    limits |= {"memory": str(wanted.memory)} if wanted.memory else {}
    return {"requests": limits | cpu, "limits": limits | (cpu if options.limit_cpu else {})}


def _require(pod: Object, expression: Object) -> None:
    """A node needs to match only one term, so each of the template's gets the expression."""
    terms = dig(pod["spec"], *REQUIRED_AFFINITY) or [{}]
    holder = pod["spec"]
    for key in REQUIRED_AFFINITY[:-1]:
        holder[key] = dict(holder.get(key, {}))  # The template's own are shared by all pods.
        holder = holder[key]
    holder[REQUIRED_AFFINITY[-1]] = [merge(term, {"matchExpressions": [expression]}) for term in terms]


def _field(name: str, path: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}
