"""The measurements of a master and its slave."""

import os
import time

from harness.deployment import Broker

from . import load, machine
from .load import Figures
from .stage import Stage

_TOPIC = "yard0"
_QUEUES = 8


def double_write(stage: Stage) -> Figures:
    stage.warm_up("send")
    _level(stage)
    return stage.measure("send")


def catch_up(stage: Stage) -> Figures:
    """The slave is frozen while a backlog builds. The time runs until it could serve all of that."""
    stage.warm_up("send", conns=4, depth=64)
    master, slave = _level(stage)
    before = _messages(master)
    slave.freeze()
    filling = load.run("send", master.port, stage.pids, conns=4, depth=64, warm=0, secs=stage.conditions.seconds)
    os.sync()
    backlog = _messages_once_idle(master) - before
    began, cpu_before = time.monotonic(), machine.cpu_seconds(stage.pids)
    slave.thaw()
    slave.process.wait_until("the backlog to arrive", lambda: _messages(slave) >= before + backlog, seconds=30)
    seconds, cpu = time.monotonic() - began, machine.cpu_seconds(stage.pids) - cpu_before
    return {"per_s": backlog / seconds, "cpu_us": cpu * 1e6 / backlog, "errors": filling["errors"]}


def _level(stage: Stage) -> tuple[Broker, Broker]:
    """The master and the slave, once they hold the same."""
    assert stage.deployment
    master, slave = stage.deployment.brokers
    stored = _messages_once_idle(master)
    slave.process.wait_until("it to have all that its master has", lambda: _messages(slave) >= stored, seconds=30)
    return master, slave


def _messages(broker: Broker) -> int:
    return sum(broker.queue_end(_TOPIC, queue) for queue in range(_QUEUES))


def _messages_once_idle(master: Broker) -> int:
    """Apache fills its queues some time after it has answered."""
    earlier, now = -1, _messages(master)
    while now != earlier:
        time.sleep(0.2)
        earlier, now = now, _messages(master)
    return now
