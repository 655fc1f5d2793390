"""The servers' CPU for a send, and for a receive with its ack."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from comparison import balloon, machine
from harness.network import LOOPBACK
from harness.suites.clusters.orders import Orders

from .contenders import GROUP, TOPIC, Running

CALLS = ("Send", "Receive and ack")
BODIES = {"1KiB": 1 << 10, "64B": 64, "1MiB": 1 << 20}

_WARMING_MILLIS = 2000


@dataclass(frozen=True)
class Plan:
    bodies: Sequence[str]
    rounds: int
    # For how long a round sends. It then receives all that it sent.
    millis: int
    # The servers are measured on the first, and the client on the last.
    cores: Sequence[int]


@dataclass(frozen=True)
class Sample:
    messages: int
    seconds: float
    cpu_seconds: float
    # Not part of `cpu_seconds`, as it would end in a longer run.
    compiler_seconds: float

    @property
    def micros(self) -> float:
        return self.cpu_seconds / self.messages * 1e6


@dataclass
class Costs:
    # By call and body.
    samples: dict[tuple[str, str], list[Sample]] = field(default_factory=dict)
    # After each body's rounds.
    anonymous_bytes: dict[str, int] = field(default_factory=dict)


def measure(client: Orders, server: Running, plan: Plan, warm_seconds: float) -> Costs:
    client.order(f"connect {LOOPBACK}:{server.port} {TOPIC} {GROUP}")
    # On every core, because on one a JVM's workers starve its compiler.
    machine.pin([client.pid], plan.cores)
    warm_at = time.monotonic() + warm_seconds
    while time.monotonic() < warm_at:
        sent = client.order(f"send {BODIES['1KiB']} {min(plan.millis, _WARMING_MILLIS)}")
        client.order(f"receive {sent}")
    machine.pin(server.pids, plan.cores[:1])
    machine.pin([client.pid], plan.cores[-1:])

    costs = Costs()
    for body in plan.bodies:
        # Or this row would pay for writing out the pages that the last one left.
        os.sync()
        with balloon.held_off():
            machine.await_quiet(server.pids)
            for _ in range(plan.rounds):
                send = _sample(client, server, f"send {BODIES[body]} {plan.millis}")
                receive = _sample(client, server, f"receive {send.messages}")
                for call, sample in zip(CALLS, (send, receive), strict=True):
                    costs.samples.setdefault((call, body), []).append(sample)
        costs.anonymous_bytes[body] = sum(map(machine.anonymous_bytes, server.pids))
    client.order("close")
    return costs


def _sample(client: Orders, server: Running, order: str) -> Sample:
    began, cpu, compilers = time.monotonic(), _cpu_seconds(server), _compiler_seconds(server)
    messages = client.order(order)
    seconds = time.monotonic() - began
    # What a server does after it has answered counts too.
    machine.await_quiet(server.pids)
    compilers = _compiler_seconds(server) - compilers
    return Sample(messages, seconds, _cpu_seconds(server) - cpu - compilers, compilers)


def _cpu_seconds(server: Running) -> float:
    """From the clocks that clock_getcpuclockid(3) names. The ticks in /proc are too coarse for a short round."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in server.pids)


def _compiler_seconds(server: Running) -> float:
    threads = (thread for pid in server.pids for thread in machine.cpu_seconds_by_thread(pid).items())
    return sum(seconds for name, seconds in threads if "CompilerThre" in name)
