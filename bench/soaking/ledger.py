"""What the broker has acknowledged and not yet delivered."""

import random
from collections import Counter
from dataclasses import dataclass

from harness.wire import Json

FAULTS = ("lost", "corrupted", "repeated or rolled back", "early", "misplaced", "not found by a query")

_SIZES = (16, 100, 100, 300, 1024, 1024, 1024, 4096, 16_000)
_NOISE = random.Random(0).randbytes(1 << 16)


def body_of(number: int) -> bytes:
    start = number % 40_000
    return number.to_bytes(8) + _NOISE[start : start + _SIZES[number % len(_SIZES)]]


def properties_of(number: int) -> dict[str, str]:
    return {"KEYS": f"order-{number}", "UNIQ_KEY": f"{number:032X}", "TAGS": f"tag-{number % 3}"}


def number_of(record: Json) -> int:
    return int.from_bytes(record["body"][:8])


def is_whole(record: Json) -> bool:
    number = number_of(record)
    return bool(record["body"] == body_of(number) and properties_of(number).items() <= record["properties"].items())


@dataclass(frozen=True)
class Promise:
    kind: str
    topic: str
    queue: int
    # Unknown for what the broker holds back.
    offset: int | None = None
    not_before: int = 0


class Ledger:
    def __init__(self) -> None:
        self.acknowledged: Counter[str] = Counter()
        self.delivered: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        # By a message's number, and how often it has been sent back.
        self.owed: dict[tuple[int, int], Promise] = {}

    def expect(self, number: int, promise: Promise, tries: int = 0) -> None:
        self.acknowledged[promise.kind] += 1
        self.owed[number, tries] = promise

    def receive(self, record: Json, offset: int) -> None:
        """`offset` is the one after that of the queue's last record."""
        if not is_whole(record):
            self.faults["corrupted"] += 1
        promise = self.owed.pop((number_of(record), record["reconsumeTimes"]), None)
        if promise is None:
            self.faults["repeated or rolled back"] += 1
            return
        self.delivered[promise.kind] += 1
        place = (record["topic"], record["queueId"], record["queueOffset"])
        if place != (promise.topic, promise.queue, offset) or promise.offset not in (None, offset):
            self.faults["misplaced"] += 1
        if record["storedAt"] < promise.not_before:
            self.faults["early"] += 1

    def close(self) -> None:
        self.faults["lost"] += len(self.owed)
