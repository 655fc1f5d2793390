"""POP's receipts. Each side issues its own, so a sequence knows them by the message and the step."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from ...wire import Json
from .request import Own

# The revive queue in the receipts of an ordered pop.
ORDERED = "999"


@dataclass(frozen=True)
class Place:
    """A message, as one group consumes it."""

    group: str
    topic: str
    queue: int
    offset: int

    @classmethod
    def of(cls, fields: Mapping[str, Json]) -> "Place":
        return cls(fields["consumerGroup"], fields["topic"], fields["queueId"], fields["offset"])

    @property
    def fields(self) -> dict[str, Json]:
        return {"consumerGroup": self.group, "topic": self.topic, "queueId": self.queue, "offset": self.offset}

    def receipt(self, step: int) -> Own:
        return Own("receipt", f"{self.queue}@{self.offset} of step {step}")

    def spell(self, start: int | str, lease: Mapping[str, Json]) -> str:
        """As a client puts it together from a reply's fields."""
        times = " ".join(str(lease.get(name)) for name in ("popTime", "invisibleTime", "reviveQid"))
        return f"{start} {times} 0 broker-a {self.queue} {self.offset}"


@dataclass(frozen=True)
class BatchOfAcks:
    receipts: tuple[tuple[Place, Own], ...]

    def body(self, own: Mapping[Own, int | str]) -> Json:
        """Receipts that differ only in their offsets share an entry."""
        bits: dict[tuple[Json, ...], int] = defaultdict(int)
        for place, receipt in self.receipts:
            start, *lease = map(int, str(own[receipt]).split()[:4])
            bits[place.group, place.topic, place.queue, start, *lease] |= 1 << (place.offset - start)
        names = ("c", "t", "q", "so", "pt", "it", "rq")
        acks = [{**dict(zip(names, key, strict=True)), "r": "0", "b": _bit_set(value)} for key, value in bits.items()]
        return {"brokerName": "broker-a", "acks": acks}


def _bit_set(bits: int) -> str:
    return b64encode(bits.to_bytes((bits.bit_length() + 7) // 8, "little")).decode()
