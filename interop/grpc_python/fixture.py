"""One scenario's topic, group and clients. The clients keep their default settings."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property

from rocketmq import (
    ClientConfiguration,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
)
from rocketmq.v5.client import Client

from cpp import check

from .harness import errand
from .receiving import take


class Fixture:
    def __init__(self, endpoint: str, account: str | None, is_apache: bool, topic: str, cleanup: ExitStack) -> None:
        self.topic = topic
        self.group = f"{topic}_group"
        self.endpoint = endpoint
        self._is_apache = is_apache
        self._cleanup = cleanup
        self.anonymous = ClientConfiguration(endpoint, Credentials())
        self.configuration = self.signed_as(account) if account else self.anonymous

    def signed_as(self, account: str, secret: str | None = None) -> ClientConfiguration:
        return ClientConfiguration(self.endpoint, Credentials(account, secret or f"{account}-secret"))

    def create(self, message_type: str | None = "NORMAL", queues: int = 4) -> None:
        """The topic, and a group that delivers a message three times, a second apart."""
        errand("create_topic", name=self.topic, message_type=message_type, queues=queues)
        errand("create_group", name=self.group, ordered=message_type == "FIFO", retries=2, backoff_millis=1000)

    def start(self, client: Client) -> Client:
        client.startup()
        self._cleanup.callback(client.shutdown)
        return client

    @cached_property
    def producer(self) -> Producer:
        return self.start(Producer(self.configuration, [self.topic]))

    def start_consumer(self, consumer: SimpleConsumer) -> SimpleConsumer:
        self.start(consumer)
        # The client does not wait for its settings, and Apache fails a receive that overtakes them.
        if self._is_apache:
            check.becomes("settings received", True, consumer._init_settings_event.is_set)
        return consumer

    def consumer(self, expression: FilterExpression | None = None) -> SimpleConsumer:
        subscription = {self.topic: expression or FilterExpression()}
        return self.start_consumer(SimpleConsumer(self.configuration, self.group, subscription))

    def push_to(self, listener: MessageListener, tags: str = "*") -> PushConsumer:
        return self.start(PushConsumer(self.configuration, self.group, listener, {self.topic: FilterExpression(tags)}))

    def message(self, body: str | bytes, **fields: object) -> Message:
        message = Message()
        for name, value in {"topic": self.topic, **fields}.items():
            setattr(message, name, value)
        message.body = body.encode() if isinstance(body, str) else body
        return message

    def send(self, bodies: Iterable[str], **fields: object) -> None:
        for body in bodies:
            self.producer.send(self.message(body, **fields))

    def dead_letter(self) -> Message:
        """Waits for the group's only one."""
        topic, group = f"%DLQ%{self.group}", f"{self.group}_dead"
        check.becomes(f"a route to {topic}", True, lambda: errand("has_route", topic=topic))
        # Apache counts the deliveries so far against this group too.
        errand("create_group", name=group, retries=16)
        return take(self.start_consumer(SimpleConsumer(self.configuration, group, {topic: FilterExpression()})), 1)[0]
