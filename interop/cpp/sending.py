"""Every way in which the client sends."""

import time

from rocketmq.client import SendResult

from . import check
from .fixture import Fixture, numbered, scenario, stored


@scenario
def message_arrives_with_all_its_fields(f: Fixture) -> None:
    f.create_topic(1)
    f.send_all(["first"])
    message = f.message("訂單", tag="paid")
    message.set_keys("order-1 user-2")
    message.set_property("note", 'a "b\\c" <&>')
    sent = f.send(message)
    check.equal("offset in the result", 1, sent.offset)

    got = f.read(2)[1]
    check.equal("message", (f.topic, "訂單", "paid"), (got.topic, got.body, got.tag))
    check.equal("keys", "order-1 user-2", got.keys)
    check.equal("property", 'a "b\\c" <&>', got.note)
    check.equal("id and offset", (sent.msg_id, 1), (got.id, got.offset))


@scenario
def property_outside_ascii_arrives_unchanged(f: Fixture) -> None:
    f.create_topic(1)
    message = f.message("body")
    message.set_property("note", "訂單 é 🚀")
    f.send(message)
    check.equal("property", "訂單 é 🚀", f.read(1)[0].note)


@scenario
def async_sends_get_offsets_of_their_own(f: Fixture) -> None:
    f.create_topic(1)
    bodies = numbered("async", 10)
    messages = [f.message(body) for body in bodies]
    results: list[SendResult] = []
    failures: list[Exception] = []
    for message in messages:
        f.producer.send_async(message, results.append, failures.append)

    check.becomes("results and failures", (10, []), lambda: (len(results), failures))
    check.equal("offsets", list(range(10)), sorted(stored(result).offset for result in results))
    check.equal("bodies", bodies, sorted(got.body for got in f.read(10)))


@scenario
def one_way_sends_arrive(f: Fixture) -> None:
    f.create_topic(2)
    f.producer.send_oneway(f.message("anywhere"))
    f.producer.send_oneway_orderly(f.message("second queue"), 1)

    queues = {got.body: got.queue for got in f.read(2)}
    check.equal("bodies", {"anywhere", "second queue"}, set(queues))
    check.equal("the chosen queue", 1, queues["second queue"])


@scenario
def batch_is_stored_as_consecutive_messages(f: Fixture) -> None:
    f.create_topic(1)
    bodies = numbered("item", 5)
    stored(f.producer.send_batch([f.message(body, tag=f"of {body}") for body in bodies]))

    expected = [(offset, body, f"of {body}") for offset, body in enumerate(bodies)]
    check.equal("messages", expected, [(got.offset, got.body, got.tag) for got in f.read(5)])


@scenario
def large_body_stays_compressed_in_the_store(f: Fixture) -> None:
    f.create_topic(1)
    body = "squeeze " * 15_000
    f.send(f.message(body))

    got = f.read(1)[0]
    check.equal("body", body, got.body)
    check.equal("stored in under a tenth of its size", True, got.store_size < len(body) / 10)


@scenario
def delayed_message_waits_for_its_level(f: Fixture) -> None:
    f.create_topic(1)
    message = f.message("later")
    message.set_delay_time_level(2)
    f.send_all(["now"])
    f.read(1)
    start = time.time()
    f.send(message)

    got = f.read(1)[0]
    check.equal("body", "later", got.body)
    check.waited_at_least("the message", 3, got.at - start)


@scenario
def first_send_creates_its_topic(f: Fixture) -> None:
    f.send(f.message("founder"))
    check.becomes("queues", 4, lambda: f.routed_queues(f.topic))
    check.equal("body", "founder", f.read(1)[0].body)
