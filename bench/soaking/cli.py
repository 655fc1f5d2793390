"""The command line of `bench/soak`."""

import argparse
import sys
import time
from collections.abc import Sequence
from itertools import count

from comparison.machine import cpu_seconds
from comparison.markdown import table
from harness.cluster import Cluster
from harness.process import HarnessError, run_tool
from harness.servers import Sprocket
from solo.broker import running

from . import gauges
from .ledger import FAULTS, Ledger
from .traffic import Consumer, Producer, Visitors

_TURNS_A_SECOND = 10
_LOG_FILE_BYTES = 8 << 20
# Small files of every kind, so that all of them roll and expire many times. The log holds about half a minute.
_SETTINGS = {
    "mappedFileSizeCommitLog": _LOG_FILE_BYTES,
    "maxCommitLogSize": 8 * _LOG_FILE_BYTES,
    "mappedFileSizeConsumeQueue": 40_000,
    "maxHashSlotNum": 20_000,
    "maxIndexNum": 50_000,
    "cleanResourceInterval": 1000,
    "transactionTimeOut": 1000,
    "transactionCheckInterval": 2000,
    "transactionCheckMax": 1000,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/soak", description="Runs mixed traffic, and checks that none is lost.")
    parser.add_argument("--minutes", type=float, default=30, help="default: 30")
    seconds = parser.parse_args().minutes * 60
    if not seconds >= 150:
        parser.error("the log takes the first quarter of a run to fill, so give --minutes of 2.5 or more")
    with running("SYNC_FLUSH", _SETTINGS) as cluster:
        ledger, watched = Ledger(), gauges.of(cluster)
        summary = _soak(cluster, seconds, ledger, watched)
        cluster.broker.stop()
        damage = _verify(cluster)
        deleted = min(int(file.name) for file in (cluster.store / "commitlog").iterdir()) // _LOG_FILE_BYTES

    kinds = ([kind, f"{sent:,}", f"{ledger.delivered[kind]:,}"] for kind, sent in ledger.acknowledged.items())
    trends = ([g.name, *(f"{q:.1f}" for q in g.quarters()), "flat" if g.is_flat() else "**grows**"] for g in watched)
    print(table(["Messages", "Acknowledged", "Delivered"], kinds), end="\n\n")
    print(table(["Median of quarter", "1", "2", "3", "4", ""], trends), end="\n\n")
    print(f"{summary}; {deleted:,} log files deleted.")
    print("; ".join(f"{fault}: {ledger.faults[fault]:,}" for fault in FAULTS))
    print(damage or "`sprocket store verify` finds no damage.")
    has_passed = not ledger.faults.total() and not damage and deleted and all(gauge.is_flat() for gauge in watched)
    print("passed" if has_passed else "FAILED")
    return 0 if has_passed else 1


def _verify(cluster: Cluster) -> str | None:
    assert isinstance(cluster.server, Sprocket)
    try:
        run_tool([cluster.server.binary, "store", "verify", cluster.store])
    except HarnessError as damage:
        return str(damage)
    return None


def _soak(cluster: Cluster, seconds: float, ledger: Ledger, watched: Sequence[gauges.Gauge]) -> str:
    longest_wait = min(90, seconds / 2)
    producer = Producer(cluster.broker_port, ledger, longest_wait)
    consumer, visitors = Consumer(cluster.broker_port, ledger), Visitors(cluster)
    began = next_turn = time.monotonic()
    for turn in count():
        if (elapsed := time.monotonic() - began) >= seconds:
            break
        producer.answer_checks()
        producer.send_some()
        consumer.read_all(fails_some=True)
        consumer.look_up()
        visitors.replace_one(consumer.offsets)
        if turn % _TURNS_A_SECOND == 0:
            visitors.scrape_metrics()
            for gauge in watched:
                gauge.readings.append(gauge.read())
        if turn % (60 * _TURNS_A_SECOND) == 0:
            now = ", ".join(f"{gauge.name} {gauge.readings[-1]:.1f}" for gauge in watched)
            print(f"{elapsed:5.0f} s  {ledger.faults.total()} faults, {now}", file=sys.stderr)
        # Turns that a busy machine misses are not made up for.
        next_turn = max(next_turn + 1 / _TURNS_A_SECOND, time.monotonic())
        time.sleep(max(0, next_turn - time.monotonic()))
    broker_cores, own_cores = cpu_seconds([cluster.broker.process.pid]) / elapsed, time.process_time() / elapsed

    deadline = time.monotonic() + longest_wait + 60
    while (ledger.owed or producer.undecided) and time.monotonic() < deadline:
        time.sleep(1 / _TURNS_A_SECOND)
        producer.answer_checks()
        consumer.read_all(fails_some=False)
    ledger.close()
    ledger.faults["lost"] += len(producer.undecided)
    return (
        f"{elapsed / 60:.1f} minutes, {broker_cores:.0%} of a core for the broker and {own_cores:.0%} for clients; "
        f"{producer.rolled_back:,} rolled back; {consumer.queries:,} queries; {visitors.count:,} visitors"
    )
