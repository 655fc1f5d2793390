"""The simple consumer."""

import time

from rocketmq import FilterExpression
from rocketmq.grpc_protocol import FilterType

from cpp import check

from .fixture import Fixture
from .harness import errand
from .receiving import LONG_INVISIBILITY, SHORTEST_INVISIBILITY, bodies, expect_nothing, hold, take
from .refusal import BAD_FILTER, BAD_INVISIBILITY, BAD_RECEIPT, refused


def empty_receive_ends_with_its_long_poll(f: Fixture) -> None:
    f.create()
    consumer = f.consumer()
    start = time.monotonic()
    expect_nothing(consumer)
    check.waited_at_least("the empty answer", consumer.await_duration - 1, time.monotonic() - start)


def waiting_receive_is_woken_by_a_send(f: Fixture) -> None:
    f.create()
    receiving = f.consumer().receive_async(32, LONG_INVISIBILITY)
    f.send(["awaited"])
    # Well before the poll would end by itself.
    check.equal("bodies", ["awaited"], bodies(receiving.result(timeout=10)))


def only_an_unacknowledged_message_comes_again(f: Fixture) -> None:
    f.create(queues=1)
    f.send(["acknowledged", "acknowledged in the background", "forgotten"])
    consumer = f.consumer()
    start = time.monotonic()
    first, second, forgotten = hold(consumer, 3, SHORTEST_INVISIBILITY)
    consumer.ack(first)
    consumer.ack_async(second)
    [again] = hold(consumer, 1)
    check.waited_at_least("the redelivery", SHORTEST_INVISIBILITY, time.monotonic() - start)
    check.equal("the redelivery", (forgotten.message_id, 2), (again.message_id, again.delivery_attempt))
    refused(BAD_RECEIPT, lambda: consumer.ack(forgotten))
    consumer.ack(again)
    expect_nothing(consumer)


def invisibility_can_be_shortened(f: Fixture) -> None:
    f.create()
    f.send(["returned"])
    consumer = f.consumer()
    [held] = hold(consumer, 1)
    consumer.change_invisible_duration_async(held, 1)
    [again] = take(consumer, 1)
    check.equal("the redelivery", (held.message_id, 2), (again.message_id, again.delivery_attempt))


def invisibility_can_be_extended(f: Fixture) -> None:
    f.create()
    f.send(["slow"])
    consumer = f.consumer()
    [held] = hold(consumer, 1, SHORTEST_INVISIBILITY)
    consumer.change_invisible_duration(held, LONG_INVISIBILITY)
    expect_nothing(consumer)
    # The first receipt has run out by now.
    consumer.ack(held)


def too_short_an_invisibility_is_refused(f: Fixture) -> None:
    f.create()
    refused(BAD_INVISIBILITY, lambda: f.consumer().receive(1, SHORTEST_INVISIBILITY - 1))


def tags_select_messages(f: Fixture) -> None:
    f.create(queues=1)
    for tag in ("red", "green", "blue"):
        f.send([tag], tag=tag)
    check.equal("bodies", ["red", "blue"], bodies(take(f.consumer(FilterExpression("red || blue")), 2)))


def sql_selects_messages(f: Fixture) -> None:
    f.create(queues=1)
    for amount in ("5", "50", "7", "500"):
        message = f.message(amount)
        message.add_property("amount", amount)
        f.producer.send(message)
    check.equal("bodies", ["50", "500"], bodies(take(f.consumer(FilterExpression("amount > 10", FilterType.SQL)), 2)))


def malformed_sql_is_refused(f: Fixture) -> None:
    f.create()
    consumer = f.consumer()
    consumer.subscribe(f.topic, FilterExpression("amount >", FilterType.SQL))
    refused(BAD_FILTER, lambda: consumer.receive(1, LONG_INVISIBILITY))


def subscription_can_move_to_another_topic(f: Fixture) -> None:
    f.create()
    other = f"{f.topic}_2"
    errand("create_topic", name=other, message_type="NORMAL")
    f.send(["old"])
    f.send(["new"], topic=other)
    consumer = f.consumer()
    consumer.subscribe(other)
    consumer.unsubscribe(f.topic)
    [got] = take(consumer, 1)
    check.equal("the message", (other, b"new"), (got.topic, got.body))
