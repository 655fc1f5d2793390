"""Three replicas whose logs are damaged in turn, and which mend each other without an operator."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from ...deployment import Broker
from ...servers import Sprocket
from ..handover.store import verify
from .checks import expect, expect_equal_logs, soon
from .failover import GROUP, SETTINGS, await_whole_group
from .ledger import records
from .stage import SMALL_FILES, Stage
from .traffic import Traffic

_UPDATE_SETTINGS = 25
_SECTOR = 4096
# So that each kind of damage has one way to be found: no scrub, and no checkpoint that spares a start its replay.
_SETTINGS = {**SETTINGS, "scrubInterval": 0, "flushConsumerOffsetInterval": 600_000}
_MESSAGES = 600


class Damage:
    """Flips a bit at each of `bits`, and zeroes the sector that holds `sector`. All are offsets in the log."""

    def __init__(self, broker: Broker, bits: list[int], sector: int) -> None:
        self._broker = broker
        self._originals: dict[int, bytes] = {}
        for offset in bits:
            self._replace(offset, 1, lambda byte: bytes([byte[0] ^ 0x10]))
        self._replace(sector - sector % _SECTOR, _SECTOR, lambda _: bytes(_SECTOR))

    def await_repair(self) -> None:
        def is_mended() -> bool:
            return all(self._read(offset, len(good)) == good for offset, good in self._originals.items())

        soon(f"{self._broker} mends its log at offsets {list(self._originals)}", is_mended)

    def _replace(self, offset: int, length: int, spoil: Callable[[bytes], bytes]) -> None:
        good = self._originals[offset] = self._read(offset, length)
        expect(spoil(good) != good, f"the log of {self._broker} changes at offset {offset}")
        with self._open_at(offset) as file:
            file.write(spoil(good))

    def _read(self, offset: int, length: int) -> bytes:
        with self._open_at(offset) as file:
            return file.read(length)

    @contextmanager
    def _open_at(self, offset: int) -> Iterator[BinaryIO]:
        position = offset % SMALL_FILES["mappedFileSizeCommitLog"]
        with (self._broker.store / "commitlog" / f"{offset - position:020}").open("r+b") as file:
            file.seek(position)
            yield file


def start_scrubbing(broker: Broker) -> None:
    broker.ask(_UPDATE_SETTINGS, b"scrubInterval=3")


def elected_replicas_mend_each_other(stage: Stage) -> str:
    deployment = stage.deployment
    controlled = deployment.add_controller(stage.server)
    for _ in range(3):
        deployment.add_broker(stage.server, {**_SETTINGS, **controlled})
    with stage.start() as traffic:
        return _damage_each(stage, traffic)


def fixed_replicas_mend_each_other(stage: Stage) -> str:
    stage.deployment.add_name_server(stage.server)
    stage.add(stage.server, GROUP, "SYNC_MASTER", _SETTINGS)
    for broker_id in (1, 2):
        stage.add(stage.server, GROUP, "SLAVE", {**_SETTINGS, "brokerId": broker_id})
    with stage.start() as traffic:
        return _damage_each(stage, traffic)


def _damage_each(stage: Stage, traffic: Traffic) -> str:
    deployment, brokers = stage.deployment, stage.deployment.brokers
    traffic.start()
    first = await_whole_group(deployment, traffic)
    second, third = (broker for broker in brokers if broker is not first)
    traffic.await_acknowledgements(first, _MESSAGES)
    traffic.await_deliveries()
    starts = sorted(record["logOffset"] for _, record in records(first, traffic.topic))

    _rewind_consumer(traffic)
    # Byte 2 of a record is in its size, byte 20 in its queue offset, and byte 200 in its body.
    damage = Damage(first, [starts[10] + 200, starts[50] + 2], starts[100])
    traffic.order("join")
    traffic.await_deliveries()
    damage.await_repair()

    await_whole_group(deployment, traffic)
    damage = Damage(second, [starts[200] + 200, starts[300] + 20], starts[400])
    start_scrubbing(second)
    damage.await_repair()

    await_whole_group(deployment, traffic)
    soon(f"{third} notes that it has synced the first messages", lambda: _synced_mark(third) > starts[-1])
    third.kill()
    mark = _synced_mark(third)
    last = max(record["logOffset"] for _, record in records(first, traffic.topic) if record["logOffset"] < mark)
    damage = Damage(third, [last + 200], last - 3 * _SECTOR)
    third.start()
    damage.await_repair()

    master = await_whole_group(deployment, traffic)
    summary = traffic.settle(*brokers)
    slaves = [broker for broker in brokers if broker is not master]
    for slave in slaves:
        expect_equal_logs(master, slave)
    assert isinstance(stage.server, Sprocket)
    for broker in (*slaves, master):
        broker.stop()
        verify(stage.server, broker.store)
    return summary


def _rewind_consumer(traffic: Traffic) -> None:
    """It leaves, and owes every message again when it joins. The producer keeps sending."""
    traffic.order("leave")
    traffic.mqadmin(f"resetOffsetByTime -g {traffic.group} -t {traffic.topic} -s 0")
    traffic.ledger().deliveries.clear()


def _synced_mark(broker: Broker) -> int:
    return int(json.loads((broker.store / "sprocket" / "synced").read_text().splitlines()[0]))
