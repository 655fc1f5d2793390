"""The command line of `bench/failover`."""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from comparison.markdown import table
from harness import artifacts, jvm, network, servers
from harness.deployment import Broker, Deployment
from harness.process import HarnessError, Process
from harness.suites.java import compile_scenarios

# A Java client asks for routes this often, so how soon it follows depends on when it last asked.
_USUAL_POLL_SECONDS = 30
_USUAL_PRODUCERS = 6
_QUICK_POLL_SECONDS = 1


@dataclass
class Case:
    """A group of two replicas, and the seconds that each of its failovers took."""

    is_synchronous: bool
    signal: str
    until_sends: list[float] = field(default_factory=list)
    until_routed: list[float] = field(default_factory=list)
    until_quick_client: list[float] = field(default_factory=list)
    until_usual_client: list[float] = field(default_factory=list)

    @property
    def group(self) -> str:
        return f"{'sync' if self.is_synchronous else 'async'}-{self.signal}"


class Followers:
    """Java producers. Number 0 polls quickly, and the others as usual, at times spread evenly over their interval."""

    def __init__(self, deployment: Deployment, generation: int, topics: Sequence[str]) -> None:
        classpath = compile_scenarios(generation, deployment.directory / "classes", "clusters")
        java = jvm.java(deployment.directory / "client", classpath, jvm.QUICK)
        command = [*java, "interop.Followers", deployment.namesrv_address, *topics]
        self._process = Process(command, deployment.directory / "client.log", talks=True)
        self._news = self._process.lines(seconds=3600)
        self._changes: dict[tuple[int, str], float] = {}

    def start(self, first_master: Broker) -> None:
        self._process.tell(str(_QUICK_POLL_SECONDS * 1000))
        self.reached(0, first_master, since=0)
        for _ in range(_USUAL_PRODUCERS):
            self._process.tell(str(_USUAL_POLL_SECONDS * 1000))
            time.sleep(_USUAL_POLL_SECONDS / _USUAL_PRODUCERS)

    def reached(self, producer: int, master: Broker, since: float) -> float:
        """Waits for its first acknowledgement from `master` after `since`, and returns the seconds between."""
        while (at := self._changes.get((producer, master.address), 0)) <= since:
            if (line := next(self._news, None)) is None:
                raise self._process.error("ended")
            change = json.loads(line)
            self._changes[change["producer"], change["by"]] = change["at"] / 1000
        return at - since

    def close(self) -> None:
        self._process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/failover", description="Times the change to a new master.")
    parser.add_argument("--rounds", type=int, choices=range(1, 51), metavar="N", default=3, help="default: 3")
    parser.add_argument("--client", type=int, choices=artifacts.CLIENT_VERSIONS, default=5, help="default: 5")
    options = parser.parse_args()
    server = servers.obtain("sprocket")
    artifacts.client_classpath(options.client)
    network.isolate()
    cases = [Case(is_synchronous, signal) for is_synchronous in (True, False) for signal in ("SIGKILL", "SIGSTOP")]
    stores = artifacts.TARGET / "bench"
    stores.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=stores) as directory, Deployment(Path(directory)) as deployment:
        controlled = {**deployment.add_controller(server), "flushDiskType": "ASYNC_FLUSH"}
        print(f"flushDiskType={controlled['flushDiskType']}", flush=True)
        for case in 2 * cases:
            mode = {} if case.is_synchronous else {"allAckInSyncStateSet": "false"}
            deployment.add_broker(server, {"brokerName": case.group, **controlled, **mode})
        deployment.start()
        # Each group has a topic of its own name.
        with closing(Followers(deployment, options.client, [case.group for case in cases])) as followers:
            followers.start(_await_whole(deployment, cases[0]))
            for _ in range(options.rounds):
                _play_round(deployment, cases, followers)
    print(_report(cases, options.rounds, options.client))
    return 0


def _play_round(deployment: Deployment, cases: Sequence[Case], followers: Followers) -> None:
    """One group fails after another. The old masters stay away until every client has followed."""
    masters = [_await_whole(deployment, case) for case in cases]
    failed_at = [_fail(deployment, case, master) for case, master in zip(cases, masters, strict=True)]
    for case, since in zip(cases, failed_at, strict=True):
        successor = deployment.master(case.group)
        quick, *usual = (followers.reached(number, successor, since) for number in range(1 + _USUAL_PRODUCERS))
        case.until_quick_client.append(quick)
        case.until_usual_client += usual
    for master in masters:
        if master.is_up:
            master.thaw()
        else:
            master.start()


def _fail(deployment: Deployment, case: Case, master: Broker) -> float:
    """Returns the time of the signal."""
    (slave,) = (broker for broker in deployment.replicas(case.group) if broker is not master)
    began = time.time()
    if case.signal == "SIGKILL":
        master.kill()
    else:
        master.freeze()
    slave.process.wait_until("it to acknowledge a send", slave.takes_a_send)
    case.until_sends.append(time.time() - began)
    slave.process.wait_until("routes to it", lambda: _routed_master(deployment, case) is slave)
    case.until_routed.append(time.time() - began)
    return began


def _routed_master(deployment: Deployment, case: Case) -> Broker | None:
    with suppress(HarnessError):
        return deployment.master(case.group)
    return None


def _await_whole(deployment: Deployment, case: Case) -> Broker:
    def is_whole() -> bool:
        master = _routed_master(deployment, case)
        return master is not None and master.slaves_in_sync() == 1

    deployment.replicas(case.group)[0].process.wait_until("a master with its slave in sync", is_whole)
    return deployment.master(case.group)


def _report(cases: Sequence[Case], rounds: int, generation: int) -> str:
    header = ["Replication", "Signal", "New master takes sends", "Is in all routes"]
    header += [f"Java client, polling every {seconds} s" for seconds in (_QUICK_POLL_SECONDS, _USUAL_POLL_SECONDS)]
    lines = [
        [
            "Synchronous" if case.is_synchronous else "Asynchronous",
            case.signal,
            *map(_spread, (case.until_sends, case.until_routed, case.until_quick_client, case.until_usual_client)),
        ]
        for case in cases
    ]
    client = artifacts.CLIENT_VERSIONS[generation]
    return f"Seconds from the signal: median and range of {rounds} rounds. Client {client}.\n\n{table(header, lines)}"


def _spread(seconds: Sequence[float]) -> str:
    return f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
