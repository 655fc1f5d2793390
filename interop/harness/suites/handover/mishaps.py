"""What can go wrong around a take-over, played with Apache 5 itself.

Where it leaves work that Sprocket would lose, the store is refused, and taken over once the remedy is followed.
"""

from ...process import HarnessError, Process
from .stage import TOPIC, Scenarios, Stage

_END_TRANSACTION = 37
_PREPARED, _COMMITTED = 4, 8
_IN_ROCKSDB = {"timerRocksDBEnable": "true", "transRocksDBEnable": "true", "indexRocksDBEnable": "true"}


def _expect(found: object, expected: object) -> None:
    if found != expected:
        raise HarnessError(f"found {found}, not {expected}")


def _rocksdb(stage: Stage) -> None:
    cluster, without = stage.cluster, dict.fromkeys(_IN_ROCKSDB, "false")
    stage.create_topic()
    half = stage.send("half", _PREPARED, TRAN_MSG="true", PGROUP="shop")
    stage.send("later", TIMER_DELAY_SEC=30)
    stage.send("soon", TIMER_DELAY_SEC=2)
    stage.wait_for("soon")
    cluster.broker.stop()
    stage.expect_refusal("timerRocksDBEnable", "1 transactions are undecided in RocksDB", settings=without)

    stage.start(cluster.server, {**_IN_ROCKSDB, "timerRocksDBStopScan": "true"})
    where = {"tranStateTableOffset": half.fields["queueOffset"], "commitLogOffset": int(half.fields["msgId"][16:], 16)}
    decision = {"commitOrRollback": _COMMITTED, "fromTransactionCheck": "false", "msgId": "half", "topic": TOPIC}
    stage.call(_END_TRANSACTION, b"", (0,), producerGroup="shop", **where, **decision)
    stage.wait_for("later")
    cluster.broker.stop()

    stage.start(stage.sprocket, {**without, "timerRocksDBStopScan": "false"})
    stage.send("last", TIMER_DELAY_MS=1500)
    stage.wait_for("last")
    _expect(stage.bodies(), ["half", "last", "later", "soon"])
    _expect(stage.found_by_key("key-soon"), ["soon"])


def _false_start(stage: Stage) -> None:
    cluster = stage.cluster
    stage.create_topic()
    stage.send("a")
    cluster.broker.stop()
    stage.start(stage.sprocket)
    stage.send("b")

    apache = Process(cluster.server.command("broker", stage.settings_file), stage.settings_file.with_name("false.log"))
    apache.wait_until("its refusal", lambda: "Lock failed" in apache.log.read_text())
    apache.exit_status()
    stage.send("c")
    cluster.broker.process.wait_until("abort to be back", (cluster.store / "abort").exists)
    cluster.broker.kill()

    (cluster.store / "lock").write_bytes(bytes(4))
    stage.start(stage.sprocket)
    _expect(stage.bodies(), list("abc"))
    _expect([stage.found_by_key(f"key-{body}") for body in "abc"], [["a"], ["b"], ["c"]])


SCENARIOS: Scenarios = {
    "handover/apache-started-by-mistake": (_false_start, {}),
    "handover/rocksdb-must-be-emptied-first": (
        _rocksdb,
        {**_IN_ROCKSDB, "indexFileWriteEnable": "false", "transWriteOriginTransHalfEnable": "false"},
    ),
}
