"""What becomes of a message that its consumer refuses."""

import json

from . import check
from .fixture import Fixture, scenario
from .inbox import Inbox

_CREATE_GROUP = 200


def _create_topics(f: Fixture) -> None:
    f.create_topic(1)
    # A consumer would notice its retry topic only with its next routes, after 30 s.
    f.create_topic(1, f"%RETRY%{f.group}")


@scenario
def failed_message_comes_back_later_each_time(f: Fixture) -> None:
    _create_topics(f)
    sent = f.send(f.message("third time lucky", tag="fragile"))
    inbox = Inbox(lambda got: got.attempt == 2)
    f.join(inbox)

    deliveries = inbox.wait_for(3)
    expected = [(attempt, f.topic, "third time lucky", "fragile", sent.msg_id) for attempt in range(3)]
    check.equal("deliveries", expected, [(got.attempt, got.topic, got.body, got.tag, got.id) for got in deliveries])
    for retry, seconds in ((1, 1), (2, 2)):
        check.waited_at_least(f"retry {retry}", seconds, deliveries[retry].at - deliveries[retry - 1].at)


@scenario
def message_out_of_its_groups_retries_becomes_a_dead_letter(f: Fixture) -> None:
    _create_topics(f)
    # This client has no limit of its own to send.
    f.demand(_CREATE_GROUP, json.dumps({"groupName": f.group, "retryMaxTimes": 1}).encode())
    sent = f.send(f.message("poison"))
    inbox = Inbox(lambda _: False)
    f.join(inbox)

    dead_letters = f"%DLQ%{f.group}"
    check.becomes("dead-letter queues", 1, lambda: f.routed_queues(dead_letters))
    letter = f.read(1, topic=dead_letters)[0]
    check.equal("dead letter", ("poison", sent.msg_id), (letter.body, letter.id))
    check.equal("attempts", [0, 1], [got.attempt for got in inbox.deliveries])


@scenario
def orderly_consumer_retries_in_place(f: Fixture) -> None:
    f.create_topic(1)
    f.send_all(["before", "fragile", "after"])
    inbox: Inbox = Inbox(lambda got: got.body != "fragile" or inbox.bodies().count("fragile") == 2)
    f.join(inbox, orderly=True)
    check.becomes("deliveries", ["before", "fragile", "fragile", "after"], inbox.bodies)
