"""What GrpcTraffic.java was told and given. A gRPC client is not told which broker or queue has its message."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ....deployment import Broker
from ....wire import Json
from ..checks import expect_equal
from ..ledger import Place, expect_none, number_in, records


class Message(NamedTuple):
    number: int
    id: str


class Receipt(NamedTuple):
    message: Message
    topic: str
    # Empty for a normal message.
    message_group: str
    offset: int


class Ledger:
    """Messages are numbered as their sends begin. One that has no receipt may or may not have been stored."""

    def __init__(self, groups: Mapping[str, Sequence[str]]) -> None:
        """Takes the consumer groups of each topic."""
        self.groups = groups
        self.begun = 0
        self.receipts: list[Receipt] = []
        self._deliveries: dict[str, list[Message]] = {group: [] for own in groups.values() for group in own}

    def enter(self, news: Json) -> None:
        self.begun = news["begun"]
        self.receipts += [Receipt(Message(number, its_id), *rest) for number, its_id, *rest in news["answers"]]
        for group, body, its_id in news["deliveries"]:
            self._deliveries[group].append(Message(number_in(body), its_id))

    def check_delivered(self, receipts: Sequence[Receipt]) -> None:
        for topic, groups in self.groups.items():
            for group in groups:
                delivered = set(self._deliveries[group])
                missing = [it for it in receipts if it.topic == topic and it.message not in delivered]
                expect_none(f"acknowledged and never delivered to {group}", missing)

    def check_order(self) -> None:
        """Of first deliveries. What a consumer had not acknowledged when its master went may come again."""
        message_groups = {it.message: it.message_group for it in self.receipts if it.message_group}
        for group, deliveries in self._deliveries.items():
            numbers = defaultdict(list)
            for message in dict.fromkeys(deliveries):
                if message in message_groups:
                    numbers[message_groups[message]].append(message.number)
            swaps = [(name, *pair) for name, own in numbers.items() for pair in pairwise(own) if pair[0] > pair[1]]
            expect_none(f"delivered to {group} ahead of an earlier one of their message group", swaps)

    def check_stored(self, masters: Sequence[Broker]) -> None:
        queues: dict[str, set[tuple[str, int]]] = defaultdict(set)
        for topic, groups in self.groups.items():
            places = stored(masters, topic)
            own = [it for it in self.receipts if it.topic == topic]
            lost = [it for it in own if it.offset not in [place.offset for place in places[it.message]]]
            expect_none("acknowledged, and not stored at that offset", lost)
            for group in groups:
                expect_none(
                    f"delivered to {group}, and not stored", [m for m in self._deliveries[group] if not places[m]]
                )
            for receipt in own:
                queues[receipt.message_group] |= {(place.broker_name, place.queue) for place in places[receipt.message]}
        # A message group that moves keeps its order only for a consumer that happens not to lag.
        moved = {name: used for name, used in queues.items() if name and len(used) > 1}
        expect_equal("message groups in several queues", {}, moved)

    def summary(self) -> str:
        repeats = sum(len(own) - len(set(own)) for own in self._deliveries.values())
        return f"{len(self.receipts)} of {self.begun} sends acknowledged, none lost or out of order, {repeats} repeated"


def stored(brokers: Iterable[Broker], topic: str) -> dict[Message, list[Place]]:
    """The places of each message, which are none for one that these brokers lack."""
    places = defaultdict(list)
    for broker in brokers:
        for place, record in records(broker, topic):
            places[Message(number_in(record["body"].decode()), record["properties"]["UNIQ_KEY"])].append(place)
    return places
