"""Kubernetes in a network namespace: all of it real but the kubelet.

The namespace is every node at once. It has their addresses, routes between the pods, and holds kube-proxy's rules.
"""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ... import namespaces
from ...network import LOOPBACK
from ...process import Command, HarnessError, Process, run_tool
from ...secured import Certificates
from ...wire import Json
from .api import PORT, Api
from .kubelet import DNS_ADDRESS, Kubelet

ZONES = ("zone-a", "zone-b", "zone-c")
ZONE_LABEL = "topology.kubernetes.io/zone"
# The nodes' addresses, two in each zone.
NODES = {f"node-{n}": f"10.78.0.{n + 1}" for n in range(6)}

_CONTROLLERS = "statefulset,endpointslice,disruption,persistentvolume-binder,pvc-protection,garbagecollector"
_VOLUMES_PER_ZONE_AND_CLASS = 12

# With the 30 s of caching that clusters commonly have.
_COREFILE = """cluster.local {{
    bind {address}
    kubernetes cluster.local {{
        kubeconfig {kubeconfig} test
        ttl 30
    }}
    cache 30
}}
"""

# It stands in for the Prometheus operator's, and checks no field.
_SERVICE_MONITORS = {
    "metadata": {"name": "servicemonitors.monitoring.coreos.com"},
    "spec": {
        "group": "monitoring.coreos.com",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "scope": "Namespaced",
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


@dataclass(frozen=True)
class Kubernetes:
    directory: Path
    tools: Path
    api: Api
    kubelet: Kubelet
    certificates: Certificates

    def run(self, tool: str, *arguments: str | Path) -> str:
        """Helm or kubectl."""
        files = [f"HOME={self.directory}", f"KUBECONFIG={self.directory / 'kubeconfig'}"]
        return run_tool(["env", "--ignore-environment", *files, self.tools / tool, *arguments])


@contextmanager
def running(tools: Path, sprocket: Path, directory: Path) -> Iterator[Kubernetes]:
    certificates = Certificates.make(directory / "certificates")
    api = Api(certificates.authority, secrets.token_hex())
    kubeconfig = directory / "kubeconfig"
    kubeconfig.touch(0o600)
    kubeconfig.write_text(json.dumps(api.kubeconfig()))
    (directory / "tokens").write_text(f"{api.token},test,test,system:masters\n")
    (directory / "Corefile").write_text(_COREFILE.format(address=DNS_ADDRESS, kubeconfig=kubeconfig))

    with namespaces.router() as router, ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, directory / "volumes", ignore_errors=True)

        def start(program: str, options: Command) -> Process:
            process = Process([tools / program, *options], directory / f"{program}.log")
            cleanup.callback(process.kill)
            return process

        # A packet for a pod that has gone vanishes, as in most clusters, because this host forwards nothing.
        run_tool(["ip", "route", "add", "default", "via", router.add_host().address])
        for address in (*NODES.values(), DNS_ADDRESS):
            run_tool(["ip", "address", "add", address, "dev", "lo"])

        start("etcd", [f"--data-dir={directory / 'volumes' / 'etcd'}"])
        start("kube-apiserver", _api_server_options(certificates)).wait_until("the API server", lambda: _is_ready(api))
        client, alone = f"--kubeconfig={kubeconfig}", ["--leader-elect=false", "--secure-port=0"]
        start("kube-controller-manager", [client, *alone, f"--controllers={_CONTROLLERS}"])
        start("kube-scheduler", [client, *alone])
        start("coredns", ["-conf", directory / "Corefile"])
        api.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _SERVICE_MONITORS)
        _add_nodes(api)
        _add_volumes(api, directory / "volumes")
        # The size of the connection table is the whole machine's, so it is left alone.
        node = ["--hostname-override=node-0", "--nodeport-addresses=10.78.0.0/24", "--conntrack-max-per-core=0"]
        start("kube-proxy", [client, "--proxy-mode=nftables", *node])
        kubelet = cleanup.enter_context(Kubelet(api, router, sprocket, directory / "pods"))
        yield Kubernetes(directory, tools, api, kubelet, certificates)


def _api_server_options(certificates: Certificates) -> list[str]:
    return [
        f"--etcd-servers=http://{LOOPBACK}:2379",
        f"--bind-address={LOOPBACK}",
        f"--secure-port={PORT}",
        f"--advertise-address={NODES['node-0']}",
        f"--tls-cert-file={certificates.certificate}",
        f"--tls-private-key-file={certificates.key}",
        "--token-auth-file=tokens",
        "--authorization-mode=RBAC",
        "--service-account-issuer=test",
        f"--service-account-key-file={certificates.key}",
        f"--service-account-signing-key-file={certificates.key}",
        "--service-cluster-ip-range=10.96.0.0/16",
        # The cache needs reports of progress that this etcd is too old to give.
        "--watch-cache=false",
        # No controller runs that would take a new node's taint off.
        "--disable-admission-plugins=TaintNodesByCondition",
    ]


def _is_ready(api: Api) -> bool:
    with suppress(HarnessError, OSError):
        return api.call("GET", "/readyz") == b"ok"
    return False


def _add_nodes(api: Api) -> None:
    for number, (name, address) in enumerate(NODES.items()):
        labels = {"kubernetes.io/hostname": name, ZONE_LABEL: ZONES[number % len(ZONES)]}
        status = {
            "allocatable": {"cpu": "16", "memory": "64Gi", "pods": "110"},
            "addresses": [{"type": "InternalIP", "address": address}],
        }
        api.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})


def _add_volumes(api: Api, directory: Path) -> None:
    """A default class with volumes in every zone, and a class for each zone. A volume is a directory."""
    for name in ("standard", *ZONES):
        is_default = {"storageclass.kubernetes.io/is-default-class": json.dumps(name == "standard")}
        kind = {"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}
        metadata = {"name": name, "annotations": is_default}
        api.call("POST", "/apis/storage.k8s.io/v1/storageclasses", {"metadata": metadata, **kind})
    for zone in ZONES:
        for storage_class in ("standard", zone):
            for number in range(_VOLUMES_PER_ZONE_AND_CLASS):
                path = directory / f"{storage_class}-{zone}-{number}"
                api.call("POST", "/api/v1/persistentvolumes", _volume(path, storage_class, zone))


def _volume(path: Path, storage_class: str, zone: str) -> Json:
    in_zone = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
    spec = {
        "storageClassName": storage_class,
        "capacity": {"storage": "100Gi"},
        "accessModes": ["ReadWriteOnce"],
        "hostPath": {"path": str(path)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
    }
    return {"metadata": {"name": path.name}, "spec": spec}
