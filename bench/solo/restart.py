"""The command line of `bench/restart`."""

import argparse
import random
import time
from contextlib import closing
from statistics import median

from comparison import load
from harness.cluster import Cluster
from harness.process import HarnessError, Process
from harness.wire import Connection, Frame, Json, split_records

from .broker import pull, queue_end, running, succeeded

_QUERY_BY_KEY = 12
_QUEUES = 64
_TOPIC = "yard0"


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/restart", description="Times a start after SIGKILL under load.")
    parser.add_argument("--gigabytes", type=int, nargs="+", default=[1, 10], help="sizes of the log; default: 1 10")
    parser.add_argument("--kills", type=int, default=5, help="at each size; default: 5")
    options = parser.parse_args()
    load.build_yardstick()
    # The log grows fastest so, which leaves the most to replay.
    with running("ASYNC_FLUSH", {"defaultTopicQueueNums": _QUEUES}) as cluster:
        for gigabytes in sorted(options.gigabytes):
            seconds = [_kill_under_load(cluster, gigabytes * 10**9) for _ in range(options.kills)]
            size = _last_record(cluster)["logOffset"] / 1e9
            print(f"{gigabytes} to {size:.1f} GB, {_QUEUES} queues, {options.kills} kills: ", end="")
            print(f"median {median(seconds):.2f} s, range {min(seconds):.2f} to {max(seconds):.2f} s", flush=True)
    return 0


def _kill_under_load(cluster: Cluster, log_bytes: int) -> float:
    """The seconds from launching the broker again until it is routed, and has found its last message by key."""
    target = [str(cluster.broker_port), str(cluster.broker.process.pid)]
    shape = ["conns=4", "depth=64", f"queues={_QUEUES}", "warm=3600"]
    sender = Process([str(load.YARDSTICK), "send", *target, *shape], cluster.store.parent / "load.log")
    sender.wait_until("the log to grow", lambda: _last_record(cluster).get("logOffset", 0) >= log_bytes, seconds=1200)
    # So that kills fall anywhere between two checkpoints.
    time.sleep(random.uniform(0.2, 1.5))
    cluster.broker.kill()
    sender.kill()

    began = time.monotonic()
    cluster.start_broker()
    last = _last_record(cluster)
    fields = {"topic": _TOPIC, "key": last["properties"]["UNIQ_KEY"], "maxNum": "1"}
    query = Frame(_QUERY_BY_KEY, fields | {"beginTimestamp": "0", "endTimestamp": str(2**62)})
    found = list(split_records(succeeded(Connection(cluster.broker_port).call(query)).body))
    if found != [last]:
        raise HarnessError("the last message is not found by its key")
    return time.monotonic() - began


def _last_record(cluster: Cluster) -> dict[str, Json]:
    """Of queue 0; empty before there is one."""
    with closing(Connection(cluster.broker_port)) as broker:
        end = queue_end(broker, _TOPIC)
        return next(split_records(succeeded(pull(broker, _TOPIC, end - 1)).body)) if end else {}
