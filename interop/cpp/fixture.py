"""One scenario's topic, group and clients."""

import json
import os
from collections.abc import Callable, Iterable
from functools import cached_property

from rocketmq.client import Message, Producer, PullConsumer, PushConsumer, RecvMessage, SendResult, SendStatus
from rocketmq.ffi import MessageModel, dll

from harness.network import ask

from . import check
from .inbox import Delivery, Inbox

_CREATE_TOPIC = 17
_GET_CONSUMER_LIST = 38
_GET_ROUTE = 105

_CONSUME_SUCCESS, _RECONSUME_LATER = 0, 1


class Fixture:
    def __init__(self) -> None:
        self.topic = os.environ["INTEROP_TOPIC"]
        self.group = f"{self.topic}_group"
        self._namesrv = os.environ["INTEROP_NAMESRV"]
        self._broker = os.environ["INTEROP_BROKER"]
        # The binding destroys a client when its last reference goes.
        self._clients: list[object] = []

    # What the client cannot do is asked for as an operator's tools would.

    def ask_broker(self, code: int, body: bytes = b"", /, **fields: str) -> bytes | None:
        return _ask(self._broker, code, body, **fields)

    def demand(self, code: int, body: bytes = b"", /, **fields: str) -> bytes:
        """The body of a request that has to succeed."""
        if (reply := self.ask_broker(code, body, **fields)) is None:
            raise AssertionError(f"the broker refused request {code}")
        return reply

    def routed_queues(self, topic: str) -> int:
        route = _ask(self._namesrv, _GET_ROUTE, topic=topic)
        return int(json.loads(route)["queueDatas"][0]["writeQueueNums"]) if route else 0

    def create_topic(self, queues: int, name: str | None = None) -> None:
        topic = name or self.topic
        config = {"readQueueNums": str(queues), "writeQueueNums": str(queues), "topicFilterType": "SINGLE_TAG"}

        # Apache's name server can miss one of two topics that are created at once.
        def create() -> int:
            self.demand(_CREATE_TOPIC, topic=topic, defaultTopic="TBW102", perm="6", order="false", **config)
            return self.routed_queues(topic)

        check.becomes(f"queues of {topic}", queues, create)

    def members(self) -> list[str]:
        body = self.ask_broker(_GET_CONSUMER_LIST, consumerGroup=self.group)
        return list(json.loads(body)["consumerIdList"]) if body else []

    # Clients. Each is given the name server, or it would look for one on the internet.

    @cached_property
    def producer(self) -> Producer:
        producer = Producer(self.group, timeout=check.PATIENCE_SECONDS * 1000)
        producer.set_namesrv_addr(self._namesrv)
        producer.start()
        return producer

    @cached_property
    def puller(self) -> PullConsumer:
        puller = PullConsumer(f"{self.group}_puller")
        puller.set_namesrv_addr(self._namesrv)
        puller.start()
        return puller

    def join(self, inbox: Inbox, tags: str = "*", *, orderly: bool = False, broadcast: bool = False) -> PushConsumer:
        """Starts a push consumer with connections of its own."""
        model = MessageModel.BROADCASTING if broadcast else MessageModel.CLUSTERING
        member = PushConsumer(self.group, orderly, model)
        self._clients.append(member)
        member.set_namesrv_addr(self._namesrv)
        member.set_instance_name(f"member-{len(self._clients)}")
        member.set_thread_count(2)
        # The binding's own subscribe() loses a request for a retry: it raises through the C callback.
        check.equal("subscribing", 0, dll.Subscribe(member._handle, self.topic.encode(), tags.encode()))
        member._register_callback(
            lambda _, handle: _CONSUME_SUCCESS if inbox.take(RecvMessage(handle)) else _RECONSUME_LATER
        )
        member.start()
        return member

    def consume(self, tags: str = "*", *, orderly: bool = False) -> Inbox:
        """Send first: a new group reads a young queue from its start, but may skip what arrives as it joins."""
        inbox = Inbox()
        self.join(inbox, tags, orderly=orderly)
        return inbox

    def read(self, count: int, tags: str = "*", topic: str | None = None) -> list[Delivery]:
        """Pulls until there are this many messages, from where the last call stopped."""
        found: list[Delivery] = []

        def pull() -> int:
            found.extend(map(Delivery.of, self.puller.pull(topic or self.topic, tags, max_num=4)))
            return len(found)

        check.becomes("pulled messages", count, pull)
        return found

    # Messages.

    def message(self, body: str, tag: str = "") -> Message:
        message = Message(self.topic)
        message.set_body(body)
        if tag:
            message.set_tags(tag)
        return message

    def send(self, message: Message) -> SendResult:
        return stored(self.producer.send_sync(message))

    def send_all(self, bodies: Iterable[str], queue: int = 0) -> None:
        for body in bodies:
            stored(self.producer.send_orderly(self.message(body), queue))


def scenario(function: Callable[[Fixture], None]) -> Callable[[Fixture], None]:
    """Marks a function for the harness, which looks for this line in the source."""
    return function


def stored(result: SendResult) -> SendResult:
    check.equal("send status", SendStatus.OK, result.status)
    return result


def numbered(prefix: str, count: int) -> list[str]:
    return [f"{prefix} {number:02}" for number in range(count)]


def _ask(address: str, code: int, body: bytes = b"", /, **fields: str) -> bytes | None:
    host, _, port = address.rpartition(":")
    return ask(host, int(port), code, body, **fields)
