"""A Kubernetes cluster of one real node, in a network of its own. Only its API server is reachable.

It has no cluster DNS, no kube-proxy and no registry: pods reach each other by address and use the images named here.
"""

import base64
import json
import secrets
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.lab.base import Lab, LabError, run
from tests.lab.cgroups import Cgroups
from tests.lab.install import KUBERNETES_BIN
from tests.lab.namespaces import Namespaces
from tests.lab.rootfs import BUSYBOX, PAUSE, PYTHON, archive

# The API server finds the kubelet by resolving this.
NODE = "localhost"
GPUS = 4
GPU_PRODUCT = "NVIDIA-A100-SXM4-80GB"
SERVICE_ACCOUNT = "jcs"
FEATURES = "DRAExtendedResource=true"  # On by default from 1.36.

BRIDGE, NODE_ADDRESS, POD_NETWORK = "pods", "10.88.0.1", "10.88.0.0/24"
# The node's programs write here whatever they are told, so they get empty folders in place of the machine's.
PRIVATE_FOLDERS = ("/run", "/var/lib", "/var/log")
# The kubelet sets these, and no namespace keeps that from the machine. It gets plain files in their place.
SHIELDED_SYSCTLS = (
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
)

CONTAINERD_CONF = """
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
# One would create a folder in /opt, the other load a kernel module.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
grpc.address = "{socket}"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
# Lowering the score takes a capability that root may lack.
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "{folder}/cni"
"""


@dataclass(frozen=True)
class Namespace:
    name: str
    kubeconfig: Path
    claim: str


