"""Each kind of message but the transactional."""

import random
import socket
import time

from rocketmq import ClientConfiguration, Producer

from cpp import check

from .fixture import Fixture
from .receiving import LONG_INVISIBILITY, bodies, take
from .refusal import NO_ROUTE, refused


def message_arrives_intact(f: Fixture) -> None:
    f.create()
    sent = f.message(bytes(range(256)), tag="paid", keys="order-1")
    sent.keys = "订单-2"
    sent.add_property("city", "杭州 Zürich")
    sent.add_property("amount", "12")
    before = int(time.time())
    receipt = f.producer.send(sent)
    check.equal("the receipt's id", sent.message_id, receipt.message_id)
    [got] = take(f.consumer(), 1)
    for field in ("topic", "message_id", "body", "tag", "keys", "properties", "message_type"):
        check.equal(field, getattr(sent, field), getattr(got, field))
    check.equal("the attempt", 1, got.delivery_attempt)
    check.equal("born during the send", True, before <= got.born_timestamp / 1000 <= time.time())


def one_of_several_endpoints_is_down(f: Fixture) -> None:
    f.create()
    # Nothing listens on a port that is only bound.
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        endpoints = f"127.0.0.1:{down.getsockname()[1]};{f.endpoint}"
        f.configuration = ClientConfiguration(endpoints, f.configuration.credentials)
        f.send(["hello"])
        check.equal("bodies", ["hello"], bodies(take(f.consumer(), 1)))


def largest_body_arrives_intact(f: Fixture) -> None:
    f.create()
    body = random.randbytes(4 << 20)
    f.producer.send(f.message(body))
    check.equal("the body", body, take(f.consumer(), 1)[0].body)


def asynchronous_sends_get_their_own_offsets(f: Fixture) -> None:
    f.create(queues=1)
    sending = [f.producer.send_async(f.message(str(number))) for number in range(20)]
    receipts = sorted((sent.result(check.PATIENCE_SECONDS) for sent in sending), key=lambda receipt: receipt.offset)
    check.equal("offsets", list(range(20)), [receipt.offset for receipt in receipts])
    received = take(f.consumer(), 20)
    check.equal("ids", [receipt.message_id for receipt in receipts], [message.message_id for message in received])


def message_groups_keep_their_order(f: Fixture) -> None:
    f.create("FIFO")
    steps = [str(number) for number in range(6)]
    for step in steps:
        for group in "abc":
            f.send([step], message_group=group)
    received = take(f.consumer(), 18)
    for group in "abc":
        check.equal(f"group {group}", steps, bodies(message for message in received if message.message_group == group))


def delayed_message_waits_for_its_time(f: Fixture) -> None:
    f.create("DELAY")
    consumer = f.consumer()
    due = int(time.time()) + 6
    f.send(["later"], delivery_timestamp=due)
    [got] = take(consumer, 1)
    # Apache's timer rounds down to its second.
    check.waited_at_least("the message", -1, time.time() - due)
    check.equal("the delivery time", due * 1000, got.delivery_timestamp)


def recalled_messages_never_arrive(f: Fixture) -> None:
    f.create("DELAY", queues=1)
    producer = f.producer
    due = int(time.time()) + 15
    first, second = (producer.send(f.message("recalled", delivery_timestamp=due)) for _ in range(2))
    f.send(["kept"], delivery_timestamp=due + 2)
    check.equal("the recalled id", first.message_id, producer.recall_message(f.topic, first.recall_handle))
    recalling = producer.recall_message_async(f.topic, second.recall_handle)
    check.equal("the recalled id", second.message_id, recalling.result(check.PATIENCE_SECONDS))
    check.equal("bodies", ["kept"], bodies(take(f.consumer(), 1)))


def higher_priority_comes_first(f: Fixture) -> None:
    f.create("PRIORITY")
    for priority in (1, 3, 2, 0):
        f.send([str(priority)], priority=priority)
    consumer = f.consumer()
    received = [message for _ in range(4) for message in consumer.receive(1, LONG_INVISIBILITY)]
    check.equal("bodies", ["3", "2", "1", "0"], bodies(received))
    check.equal("priorities", [3, 2, 1, 0], [message.priority for message in received])


def message_of_another_type_than_its_topic_is_refused(f: Fixture) -> None:
    f.create("FIFO")
    # The client itself checks against the route, until the server tells it not to.
    refused("^40014,|message type not match", lambda: f.send(["plain"]))


def topic_without_a_type_takes_every_kind(f: Fixture) -> None:
    f.create(None)
    kinds = {"tag": "plain", "message_group": "a", "priority": 1, "delivery_timestamp": int(time.time()) + 2}
    for field, value in kinds.items():
        # An asynchronous send is always checked against the route.
        f.producer.send_async(f.message(field, **{field: value})).result(check.PATIENCE_SECONDS)
    check.equal("bodies", sorted(kinds), sorted(bodies(take(f.consumer(), len(kinds)))))


def unknown_topic_is_refused(f: Fixture) -> None:
    producer = f.start(Producer(f.configuration))
    refused(NO_ROUTE, lambda: producer.send(f.message("lost")))
