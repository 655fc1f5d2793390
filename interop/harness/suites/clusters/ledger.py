"""What the producer was told and what the consumer was given, checked against what brokers hold."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ...deployment import Broker
from ...process import HarnessError
from ...wire import Json, split_records

QUEUES = 4

_PULL = 11
_QUERY_OFFSET = 14
_AT_THE_END = 19
_WORDS_PER_BODY = 200


class Place(NamedTuple):
    broker_name: str
    queue: int
    offset: int


@dataclass(frozen=True)
class Answer:
    """To the send of message `number`. `by` is the address of the broker that stored it."""

    number: int
    status: str
    by: str
    place: Place


@dataclass
class Ledger:
    """Messages are numbered as their sends begin. One that has no answer may or may not have been stored."""

    begun: int = 0
    answers: list[Answer] = field(default_factory=list)
    deliveries: list[tuple[int, Place]] = field(default_factory=list)

    def enter(self, news: Json) -> None:
        self.begun = news["begun"]
        self.answers += [Answer(number, status, by, Place(*place)) for number, status, by, *place in news["answers"]]
        self.deliveries += [(number_in(body), Place(*place)) for body, *place in news["deliveries"]]

    def acknowledged(self, since: int = 0) -> list[Answer]:
        return [answer for answer in self.answers if answer.status == "SEND_OK" and answer.number >= since]

    def check_delivered(self, answers: Iterable[Answer]) -> None:
        delivered = set(self.deliveries)
        expect_none("acknowledged and never delivered", [a for a in answers if (a.number, a.place) not in delivered])

    def check_stored(self, broker: Broker, topic: str) -> None:
        """Each message is where the producer was told, or the consumer found it. So no place was given out twice."""
        stored = {place: number_in(record["body"].decode()) for place, record in records(broker, topic)}
        claims = {
            "acknowledged": [(answer.number, answer.place) for answer in self.acknowledged()],
            "delivered": self.deliveries,
        }
        for how, claimed in claims.items():
            own = [(number, place) for number, place in claimed if place.broker_name == broker.name]
            expect_none(f"{how}, and not in that place on {broker}", [c for c in own if stored.get(c[1]) != c[0]])

    def summary(self) -> str:
        repeats = len(self.deliveries) - len({number for number, _ in self.deliveries})
        return f"{len(self.acknowledged())} of {self.begun} sends acknowledged, none lost, {repeats} repeated"


def records(broker: Broker, topic: str) -> Iterator[tuple[Place, Mapping[str, Json]]]:
    """All that a topic holds on one broker, be it a master or a slave."""
    reader = {"consumerGroup": "TOOLS_CONSUMER", "topic": topic, "subscription": "*", "subVersion": 0, "sysFlag": 4}
    reader |= {"maxMsgNums": 32, "commitOffset": 0, "suspendTimeoutMillis": 0}
    for queue in range(QUEUES):
        offset = 0
        while (reply := broker.call(_PULL, **reader, queueId=queue, queueOffset=offset)).code != _AT_THE_END:
            if reply.code != 0:
                raise HarnessError(f"{broker} answered a pull at {queue}:{offset} with {reply.code}: {reply.remark}")
            for record in split_records(reply.body):
                if record["queueOffset"] != offset:
                    raise HarnessError(f"{broker} served {record['queueOffset']} for offset {offset} of queue {queue}")
                yield Place(broker.name, queue, offset), record
                offset += 1


def offsets(broker: Broker, group: str, topic: str) -> list[int]:
    """Where a consumer that asked this broker would go on in each queue."""
    query = {"consumerGroup": group, "topic": topic}
    return [int(broker.ask(_QUERY_OFFSET, **query, queueId=queue).fields["offset"]) for queue in range(QUEUES)]


def number_in(body: str) -> int:
    word = body.partition(" ")[0]
    if not word.isdecimal() or body != f"{word} " * _WORDS_PER_BODY:
        raise HarnessError(f"nobody sent the body {body!r:.200}")
    return int(word)


def expect_none(problem: str, found: list[Json]) -> None:
    if found:
        raise HarnessError(f"{len(found)} messages were {problem}, such as {found[:3]}")
