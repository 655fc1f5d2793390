"""Name servers with the controller, and replica sets, running."""

import time
from collections.abc import Iterable
from itertools import pairwise

from ..clusters.checks import eventually, expect, expect_equal, soon
from . import secured
from .application import Application
from .control_plane import ZONE_LABEL, Kubernetes
from .forms import CLUSTER, ZONED
from .kubelet import Pod
from .manifests import expect_refusal
from .release import NAME, Release

_SETS = ("broker-a", "broker-b")
# As often as the Java scenarios' clients ask.
_QUICK = {"cluster": {"routeRefreshSeconds": 1}}


def cluster_is_upgraded_and_fails_over(kubernetes: Kubernetes, classpath: str) -> str:
    with Release(kubernetes, "cluster") as release:
        release.apply(CLUSTER, _QUICK)
        release.await_rollout()
        for component, zones in (("broker", [1, 1, 2]), ("namesrv", [1, 1, 1])):
            pods = _of(component, release.lives())
            expect_equal(f"the nodes with a {component}", len(pods), len({_node(pod) for pod in pods}))
            taken = [_zone(kubernetes, pod) for pod in pods]
            expect_equal(f"the {component} pods in each zone", zones, sorted(map(taken.count, set(taken))))
        with Application(release, classpath) as application:
            application.start(_SETS)
            figures = [_upgrade(release, application), _fail_over(release, application)]
            _cut_a_slave_off(release, application)
            _scale_out(release, application)
            status = release.pods()[f"{NAME}-broker-0"].sprocket("cluster")
            expect("leader" in status, f"a command in a pod may ask the controller: {status}")
            figures.append(application.settle())
            application.expect_stored(2)
            return "; ".join(figures)


def cluster_is_upgraded_at_default_timings(kubernetes: Kubernetes, classpath: str) -> str:
    with Release(kubernetes, "default-timings") as release:
        release.apply(CLUSTER)
        release.await_rollout()
        with Application(release, classpath, ["-Dinterop.pollNameServerInterval=30000"]) as application:
            application.start(_SETS)
            figures = [step(release, application) for step in (_upgrade, _stop_every_master, _fail_over)]
            figures.append(application.settle())
            application.expect_stored(2)
            return "; ".join(figures)


def secured_cluster_serves_outside(kubernetes: Kubernetes, classpath: str) -> str:
    with Release(kubernetes, "secured") as release:
        with secured.serving(release, classpath, CLUSTER, _QUICK, ZONED) as application:
            application.start(_SETS)
            figures = [_evict(release, application), application.settle()]
        zones = [_zone(kubernetes, release.pods()[f"{NAME}-broker-{n}"]) for n in range(4)]
        expect_equal("the brokers' zones", ["zone-a", "zone-b", "zone-c", "zone-a"], zones)
        return "; ".join(figures)


def _upgrade(release: Release, application: Application) -> str:
    before, first, start = release.pods(), application.ledger().begun, time.monotonic()
    release.apply({"image": {"tag": "next"}})
    release.await_rollout()
    seconds = time.monotonic() - start
    application.await_acknowledgements(_SETS)
    for component in ("broker", "namesrv"):
        # When each was away, in the order of the rollout.
        away = sorted((pod.stopping_at, release.pods()[pod.name].ready_at) for pod in _of(component, before.values()))
        expect(away[0][0] > start, f"every {component} pod was replaced")
        expect(all(one[1] < other[0] for one, other in pairwise(away)), f"one {component} is away at a time: {away}")
    return f"upgrade in {seconds:.0f} s: {_expect_no_failure(application, first)}"


def _evict(release: Release, application: Application) -> str:
    """As when two masters' nodes are drained together."""
    one, other = (application.master_of(name) for name in _SETS)
    first = application.ledger().begun
    eventually(lambda: release.evict(one))
    expect_refusal("disruption budget", lambda: release.evict(other))
    _await_replacement(release, application, one)
    # These clients ask for routes so often that they would seldom notice otherwise.
    expect(one.stopped_at - one.stopping_at >= 6, "the master's pod stays 5 s longer than a route refresh")
    return f"eviction: {_expect_no_failure(application, first)}"


def _fail_over(release: Release, application: Application) -> str:
    master = application.master_of(_SETS[0])
    first = application.ledger().begun
    master.lose()
    application.await_acknowledgements(_SETS)
    release.kubectl("delete", "pod", master.name, "--force")
    _await_replacement(release, application, master)
    return f"lost node: {application.failures_since(first)} sends failed"


def _cut_a_slave_off(release: Release, application: Application) -> None:
    """Readiness, which rollouts and evictions wait for, ends when a replica is out of sync."""
    master, router = application.master_of(_SETS[1]), release.kubernetes.kubelet.router
    (slave,) = (pod for n in (2, 3) if (pod := release.pods()[f"{NAME}-broker-{n}"]) is not master)
    router.cut(master.host, [slave.host])
    soon("the slave is not ready", lambda: not slave.is_ready)
    expect(master.is_ready, "the master stays ready")
    router.heal()
    release.await_rollout()


def _stop_every_master(release: Release, application: Application) -> str:
    """What a StatefulSet for each replica set could do. It also shows that failed sends are counted."""
    masters = [application.master_of(name) for name in _SETS]
    first = application.ledger().begun
    release.kubectl("delete", "pod", "--wait=false", *(master.name for master in masters))
    _await_replacement(release, application, *masters)
    expect(failures := application.failures_since(first), "sends fail while no master is where clients think")
    return f"every master at once: {failures} sends failed"


def _scale_out(release: Release, application: Application) -> None:
    before = release.pods()
    release.apply({"cluster": {"replicaSets": 3}})
    release.await_rollout()
    expect(before.items() <= release.pods().items(), "no pod restarts for another replica set")
    eventually(lambda: release.pods()[f"{NAME}-broker-0"].sprocket("cluster", "add-broker", "broker-c"))
    application.await_acknowledgements([*_SETS, "broker-c"])


def _await_replacement(release: Release, application: Application, *pods: Pod) -> None:
    release.wait("the pods are replaced", lambda: all(release.pods()[pod.name] is not pod for pod in pods))
    release.await_rollout()
    application.await_acknowledgements(_SETS)


def _expect_no_failure(application: Application, first: int) -> str:
    failures, sends = application.failures_since(first), application.ledger().begun - first
    expect_equal(f"the failures among {sends} sends", 0, failures)
    return f"0 of {sends} sends failed"


def _of(component: str, pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if pod.name.startswith(f"{NAME}-{component}-")]


def _node(pod: Pod) -> str:
    return str(pod.manifest["spec"]["nodeName"])


def _zone(kubernetes: Kubernetes, pod: Pod) -> str:
    return str(kubernetes.api.get(f"/api/v1/nodes/{_node(pod)}")["metadata"]["labels"][ZONE_LABEL])
