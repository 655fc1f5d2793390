"""The command line of `bench/grpc`."""

import argparse
import os
import resource
import sys
from pathlib import Path

from comparison import machine
from harness import artifacts
from harness.deployment import THIS_HOST, Host
from harness.servers import Server
from harness.suites.clusters.orders import Orders
from harness.suites.java import compile_scenarios
from solo.broker import prepared

from . import calls, idle, tables
from .contenders import CONTENDERS

_TRANSPORTS = {"idle-plain": "Plain text", "idle-tls": "TLS"}
_ROWS = [*CONTENDERS, *_TRANSPORTS]
_CLIENT_OPTIONS = ("-XX:+UseParallelGC", "-Xms2g", "-Xmx2g")


def main() -> int:
    options = _parse_arguments()
    libraries = [artifacts.grpc_client_classpath()]
    # Fetched before the network is cut off.
    artifacts.client_classpath(5)
    if any(contender.is_jvm and name in options.rows for name, contender in CONTENDERS.items()):
        artifacts.server_classpath(5)
        artifacts.proxy_classpath()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with prepared() as (sprocket, directory):
        sources = ("clusters", "grpc-clusters", str(Path(__file__).parent))
        classpath = compile_scenarios(5, directory / "classes", *sources, libraries=libraries)
        print(f"Measured on {machine.describe()}.")
        if CONTENDERS.keys() & options.rows:
            _compare_calls(options, sprocket, directory, classpath)
        if _TRANSPORTS.keys() & options.rows:
            _hold_idle_consumers(options, sprocket, directory, classpath)
    return 0


def _compare_calls(options: argparse.Namespace, sprocket: Server, directory: Path, classpath: str) -> None:
    plan = calls.Plan(options.bodies, options.rounds, round(options.seconds * 1000), sorted(os.sched_getaffinity(0)))
    host, results = Host(launcher=["taskset", "-c", str(plan.cores[0])]), dict[str, calls.Costs]()
    with Orders(directory, classpath, ["interop.Load"], _CLIENT_OPTIONS) as client:
        for name in filter(options.rows.__contains__, CONTENDERS):
            print(f"measuring {name}", file=sys.stderr)
            # Sprocket needs next to none, but in the first turn the client is cold.
            warm_seconds = options.warm_up * (1 if CONTENDERS[name].is_jvm else 0.01 if results else 0.2)
            with CONTENDERS[name].running(sprocket, directory / name, host) as server:
                results[name] = calls.measure(client, server, plan, warm_seconds)
    in_flight, batch = client.greeting
    print(
        f"\nOver TLS, with {in_flight} sends in flight, or {in_flight // batch} receives of up to {batch} messages and"
        f" their acks. Medians of {plan.rounds} rounds, with their range. Memory is resident and anonymous."
    )
    print(f"\n{tables.of_calls(results)}\n\n{tables.of_compilers(results)}", flush=True)


def _hold_idle_consumers(options: argparse.Namespace, sprocket: Server, directory: Path, classpath: str) -> None:
    results = {}
    for name in filter(options.rows.__contains__, _TRANSPORTS):
        print(f"measuring {name}", file=sys.stderr)
        with CONTENDERS["sprocket"].running(sprocket, directory / name, THIS_HOST) as server:
            results[_TRANSPORTS[name]] = idle.measure(
                server, directory / name, classpath, options.consumers, options.hold, tls=name == "idle-tls"
            )
    print(f"\n{tables.of_idle_consumers(options.consumers, results)}")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="bench/grpc",
        description="Measures the servers' CPU for each message over gRPC, and Sprocket's memory for idle consumers.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=_ROWS, help="cluster and local are Apache's modes")
    parser.add_argument("--bodies", nargs="+", choices=calls.BODIES, default=list(calls.BODIES), help="their sizes")
    parser.add_argument("--rounds", type=int, default=5, help="for each server and body")
    parser.add_argument("--seconds", type=float, default=1, help="of sending in a round, which then receives it all")
    parser.add_argument("--warm-up", type=float, default=150, help="seconds for each of Apache's modes")
    parser.add_argument("--consumers", type=int, default=10_000, help="idle ones")
    parser.add_argument("--hold", type=float, default=5, help="seconds for which they stay, once all are there")
    return parser.parse_args()
