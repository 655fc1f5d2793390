"""A POP consumer of bare requests, for scenarios that must know every receipt and every answer."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from .process import HarnessError
from .wire import Frame, Json, split_records

_POP, _ACK, _CHANGE_INVISIBILITY = 200_050, 200_051, 200_053
_NOTHING_FOUND = 210
# By the marker in a receipt.
_STORED_IN = ("{topic}", "%RETRY%{group}_{topic}", "%RETRY%{group}+{topic}")


@dataclass(frozen=True)
class Delivery:
    """`count` is the number of earlier deliveries. The fields from `start` on are the receipt's, in its order."""

    topic: str
    body: str
    count: int
    start: int
    popped_at: int
    invisible_millis: int
    revive_queue: int
    marker: int
    broker_name: str
    queue: int
    offset: int

    @property
    def deadline(self) -> int:
        return self.popped_at + self.invisible_millis

    @property
    def receipt(self) -> str:
        lease = f"{self.start} {self.popped_at} {self.invisible_millis} {self.revive_queue}"
        return f"{lease} {self.marker} {self.broker_name} {self.queue} {self.offset}"


@dataclass(frozen=True)
class PopConsumer:
    """`call` sends one request to the broker. Any answer but success raises a HarnessError."""

    call: Callable[[Frame], Frame]
    broker_name: str
    group: str

    def pop(self, topic: str, invisible_millis: int, count: int = 32, *, ordered: bool = False) -> list[Delivery]:
        what = {"topic": topic, "queueId": -1, "maxMsgNums": count, "initMode": 0, "order": str(ordered).lower()}
        reply = self._ask(_POP, _NOTHING_FOUND, invisibleTime=invisible_millis, pollTime=0, bornTime=0, **what)
        return [self._delivery(topic, reply, record) for record in split_records(reply.body)]

    def ack(self, delivery: Delivery) -> None:
        self._ask(_ACK, **self._naming(delivery))

    def hide(self, delivery: Delivery, millis: int) -> Delivery:
        """Changes the invisibility of an unordered message, and returns it with its new receipt."""
        popped_at, invisible, revive = _lease(
            self._ask(_CHANGE_INVISIBILITY, invisibleTime=millis, **self._naming(delivery))
        )
        return replace(
            delivery, start=delivery.offset, popped_at=popped_at, invisible_millis=invisible, revive_queue=revive
        )

    def stored_in(self, topic: str, marker: int) -> str:
        return _STORED_IN[marker].format(topic=topic, group=self.group)

    def _naming(self, delivery: Delivery) -> dict[str, Json]:
        topic = self.stored_in(delivery.topic, delivery.marker)
        return {"topic": topic, "queueId": delivery.queue, "offset": delivery.offset, "extraInfo": delivery.receipt}

    def _ask(self, code: int, also_fine: int = 0, /, **fields: object) -> Frame:
        text = {name: str(value) for name, value in fields.items()}
        reply = self.call(Frame(code, {"consumerGroup": self.group, **text}))
        if reply.code not in (0, also_fine):
            raise HarnessError(f"request {code} with {text} got {reply.code}: {reply.remark}")
        return reply

    def _delivery(self, topic: str, reply: Frame, record: Json) -> Delivery:
        queue, offset = record["queueId"], record["queueOffset"]
        if own := record["properties"].get("POP_CK"):
            start, _, _, _, marker = map(int, own.split()[:5])
        else:
            marker = [self.stored_in(topic, n) for n in range(len(_STORED_IN))].index(record["topic"])
            start = _listed(reply, "startOffsetInfo")[f"{marker} {queue}"]
        count = _listed(reply, "orderCountInfo").get(f"{marker} qo{queue}%{offset}", record["reconsumeTimes"])
        body = record["body"].decode()
        return Delivery(topic, body, count, start, *_lease(reply), marker, self.broker_name, queue, offset)


def _lease(reply: Frame) -> tuple[int, int, int]:
    return int(reply.fields["popTime"]), int(reply.fields["invisibleTime"]), int(reply.fields["reviveQid"])


def _listed(reply: Frame, field: str) -> dict[str, int]:
    entries = (entry.rpartition(" ") for entry in reply.fields.get(field, "").split(";") if entry)
    return {key: int(value) for key, _, value in entries}
