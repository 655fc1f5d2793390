"""What consumers are handed."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

from rocketmq.client import RecvMessage

from . import check


@dataclass(frozen=True)
class Delivery:
    """A copy, because the client frees a message once it is consumed."""

    topic: str
    body: str
    tag: str
    keys: str
    note: str
    id: str
    queue: int
    offset: int
    attempt: int
    store_size: int
    at: float

    @classmethod
    def of(cls, message: RecvMessage) -> Self:
        return cls(
            topic=message.topic,
            body=message.body.decode(),
            tag=message.tags.decode(),
            keys=message.keys.decode(),
            note=message.get_property("note").decode(),
            id=message.id,
            queue=message.queue_id,
            offset=message.queue_offset,
            attempt=message.reconsume_times,
            store_size=message.store_size,
            at=time.time(),
        )


class Inbox:
    """Records a push consumer's deliveries, and asks for a retry of each that it does not accept."""

    def __init__(self, accepts: Callable[[Delivery], bool] = lambda _: True) -> None:
        self.deliveries: list[Delivery] = []
        self._accepts = accepts

    def take(self, message: RecvMessage) -> bool:
        delivery = Delivery.of(message)
        self.deliveries.append(delivery)
        return self._accepts(delivery)

    def bodies(self) -> list[str]:
        """In order of arrival."""
        return [delivery.body for delivery in self.deliveries]

    def wait_for(self, count: int) -> list[Delivery]:
        check.becomes("deliveries", count, lambda: len(self.deliveries))
        return list(self.deliveries)

    def wait_for_exactly(self, bodies: Iterable[str]) -> None:
        """These bodies, each as often as it is listed, in any order, and no others."""
        check.becomes("bodies", sorted(bodies), lambda: sorted(self.bodies()))
