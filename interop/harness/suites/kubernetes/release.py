"""A Helm release of the chart, in a namespace of its own that enforces the `restricted` Pod Security level."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from ...process import HarnessError
from ...wire import Json
from .control_plane import Kubernetes
from .kubelet import Pod
from .tools import CHART

# What the names of the release's objects begin with.
NAME = "mq-sprocket"
IMAGE = {"image": {"repository": "registry.example/sprocket"}}

_PATIENCE_SECONDS = 420


class Release:
    """Leaving a `with` block ends its pods."""

    def __init__(self, kubernetes: Kubernetes, namespace: str) -> None:
        self.kubernetes, self.namespace = kubernetes, namespace
        self.directory = kubernetes.directory / namespace
        self.directory.mkdir()
        self._values: list[str] = []
        self._files = 0
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        kubernetes.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for pod in self.lives():
            pod.lose()
        self.kubernetes.kubelet.problems.clear()
        # For their node ports.
        self.kubernetes.api.call("DELETE", f"/api/v1/namespaces/{self.namespace}/services")

    def helm(self, *arguments: str | Path) -> str:
        return self.kubernetes.run("helm", f"--namespace={self.namespace}", *arguments)

    def kubectl(self, *arguments: str | Path) -> str:
        return self.kubernetes.run("kubectl", f"--namespace={self.namespace}", *arguments)

    def values_files(self, *values: Json) -> list[str]:
        """Helm's options for these values, of which later ones win."""
        self._files += 1
        files = [self.directory / f"values-{self._files}-{number}.json" for number in range(len(values) + 1)]
        for file, content in zip(files, (IMAGE, *values), strict=True):
            file.write_text(json.dumps(content))
        return [f"--values={file}" for file in files]

    def apply(self, *values: Json) -> str:
        """Installs or upgrades, with these values on top of those that were applied before. Returns the notes."""
        options = [*self._values, *self.values_files(*values)]
        notes = self.helm("upgrade", "--install", "mq", CHART, *options)
        self._values = options
        return notes

    def host(self, service: str) -> str:
        return f"{service}.{self.namespace}.svc.cluster.local"

    def items(self, kind: str) -> list[Json]:
        return list(self.item(kind, "")["items"])

    def item(self, kind: str, name: str) -> Json:
        group = "apis/apps" if kind == "statefulsets" else "api"
        return self.kubernetes.api.get(f"/{group}/v1/namespaces/{self.namespace}/{kind}/{name}")

    def cluster_ip(self, service: str) -> str:
        return str(self.item("services", service)["spec"]["clusterIP"])

    def lives(self) -> list[Pod]:
        """Every pod that has run, oldest first."""
        return [pod for pod in self.kubernetes.kubelet.pods if pod.namespace == self.namespace]

    def pods(self) -> dict[str, Pod]:
        """The latest of each name."""
        return {pod.name: pod for pod in self.lives()}

    def evict(self, pod: Pod) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        self.kubernetes.api.call("POST", f"{pod.path}/eviction", eviction)

    def await_rollout(self) -> None:
        """Until every pod is of its StatefulSet's latest revision, and ready."""
        self.wait("the pods are up to date and ready", self._has_rolled_out)

    def _has_rolled_out(self) -> bool:
        if not all(pod.is_ready and not pod.deleted.is_set() for pod in self.pods().values()):
            return False
        return all(
            found["status"].get("observedGeneration") == found["metadata"]["generation"]
            and all(found["status"].get(n) == found["spec"]["replicas"] for n in ("updatedReplicas", "readyReplicas"))
            for found in self.items("statefulsets")
        )

    def wait(self, promise: str, holds: Callable[[], object]) -> None:
        """Gives up at once if a pod fails."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not (problems := self.kubernetes.kubelet.problems) and not holds():
            if time.monotonic() > deadline:
                reasons = {name: pod.http_get("/readyz", "http") for name, pod in self.pods().items()}
                events = self.kubectl("get", "events", "--field-selector=type=Warning")
                raise HarnessError(f"expected that {promise}: {reasons}\n{events}")
            time.sleep(0.3)
        if problems:
            raise HarnessError("\n".join(problems))
