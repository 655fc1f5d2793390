"""The default form, running."""

import json
import shutil
from contextlib import closing
from functools import partial

from ...wire import Connection, Frame, from_fastjson
from ..clusters.checks import eventually, expect, expect_equal
from . import secured
from .application import Application
from .control_plane import Kubernetes
from .forms import LOAD_BALANCERS
from .manifests import expect_refusal
from .release import NAME, Release

_POD = f"{NAME}-0"
_GET_CLUSTER_INFO = 106


def one_node_keeps_messages_and_settings(kubernetes: Kubernetes, classpath: str) -> str:
    with Release(kubernetes, "one-node") as release:
        notes = release.apply()
        release.await_rollout()
        (command,) = (line.partition(" -- ")[2] for line in notes.splitlines() if f"exec {_POD} -- " in line)
        eventually(lambda: release.pods()[_POD].execute(*command.split()))

        with Application(release, classpath) as application:
            application.start(["broker-a"])
            _sprocket(release, "config", "set", "fileReservedTime=24", "--yes")
            _restart(release)
            expect_equal("a run-time change after a restart", "24", _setting(release, "fileReservedTime"))

            release.apply({"broker": {"settings": {"fileReservedTime": 48, "maxCommitLogSize": 20 << 30}}})
            release.await_rollout()
            expect_equal("a setting that the values changed later", "48", _setting(release, "fileReservedTime"))
            expect_equal("a large number", str(20 << 30), _setting(release, "maxCommitLogSize"))
            application.await_acknowledgements(["broker-a"])
            summary = application.settle()
            application.expect_stored(1)

            # The ledger can fail: it notices a volume that has been emptied.
            pod = release.pods()[_POD]
            pod.lose()
            shutil.rmtree(pod.container.source_of("/var/lib/sprocket"))
            _restart(release, "--force")
            eventually(lambda: _sprocket(release, "topic", "create", application.topic))
            eventually(lambda: expect_refusal("not in that place", lambda: application.check_stored("broker-a", 1)))
            return summary


def one_node_serves_outside(kubernetes: Kubernetes, classpath: str) -> str:
    with Release(kubernetes, "one-node-secured") as release, secured.serving(release, classpath) as application:
        application.start(["broker-a"])
        return application.settle()


def one_node_is_behind_a_proxy(kubernetes: Kubernetes, _classpath: str) -> str:
    """No load balancer is here, so the harness connects to the outside Services as one would."""
    with Release(kubernetes, "proxied") as release:
        release.apply(LOAD_BALANCERS)
        release.await_rollout()

        def ask(service: str, port: int, client: str) -> Frame:
            with closing(_Proxied(port, release.cluster_ip(service), client)) as connection:
                return connection.call(Frame(_GET_CLUSTER_INFO, {}))

        for service, told in ((NAME, release.host(_POD)), (f"{NAME}-outside", f"{_POD}.mq.example")):
            brokers = from_fastjson(eventually(partial(ask, service, 9876, "10.1.1.1")).body)["brokerAddrTable"]
            expect_equal(f"the broker by {service}", {"0": f"{told}:10911"}, brokers["broker-a"]["brokerAddrs"])
        for service, port in ((f"{NAME}-outside", 9876), (f"{_POD}-outside", 10911)):
            remark = eventually(partial(ask, service, port, "203.0.113.9")).remark
            expect("203.0.113.9" in remark, f"{service} refuses a public client by its own address: {remark}")
    return ""


class _Proxied(Connection):
    def __init__(self, port: int, host: str, client: str) -> None:
        super().__init__(port, host, 10)
        self._socket.sendall(f"PROXY TCP4 {client} {host} 40000 {port}\r\n".encode())


def _sprocket(release: Release, *arguments: str) -> str:
    return release.pods()[_POD].sprocket(*arguments)


def _setting(release: Release, key: str) -> str:
    (server,) = json.loads(eventually(lambda: _sprocket(release, "config", "get", key, "--json"))).values()
    return str(server[key])


def _restart(release: Release, *options: str) -> None:
    former = release.pods()[_POD]
    release.kubectl("delete", "pod", _POD, "--wait=false", *options)
    release.wait("the pod is replaced", lambda: release.pods()[_POD] is not former)
    release.await_rollout()
