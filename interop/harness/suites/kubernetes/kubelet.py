"""A stand-in for every node's kubelet: it runs and probes the pods that are scheduled, and reports on them."""

import ssl
import threading
import time
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path
from typing import Self

from ...deployment import Host
from ...namespaces import Router
from ...process import HarnessError, run_tool
from ...wire import Json
from .api import Api
from .container import Container

DNS_ADDRESS = "10.78.1.10"

# Probes come from it. It is a public one, as on many rented machines.
_NODE_ADDRESS = "192.0.2.77"


class Kubelet:
    """No pod of the chart should exit by itself or fail its liveness, so it restarts none, and notes that instead."""

    def __init__(self, api: Api, router: Router, sprocket: Path, directory: Path) -> None:
        directory.mkdir()
        self.api, self.sprocket, self.directory = api, sprocket, directory
        self.pods: list[Pod] = []
        self.problems: list[str] = []
        self.router = router
        self._adding = threading.Lock()
        run_tool(["ip", "address", "add", f"{_NODE_ADDRESS}/32", "dev", "lo"])

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        for pod in self.pods:
            pod.lose()

    def add_host(self) -> Host:
        with self._adding:
            return self.router.add_host()

    def resolv_conf(self, namespace: str) -> Path:
        path = self.directory / f"{namespace}.resolv.conf"
        search = f"{namespace}.svc.cluster.local svc.cluster.local cluster.local"
        with self._adding:
            if not path.exists():
                path.write_text(f"nameserver {DNS_ADDRESS}\nsearch {search}\noptions ndots:5\n")
        return path

    def _watch(self) -> None:
        known: dict[str, Pod] = {}
        with suppress(OSError, HTTPException):
            for event in self.api.watch("/api/v1/pods"):
                manifest = event["object"]
                if event["type"] == "ERROR":
                    self.problems.append(f"the watch of pods has ended: {manifest}")
                    return
                uid = manifest["metadata"]["uid"]
                if uid not in known and "nodeName" in manifest["spec"]:
                    known[uid] = Pod(self, manifest)
                    self.pods.append(known[uid])
                if uid in known and "deletionTimestamp" in manifest["metadata"]:
                    known[uid].deleted.set()


class Pod:
    """One life of a pod, with an address that no other has had. Its times are monotonic, and 0 until they come."""

    def __init__(self, kubelet: Kubelet, manifest: Json) -> None:
        self.manifest = manifest
        self.name: str = manifest["metadata"]["name"]
        self.namespace: str = manifest["metadata"]["namespace"]
        self.path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self.host = kubelet.add_host()
        self.deleted = threading.Event()
        self.is_ready = False
        self.ready_at = self.stopping_at = self.stopped_at = 0.0
        self._kubelet = kubelet
        self._is_lost = False
        self._started = threading.Event()
        threading.Thread(target=self._live, daemon=True).start()

    def execute(self, *command: str) -> str:
        return self.container.execute(self.process, list(command))

    def sprocket(self, *arguments: str) -> str:
        return self.execute(*self.container.spec["command"], *arguments)

    def lose(self) -> None:
        """As when its node loses power: no peer is told, nor is Kubernetes."""
        self._started.wait()
        if not self._is_lost and hasattr(self, "process"):
            self._is_lost, self.is_ready = True, False
            self._unplug()
            self.process.kill()

    def http_get(self, path: str, port: str, seconds: float = 10, tls: ssl.SSLContext | None = None) -> tuple[int, str]:
        (number,) = (found["containerPort"] for found in self.container.spec["ports"] if found["name"] == port)
        connect = partial(HTTPSConnection, context=tls) if tls else HTTPConnection
        source = (_NODE_ADDRESS, 0) if path.startswith(("/healthz", "/readyz")) else None
        try:
            with closing(connect(self.host.address, number, timeout=seconds, source_address=source)) as connection:
                connection.request("GET", path, headers={"User-Agent": "kube-probe/1.34"})
                reply = connection.getresponse()
                return reply.status, reply.read().decode()
        except (OSError, HTTPException) as error:
            return 0, str(error)

    def _live(self) -> None:
        kubelet = self._kubelet
        try:
            directory = kubelet.directory / self.namespace / f"{self.name}-{self.host.address}"
            directory.mkdir(parents=True)
            resolv_conf = kubelet.resolv_conf(self.namespace)
            manifest = self.manifest | {"status": {"hostIP": _NODE_ADDRESS}}
            self.container = Container(kubelet.api, manifest, self.host, directory, kubelet.sprocket, resolv_conf)
            self.process = self.container.start()
            self._started.set()
            self._report("Running")
            self._probe()
            if not self._is_lost:
                self._terminate()
        except (HarnessError, OSError, KeyError) as error:
            if not self._is_lost:
                kubelet.problems.append(f"{self.namespace}/{self.name}: {error}")
        finally:
            self._started.set()

    def _probe(self) -> None:
        """Until the pod is deleted."""
        startup, liveness, readiness = (_Probe(self, kind) for kind in ("startup", "liveness", "readiness"))
        while not (self.deleted.wait(0.1) or self._is_lost):
            if not self.process.is_running():
                raise self.process.error(f"exit status {self.process.exit_status()}")
            vital = liveness if startup.holds else startup
            vital.run_if_due()
            if vital.has_failed:
                raise self.process.error(f"the probe {vital.spec} failed")
            if startup.holds:
                readiness.run_if_due()
            if readiness.holds != self.is_ready and not self._is_lost:
                self.is_ready = readiness.holds
                self.ready_at = self.ready_at or time.monotonic()
                self._report("Running")

    def _terminate(self) -> None:
        """In the kubelet's order: the pod's network goes before Kubernetes hears that the process has ended."""
        self.stopping_at = time.monotonic()
        if hook := self.container.spec.get("lifecycle", {}).get("preStop"):
            time.sleep(hook["sleep"]["seconds"])
        self.process.stop(self.manifest["spec"]["terminationGracePeriodSeconds"])
        self.is_ready, self.stopped_at = False, time.monotonic()
        self._unplug()
        self._report("Succeeded")
        self._kubelet.api.call("DELETE", self.path, {"gracePeriodSeconds": 0})

    def _unplug(self) -> None:
        run_tool([*self.host.launcher, "ip", "address", "flush", "dev", "eth0"])

    def _report(self, phase: str) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        ready = {"type": "Ready", "status": str(self.is_ready), "lastTransitionTime": now}
        status = {"phase": phase, "podIP": self.host.address, "conditions": [ready]}
        self._kubelet.api.call("PATCH", f"{self.path}/status", {"status": status})


class _Probe:
    def __init__(self, pod: Pod, kind: str) -> None:
        self.spec = pod.container.spec[f"{kind}Probe"]
        self.holds = self.has_failed = False
        self._pod = pod
        self._due = time.monotonic() + self.spec.get("initialDelaySeconds", 0)
        self._successes = self._failures = 0

    def run_if_due(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self.spec["periodSeconds"]
        request = self.spec["httpGet"]
        if 200 <= self._pod.http_get(request["path"], request["port"], self.spec["timeoutSeconds"])[0] < 400:
            self._successes, self._failures = self._successes + 1, 0
        else:
            self._successes, self._failures = 0, self._failures + 1
        self.has_failed = self._failures >= self.spec["failureThreshold"]
        self.holds = not self.has_failed and (self.holds or self._successes >= self.spec["successThreshold"])
