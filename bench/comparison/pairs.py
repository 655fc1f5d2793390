"""A master and its slave as one contender. They share the server's core."""

import os
import time
from pathlib import Path

from harness.deployment import Broker, Deployment, Host
from harness.servers import Server

from . import load
from .contenders import Conditions, Contender
from .load import Row, Sample

_UPDATE_SETTINGS = 25
_TOPIC = "yard0"
_QUEUES = 8

# Apache 5 waits for its slave only with the first. The second keeps a pair connected while it is frozen.
_FOR_APACHE = {"inSyncReplicas": 2, "haHousekeepingInterval": 3_600_000}


class Pair(Contender):
    """Starts anew for each measurement, so that its stores stay small."""

    def __init__(self, server: Server, conditions: Conditions) -> None:
        super().__init__(server.name, conditions)
        self._server = server

    def measure(self, row: Row) -> Sample | None:
        if not row.replicated:
            return None
        with self._running:
            return self._measure(row, *self._start(row, {}).brokers)

    def _start(self, row: Row, settings: dict[str, int]) -> Deployment:
        deployment = self._running.enter_context(Deployment(self._new_directory()))
        deployment.add_name_server(self._server)
        for number, role in enumerate((_role(row), "SLAVE")):
            identity = {"brokerName": "broker-a", "brokerId": number, "brokerRole": role}
            deployment.add_broker(self._server, {**identity, **settings}, Host(launcher=self._conditions.launcher))
        deployment.start()
        master, slave = deployment.brokers
        master.process.wait_until("its slave to connect", master.takes_a_send)
        slave.process.wait_until("the first copy", lambda: slave.log_end() >= master.log_end())
        return deployment

    def _measure(self, row: Row, master: Broker, slave: Broker) -> Sample:
        _await_level(master, slave)
        if row.catches_up:
            return self._catch_up(row, master, slave)
        return self._apply(row, master.port, master.process, slave.process)

    def _catch_up(self, row: Row, master: Broker, slave: Broker) -> Sample:
        """The slave is frozen while a backlog builds. The time runs until it could serve all of that."""
        before = _messages(master)
        slave.freeze()
        filling = load.apply(row, master.port, [master.process.pid], warm_seconds=0, seconds=self._conditions.seconds)
        os.sync()
        backlog = _messages_once_idle(master) - before
        began, cpu_before = time.monotonic(), _cpu_seconds(master, slave)
        slave.thaw()
        slave.process.wait_until("the backlog to arrive", lambda: _messages(slave) >= before + backlog)
        seconds, cpu = time.monotonic() - began, _cpu_seconds(master, slave) - cpu_before
        return Sample(backlog / seconds, cpu * 1e6 / backlog, None, filling.errors)


class JvmPair(Pair):
    """Lives on, to keep its compiled code. It is frozen between turns."""

    _deployment: Deployment | None = None

    def measure(self, row: Row) -> Sample | None:
        if not row.replicated:
            return None
        self._deployment = self._deployment or self._start(row, _FOR_APACHE)
        master, slave = self._deployment.brokers
        for member in self._deployment.members:
            member.thaw()
        if row not in self._warm_for:
            if master.call(_UPDATE_SETTINGS, f"brokerRole={_role(row)}".encode()).code != 0:
                raise master.process.error("did not change its role")
            self._warm_up(row, master.port, master.process, slave.process)
        sample = self._measure(row, master, slave)
        for member in self._deployment.members:
            member.freeze()
        return sample


def _role(row: Row) -> str:
    return "ASYNC_MASTER" if row.catches_up else "SYNC_MASTER"


def _await_level(master: Broker, slave: Broker) -> None:
    stored = _messages_once_idle(master)
    slave.process.wait_until("it to have all that its master has", lambda: _messages(slave) >= stored)


def _messages(broker: Broker) -> int:
    return sum(broker.queue_end(_TOPIC, queue) for queue in range(_QUEUES))


def _messages_once_idle(master: Broker) -> int:
    """Apache fills its queues some time after it has answered."""
    earlier, now = -1, _messages(master)
    while now != earlier:
        time.sleep(0.2)
        earlier, now = now, _messages(master)
    return now


def _cpu_seconds(*brokers: Broker) -> float:
    stats = (Path(f"/proc/{broker.process.pid}/stat").read_text().rpartition(") ")[2].split() for broker in brokers)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")
