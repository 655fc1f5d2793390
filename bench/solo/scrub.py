"""The command line of `bench/scrub`."""

import argparse
import os
import time
from contextlib import closing
from statistics import median

from comparison import load
from comparison.load import Figures
from harness.cluster import Cluster
from harness.process import HarnessError
from harness.wire import Connection, Frame, from_fastjson

from .broker import running, succeeded

_UPDATE_SETTINGS = 25
_GET_RUNTIME_INFO = 28
# Each with its scrubInterval. At the shortest, one pass follows another as fast as the broker allows.
_PACES = {"off": 0, "default": 7 * 86_400, "highest": 1}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/scrub", description="Compares sends with and without the scrub.")
    parser.add_argument("--megabytes", type=int, default=3000, help="size of the log; default: 3000")
    parser.add_argument("--rounds", type=int, default=7, help="in each flush mode; default: 7")
    parser.add_argument("--seconds", type=int, default=2, help="of each measurement; default: 2")
    options = parser.parse_args()
    load.build_yardstick()
    for flush in ["SYNC_FLUSH", "ASYNC_FLUSH"]:
        with running(flush, {"scrubInterval": 0, "cleanResourceInterval": 100}) as cluster:
            while _log_bytes(cluster) < options.megabytes * 10**6:
                _send(cluster, conns=4, depth=64, warm=0, count=options.megabytes * 100)
            _report_cache(cluster, 2 * options.seconds)
            # Whole files go, and the one being written stays.
            cap = max(options.megabytes * 10**6, 2**30) + 2**30
            rounds = [_round(cluster, number, cap, options.seconds) for number in range(options.rounds)]
            for pace in _PACES:
                _report_sends(pace, rounds)
    return 0


def _report_cache(cluster: Cluster, seconds: int) -> None:
    """What is not brought into the page cache pushes nothing out of it."""
    log, pids = cluster.store / "commitlog", [cluster.broker.process.pid]
    before, read_before = load.run("evict", log, pids)["cached_mb"], int(_figures(cluster)["scrubReadBytes"])
    _set_pace(cluster, "highest")
    time.sleep(seconds)
    _set_pace(cluster, "off")
    read = (int(_figures(cluster)["scrubReadBytes"]) - read_before) / 1e6
    after = load.run("evict", log, pids)["cached_before_mb"]
    print(f"  the scrub read {read:.0f} MB; of the log, {before:.1f} MB were cached before and {after:.1f} MB after")


def _round(cluster: Cluster, number: int, cap: int, seconds: int) -> dict[str, Figures]:
    """Each pace goes first in its turn. Old files are deleted between measurements, and never during one."""
    paces, results = list(_PACES), {}
    for pace in paces[number % len(paces) :] + paces[: number % len(paces)]:
        _update(cluster, "maxCommitLogSize", cap)
        cluster.broker.process.wait_until("old files to go", lambda: _log_bytes(cluster) <= cap)
        _update(cluster, "maxCommitLogSize", 0)
        os.sync()
        _set_pace(cluster, pace)
        began, read_before = time.monotonic(), int(_figures(cluster)["scrubReadBytes"])
        sent = _send(cluster, warm=1, secs=seconds)
        read = int(_figures(cluster)["scrubReadBytes"]) - read_before
        results[pace] = sent | {"scrub_mb_s": read / 1e6 / (time.monotonic() - began)}
        _set_pace(cluster, "off")
    return results


def _report_sends(pace: str, rounds: list[dict[str, Figures]]) -> None:
    def shown(name: str) -> str:
        ratios = [results[pace][name] / results["off"][name] for results in rounds]
        against_off = f" (x{median(ratios):.3f}, range {min(ratios):.2f} to {max(ratios):.2f})"
        return f"{median(results[pace][name] for results in rounds):,.0f}{against_off if _PACES[pace] else ''}"

    rate = median(results[pace]["scrub_mb_s"] for results in rounds)
    print(f"  {pace}: scrubs {rate:.1f} MB/s; sends a second {shown('per_s')}; p99 in µs {shown('p99_us')}", flush=True)


def _set_pace(cluster: Cluster, pace: str) -> None:
    """Unless that is off, a pass is then under way: between passes the scrub costs nothing."""
    if _PACES[pace]:
        _update(cluster, "scrubInterval", _PACES["highest"])
        cluster.broker.process.wait_until("a pass to begin", lambda: "scrubProgress" in _figures(cluster))
    _update(cluster, "scrubInterval", _PACES[pace])


def _send(cluster: Cluster, **options: int) -> Figures:
    figures = load.run("send", cluster.broker_port, [cluster.broker.process.pid], **options)
    if figures["errors"]:
        raise HarnessError(f"{figures['errors']:.0f} sends failed")
    return figures


def _log_bytes(cluster: Cluster) -> int:
    figures = _figures(cluster)
    return int(figures["commitLogMaxOffset"]) - int(figures["commitLogMinOffset"])


def _figures(cluster: Cluster) -> dict[str, str]:
    with closing(Connection(cluster.broker_port)) as broker:
        return dict(from_fastjson(succeeded(broker.call(Frame(_GET_RUNTIME_INFO, {}))).body)["table"])


def _update(cluster: Cluster, key: str, value: int) -> None:
    with closing(Connection(cluster.broker_port)) as broker:
        succeeded(broker.call(Frame(_UPDATE_SETTINGS, {}, f"{key}={value}".encode())))
