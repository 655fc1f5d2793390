"""A POP consumer that follows the master of a replica set, and notes every delivery and every answered ack."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from ...deployment import Broker, Deployment
from ...pop import Delivery, PopConsumer
from ...process import HarnessError
from ...wire import Frame
from .checks import becomes, expect, expect_equal, soon
from .ledger import QUEUES, Ledger, Place, offsets

_GROUP = "popping"
_INVISIBLE_MILLIS = 3000
_WITHHELD_ONE_IN = 10


class Popping:
    """Runs inside a `with` block. It leaves some first deliveries unacknowledged, so some are always in flight."""

    def __init__(self, deployment: Deployment, broker_name: str, topic: str) -> None:
        self._deployment = deployment
        self._topic = topic
        self._consumer = PopConsumer(self._call_master, broker_name, _GROUP)
        self._deliveries: Counter[Place] = Counter()
        # An ack that got no answer may have counted or not.
        self._acks_sent: set[Place] = set()
        self._acks_answered: set[Place] = set()
        self._returned: list[Place] = []
        self._ending = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self._running = self._thread.submit(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._thread.shutdown()
        self._running.result()

    def await_acks(self) -> None:
        goal = len(self._acks_answered) + 300
        soon("the master answers more acks", lambda: len(self._acks_answered) >= goal)

    def settle(self, master: Broker, ledger: Ledger) -> str:
        """For when the producer rests."""
        sent = {answer.place for answer in ledger.acknowledged()}
        becomes("messages that the consumer has yet to acknowledge", 0, lambda: len(sent - self._acks_sent))
        ends = [master.queue_end(self._topic, queue) for queue in range(QUEUES)]
        becomes("the group's offsets", ends, lambda: offsets(master, _GROUP, self._topic))
        expect_equal("messages that returned after their ack was answered", [], self._returned)
        repeats = self._deliveries.total() - len(self._deliveries)
        expect(repeats, "some messages were delivered again")
        return f"{len(self._acks_answered)} acks answered, none undone, {repeats} redeliveries"

    def _run(self) -> None:
        while not self._ending.wait(0.02):
            with suppress(HarnessError, OSError):
                self._handle(self._consumer.pop(self._topic, _INVISIBLE_MILLIS))

    def _handle(self, batch: list[Delivery]) -> None:
        places = {Place(it.broker_name, it.queue, it.offset): it for it in batch}
        self._deliveries.update(places.keys())
        self._returned += places.keys() & self._acks_answered
        for place, delivery in places.items():
            if place.offset % _WITHHELD_ONE_IN or self._deliveries[place] > 1:
                self._acks_sent.add(place)
                self._consumer.ack(delivery)
                self._acks_answered.add(place)

    def _call_master(self, request: Frame) -> Frame:
        return self._deployment.master(self._consumer.broker_name).call(request.code, **request.fields)