class Kubernetes(Lab):
    """Pods can mount the folder `shared` as a hostPath."""

    def __init__(self, shared):
        self.shared = Path(shared)
        if any(self.shared.resolve().is_relative_to(folder) for folder in PRIVATE_FOLDERS):
            raise LabError(f"The node cannot see {shared}: it has its own {', '.join(PRIVATE_FOLDERS)}.")

    def _start(self):
        self.shared.mkdir(parents=True, exist_ok=True)
        self._port = self.free_port()
        self._runtime_socket = self.folder / "containerd.sock"
        self._make_credentials()
        self._namespaces = Namespaces(self, "net", "pid", "ipc", "uts", setup=self._setup(), cgroups=Cgroups(self))
        self._start_api_server()
        self._start_runtime()
        self.wait_for("the API server", lambda: self.kubectl("get", "--raw=/readyz"))
        self._start_controllers()
        self._start_kubelet()
        self._add_gpus()
        self.wait_for("the default namespace", lambda: self._accepts_pods("default"))

    def kubectl(self, *arguments, input=None):  # noqa: A002
        env = {"KUBECONFIG": self.kubeconfig, "HOME": self.folder}
        return run(KUBERNETES_BIN / "kubectl", *arguments, env=env, input=input)

    def new_namespace(self, role_yaml):
        """Its kubeconfig may do only what the Role in `role_yaml` allows. Other documents in there are ignored."""
        name, claim = f"test-{secrets.token_hex(4)}", "work"
        (role,) = (each for each in yaml.safe_load_all(role_yaml) if each and each["kind"] == "Role")
        volume_path = self.folder / "volumes" / name
        volume_path.mkdir(parents=True)
        volume_path.chmod(0o777)
        rbac = "rbac.authorization.k8s.io"
        size = {"storage": "10Gi"}
        volume = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        items = [
            _object("Namespace", name),
            _object("ServiceAccount", SERVICE_ACCOUNT),
            _object("Role", SERVICE_ACCOUNT, apiVersion=f"{rbac}/v1", rules=role.get("rules")),
            _object(
                "RoleBinding",
                SERVICE_ACCOUNT,
                apiVersion=f"{rbac}/v1",
                roleRef={"apiGroup": rbac, "kind": "Role", "name": SERVICE_ACCOUNT},
                subjects=[{"kind": "ServiceAccount", "name": SERVICE_ACCOUNT, "namespace": name}],
            ),
            _object("PersistentVolume", name, spec=volume | {"capacity": size, "hostPath": {"path": str(volume_path)}}),
            _object(
                "PersistentVolumeClaim", claim, spec=volume | {"resources": {"requests": size}, "volumeName": name}
            ),
        ]
        self.kubectl("create", "-n", name, "--validate=false", "-f", "-", input=yaml.safe_dump_all(items))
        self.wait_for("the claim", lambda: self._get("pvc", claim, "-n", name)["status"]["phase"] == "Bound")
        self.wait_for("the namespace", lambda: self._accepts_pods(name))
        token = self.kubectl("create", "token", SERVICE_ACCOUNT, "-n", name, "--duration=24h").strip()
        return Namespace(name, self._write_kubeconfig(name, token), claim)

    @contextmanager
    def webhook(self, name, namespace, resource):
        """Sends the namespace's new pods or jobs to `admission_webhook.py`. It is down until `start()` is called."""
        port, rule = self.free_port(), {"apiGroups": ["", "batch"], "apiVersions": ["v1"], "operations": ["CREATE"]}
        hook = {
            "name": f"{name}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule | {"resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "clientConfig": {
                "url": f"https://127.0.0.1:{port}",
                "caBundle": base64.b64encode(self._certificate.read_bytes()).decode(),
            },
        }
        kind, daemons = "MutatingWebhookConfiguration", []
        body = _object(kind, name, apiVersion="admissionregistration.k8s.io/v1", webhooks=[hook])
        self.kubectl("create", "--validate=false", "-f", "-", input=json.dumps(body))

        def start():
            command = (sys.executable, "-P", Path(__file__).with_name("admission_webhook.py"))
            daemons.append(self._namespaces.spawn(name, *command, port, self._certificate, self._key))
            self.wait_for("the webhook", lambda: "listening" in daemons[0].log.read_text())

        try:
            yield start
        finally:
            self.kubectl("delete", kind, name)
            for daemon in daemons:
                self.dismiss(daemon)

    def _get(self, *arguments):
        return json.loads(self.kubectl("get", "--output=json", *arguments))

    def _accepts_pods(self, namespace):
        return self.kubectl("get", "-n", namespace, "serviceaccount/default", "configmap/kube-root-ca.crt")

    def _make_credentials(self):
        # One self-signed pair is the authority, the server's and the client's certificate, and signs the tokens.
        self._certificate, self._key = self.folder / "tls.crt", self.folder / "tls.key"
        run(
            *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "7", "-subj", "/CN=lab"),
            *("-addext", f"subjectAltName=DNS:{NODE},IP:127.0.0.1"),
            *("-addext", "keyUsage=digitalSignature,keyEncipherment,keyCertSign"),
            *("-out", self._certificate, "-keyout", self._key),
        )
        token = secrets.token_hex(16)
        self._tokens = self.write("tokens.csv", f"{token},admin,admin,system:masters\n", 0o600)
        self.kubeconfig = self._write_kubeconfig("default", token)

    def _write_kubeconfig(self, namespace, token):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority-data": base64.b64encode(self._certificate.read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": token}}],
        }
        return self.write(f"{namespace}.kubeconfig", yaml.safe_dump(config), 0o600)

    def _setup(self):
        lines = [
            f"ip link add {BRIDGE} up type bridge",
            f"ip address add {NODE_ADDRESS}/24 dev {BRIDGE}",
            *(f"mount -t tmpfs tmpfs {folder}" for folder in PRIVATE_FOLDERS),
        ]
        for name in SHIELDED_SYSCTLS:
            stand_in = self.write(f"sysctl/{name}", Path("/proc/sys", name).read_text())
            lines.append(f"mount --bind {stand_in} /proc/sys/{name}")
        # The kubelet needs this. It shares nothing with the machine, whose mounts were copied as private ones.
        return "\n".join([*lines, "mount --make-rshared /"])

    def _spawn(self, program, **options):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        flags += [] if program == "etcd" else [f"--feature-gates={FEATURES}"]
        self._namespaces.spawn(program, KUBERNETES_BIN / program, *flags)

    def _start_api_server(self):
        etcd = "http://127.0.0.1:2379"
        self._spawn("etcd", data_dir="etcd", listen_client_urls=etcd, advertise_client_urls=etcd, unsafe_no_fsync=True)
        self._spawn(
            "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            # The same port inside and out, so that one kubeconfig serves both.
            secure_port=self._port,
            advertise_address=NODE_ADDRESS,
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.96.0.0/24",
            tls_cert_file=self._certificate,
            tls_private_key_file=self._key,
            token_auth_file=self._tokens,
            client_ca_file=self._certificate,
            authorization_mode="RBAC",
            service_account_issuer="https://localhost",
            service_account_key_file=self._certificate,
            service_account_signing_key_file=self._key,
            kubelet_client_certificate=self._certificate,
            kubelet_client_key=self._key,
            kubelet_preferred_address_types="Hostname",
        )
        self._namespaces.publish(self._port, self._port)

    def _start_controllers(self):
        common = {"kubeconfig": self.kubeconfig, "secure_port": 0, "leader_elect": False}
        self._spawn("kube-scheduler", **common)
        self._spawn(
            "kube-controller-manager",
            **common,
            root_ca_file=self._certificate,
            service_account_private_key_file=self._key,
            flex_volume_plugin_dir=self.folder / "volume-plugins",
            # A claim that comes before its volume is known waits this long.
            pvclaimbinder_sync_period="1s",
        )

    def _start_runtime(self):
        bridge = {"type": "bridge", "bridge": BRIDGE, "ipam": {"type": "host-local", "subnet": POD_NETWORK}}
        self.write("cni/pods.conflist", json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}))
        conf = CONTAINERD_CONF.format(folder=self.folder, socket=self._runtime_socket, pause=PAUSE)
        self._namespaces.spawn("containerd", "containerd", "--config", self.write("containerd.toml", conf))
        self.wait_for("containerd", self._runtime_socket.exists)
        for image in (PAUSE, BUSYBOX, PYTHON):
            self._namespaces.run("ctr", "-a", self._runtime_socket, "-n", "k8s.io", "images", "import", archive(image))

    def _start_kubelet(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "address": "127.0.0.1",
            "healthzPort": 0,
            "readOnlyPort": 0,
            "authentication": {
                "x509": {"clientCAFile": str(self._certificate)},
                "anonymous": {"enabled": False},
                "webhook": {"enabled": False},
            },
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": f"unix://{self._runtime_socket}",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": False,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "resolvConf": str(self.write("resolv.conf", "")),
            "volumePluginDir": str(self.folder / "volume-plugins"),
            # A full disk must cost neither pods nor images, which could not be pulled again.
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "nodeStatusUpdateFrequency": "1s",
        }
        self._spawn(
            "kubelet",
            config=self.write("kubelet.yaml", yaml.safe_dump(config)),
            kubeconfig=self.kubeconfig,
            root_dir=self.folder / "kubelet",
            cert_dir=self.folder / "kubelet-certificates",
            hostname_override=NODE,
            node_ip=NODE_ADDRESS,
            node_labels=f"nvidia.com/gpu.product={GPU_PRODUCT}",
        )

    def _add_gpus(self):
        patch = json.dumps({"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}})
        self.wait_for("the node", lambda: self.kubectl("patch", "node", NODE, "--subresource=status", "-p", patch))

        def usable():
            node = self._get("node", NODE)
            conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
            gpus = node["status"]["allocatable"].get("nvidia.com/gpu")
            return conditions["Ready"] == "True" and gpus == str(GPUS) and not node["spec"].get("taints")

        self.wait_for("a ready node with GPUs", usable)


def _object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}} | fields
