"""A client of the Kubernetes API."""

import json
import ssl
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPSConnection
from pathlib import Path

from ...network import LOOPBACK
from ...process import HarnessError
from ...wire import Json

PORT = 6443


@dataclass(frozen=True)
class Api:
    authority: Path
    token: str

    def get(self, path: str) -> Json:
        return json.loads(self.call("GET", path))

    def call(self, method: str, path: str, body: Json = None) -> bytes:
        """A PATCH is a JSON merge patch."""
        with closing(self._request(method, path, body, 60)) as connection:
            reply = connection.getresponse()
            answer = reply.read()
        if reply.status >= 300:
            raise HarnessError(f"{method} {path} got {reply.status}: {answer.decode():.600}")
        return answer

    def watch(self, path: str) -> Iterator[Json]:
        """Events, until the server goes."""
        with closing(
            self._request("GET", f"{path}?watch=true&resourceVersion=0&timeoutSeconds=86400", None, None)
        ) as connection:
            yield from map(json.loads, connection.getresponse())

    def kubeconfig(self) -> Json:
        server = {"server": f"https://{LOOPBACK}:{PORT}", "certificate-authority": str(self.authority)}
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }

    def _request(self, method: str, path: str, body: Json, seconds: float | None) -> HTTPSConnection:
        context = ssl.create_default_context(cafile=self.authority)
        connection = HTTPSConnection(LOOPBACK, PORT, timeout=seconds, context=context)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": kind}
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        return connection
