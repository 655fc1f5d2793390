"""The broker that these benchmarks run, and the requests that they share."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from harness import artifacts, network, servers
from harness.cluster import Cluster
from harness.process import HarnessError
from harness.servers import Server
from harness.wire import Connection, Frame

_PULL = 11
_GET_MAX_OFFSET = 30


@contextmanager
def prepared() -> Iterator[tuple[Server, Path]]:
    """The server and a directory for its stores, with this process in a network namespace of its own."""
    server = servers.obtain("sprocket")
    network.isolate()
    stores = artifacts.TARGET / "bench"
    stores.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=stores) as directory:
        yield server, Path(directory)


@contextmanager
def running(flush: str, settings: Mapping[str, object]) -> Iterator[Cluster]:
    print(f"flushDiskType={flush}", flush=True)
    settings = {"flushDiskType": flush, **settings}
    with prepared() as (server, directory), Cluster(server, directory, settings) as cluster:
        yield cluster


def succeeded(reply: Frame) -> Frame:
    if reply.code != 0:
        raise HarnessError(f"the broker answered {reply.code}: {reply.remark}")
    return reply


def queue_end(broker: Connection, topic: str) -> int:
    return int(succeeded(broker.call(Frame(_GET_MAX_OFFSET, {"topic": topic, "queueId": "0"}))).fields["offset"])


def snapshot_version(cluster: Cluster) -> int:
    snapshot = cluster.store / "sprocket" / "snapshot"
    return snapshot.stat().st_mtime_ns if snapshot.exists() else 0


def await_checkpoint(cluster: Cluster, broker: Connection, send: Frame) -> None:
    """Of all that has happened so far. An idle broker makes none, so this takes a send."""

    def await_next() -> None:
        version = snapshot_version(cluster)
        succeeded(broker.call(send))
        cluster.broker.process.wait_until("a checkpoint", lambda: snapshot_version(cluster) != version)

    # The first may have been under way already.
    await_next()
    await_next()


def pull(broker: Connection, topic: str, offset: int, wait_seconds: int = 0) -> Frame:
    """From queue 0."""
    fields = {"consumerGroup": "bench", "topic": topic, "queueId": "0", "queueOffset": str(offset), "maxMsgNums": "32"}
    waiting = {"sysFlag": "6", "subscription": "*", "suspendTimeoutMillis": str(wait_seconds * 1000)}
    return broker.call(Frame(_PULL, fields | waiting))
