"""Delays, timers and transactions that one master takes, and that the next has to finish."""

import time
from collections import Counter

from ...deployment import Broker
from .checks import becomes, expect, expect_equal
from .ledger import records
from .traffic import Traffic

# Longer than a master takes to copy them to its slave and go.
_DELAY_SECONDS = 15

SETTINGS = {
    "messageDelayLevel": f"{_DELAY_SECONDS}s",
    "transactionTimeOut": 3000,
    "transactionCheckInterval": 1000,
    "transactionCheckMax": 1000,
    # Apache 5 notes decisions in batches.
    "transactionOpBatchInterval": 100,
}


class HeldMessages:
    """Two transactions are decided when this is made, so that their outcome is long in the log by `hold`."""

    def __init__(self, traffic: Traffic, master: Broker) -> None:
        self._traffic = traffic
        self._topic = f"{traffic.topic}_held"
        self._due = 0
        self._expected = ["committed"]
        traffic.create_topic(self._topic)
        self._send("rollback", "rolled-back")
        self._send("commit", "committed")
        becomes("the held messages", self._expected, lambda: list(self._arrivals(master)))

    def hold(self) -> None:
        self._due = int(time.time() + _DELAY_SECONDS) * 1000
        self._send("delay", "delayed", 1)
        self._send("undecided", "undecided")
        self._expected += ["delayed", "undecided"]
        if self._traffic.generation == 5:
            self._send("timer", "timed", self._due)
            self._expected += ["timed"]

    def expect_pending(self) -> None:
        expect(time.time() * 1000 < self._due, "the master has gone before the delay is over")

    def await_delivery(self, master: Broker) -> None:
        """Each arrives once, and none early."""
        self._traffic.order("decide")
        becomes("the held messages", set(self._expected), lambda: set(self._arrivals(master)))
        for body, stored_at in self._arrivals(master).items():
            expect(body in ("committed", "undecided") or stored_at >= self._due, f"the {body} message is not early")
        copies = Counter(record["body"].decode() for _, record in records(master, self._topic))
        expect_equal("the copies of held messages", Counter(self._expected), copies)

    def _send(self, kind: str, body: str, when: int = 0) -> None:
        self._traffic.order(f"hold {self._topic} {kind} {body} {when}")

    def _arrivals(self, master: Broker) -> dict[str, int]:
        return {record["body"].decode(): record["storedAt"] for _, record in records(master, self._topic)}
