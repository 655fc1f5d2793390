"""The Helm chart on Kubernetes's own control plane, with its pods as processes in namespaces."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ... import namespaces
from ...process import HarnessError
from ...servers import Sprocket
from ...session import Job, Outcome, Session, Verdict, not_applicable
from ..java import compile_scenarios
from . import cluster, control_plane, manifests, one_node, tools
from .control_plane import Kubernetes

# Each takes the class path of Apache's Java client too, and returns its figures.
_Scenario = Callable[[Kubernetes, str], str]

_SUITES: dict[str, list[_Scenario]] = {
    "kubernetes": [
        manifests.wrong_values_are_refused,
        manifests.forms_are_accepted,
        manifests.volumes_keep_their_brokers,
        one_node.one_node_keeps_messages_and_settings,
        one_node.one_node_serves_outside,
        one_node.one_node_is_behind_a_proxy,
        cluster.cluster_is_upgraded_and_fails_over,
        cluster.secured_cluster_serves_outside,
    ],
    "kubernetes-slow": [cluster.cluster_is_upgraded_at_default_timings],
}


def prepare(session: Session) -> list[Job]:
    named = {f"{suite}/{each.__name__.replace('_', '-')}": each for suite, found in _SUITES.items() for each in found}
    wanted = {name: scenario for name, scenario in named.items() if session.wants(name)}
    if not wanted:
        return []
    if not isinstance(server := session.server, Sprocket):
        return [not_applicable(name, "the chart is Sprocket's own") for name in wanted]
    if reason := namespaces.obstacle():
        return [not_applicable(name, reason) for name in wanted]
    if not shutil.which("nft"):
        raise HarnessError("nft is not installed; CONTRIBUTING.md lists what is needed")
    programs = tools.fetch()
    classpath = compile_scenarios(max(session.clients), session.directory / "kubernetes-classes", "clusters")

    def play(directory: Path) -> Iterator[Outcome]:
        with control_plane.running(programs, server.binary, directory) as kubernetes:
            for name, scenario in wanted.items():
                try:
                    yield Outcome(name, Verdict.PASSED, scenario(kubernetes, classpath))
                except (HarnessError, OSError) as error:
                    yield Outcome(name, Verdict.FAILED, str(error))

    return [Job("kubernetes", list(wanted), play)]
