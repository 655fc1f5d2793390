"""Wrong credentials and missing permissions. The accounts are those of interop/security/plain_acl.yml."""

from rocketmq import ClientConfiguration, FilterExpression, Producer, SimpleConsumer

from cpp import check

from .fixture import Fixture
from .harness import errand
from .receiving import LONG_INVISIBILITY, bodies, take
from .refusal import NO_ROUTE, UNAUTHORIZED, refused


def _is_shut_out(f: Fixture, configuration: ClientConfiguration) -> None:
    f.create(queues=1)
    producer = f.start(Producer(configuration))
    refused(NO_ROUTE, lambda: producer.send(f.message("refused")))
    # A recall needs no route, so its refusal reaches the caller.
    refused(UNAUTHORIZED, lambda: producer.recall_message(f.topic, "handle"))
    f.send(["allowed"])
    check.equal("bodies", ["allowed"], bodies(take(f.consumer(), 1)))


def wrong_secret_is_refused(f: Fixture) -> None:
    _is_shut_out(f, f.signed_as("application", "wrong"))


def empty_credentials_are_refused(f: Fixture) -> None:
    _is_shut_out(f, f.anonymous)


def denied_topic_is_refused(f: Fixture) -> None:
    _is_shut_out(f, f.signed_as("limited"))


def subscriber_may_not_publish(f: Fixture) -> None:
    errand("create_topic", name="inbound-5", message_type="NORMAL")
    producer = f.start(Producer(f.signed_as("limited")))
    refused(UNAUTHORIZED, lambda: producer.send(f.message("refused", topic="inbound-5")))


def publisher_may_not_subscribe(f: Fixture) -> None:
    errand("create_topic", name="outbound-5", message_type="NORMAL")
    errand("create_group", name="limited-group")
    consumer = f.start(SimpleConsumer(f.signed_as("limited"), "limited-group", {"outbound-5": FilterExpression()}))
    refused(UNAUTHORIZED, lambda: consumer.receive(1, LONG_INVISIBILITY))
