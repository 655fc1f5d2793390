"""The push consumer."""

import time
from collections.abc import Callable
from itertools import pairwise

from rocketmq import ConsumeResult, Message, MessageListener

from cpp import check

from .fixture import Fixture
from .receiving import bodies, expect_nothing


class _Listener(MessageListener):  # type: ignore[misc]
    def __init__(self, accepts: Callable[[Message], bool] = lambda _: True) -> None:
        self.messages: list[Message] = []
        self.times: list[float] = []
        self._accepts = accepts

    def consume(self, message: Message) -> ConsumeResult:
        self.times.append(time.monotonic())
        self.messages.append(message)
        return ConsumeResult.SUCCESS if self._accepts(message) else ConsumeResult.FAILURE

    def attempts(self) -> list[int]:
        return [message.delivery_attempt for message in self.messages]


def members_consume_each_message_once(f: Fixture) -> None:
    f.create()
    listener = _Listener()
    members = [f.push_to(listener) for _ in range(2)]
    sent = [f"{number:02}" for number in range(40)]
    f.send(sent)
    check.becomes("bodies", sent, lambda: sorted(bodies(listener.messages)))
    # What they had not acknowledged would be released as they leave.
    for member in members:
        member.shutdown()
    expect_nothing(f.consumer())


def tags_select_what_is_pushed(f: Fixture) -> None:
    f.create(queues=1)
    for tag in ("red", "green", "blue"):
        f.send([tag], tag=tag)
    listener = _Listener()
    f.push_to(listener, "red || blue")
    check.becomes("bodies", ["blue", "red"], lambda: sorted(bodies(listener.messages)))


def failed_message_comes_again_after_the_groups_backoff(f: Fixture) -> None:
    f.create()
    f.send(["flaky"])
    listener = _Listener(lambda message: message.delivery_attempt == 3)
    f.push_to(listener)
    check.becomes("attempts", [1, 2, 3], listener.attempts)
    for earlier, later in pairwise(listener.times):
        check.waited_at_least("a retry", 1, later - earlier)


def message_out_of_retries_becomes_a_dead_letter(f: Fixture) -> None:
    f.create()
    sent = f.message("poison", tag="paid", keys="order-1")
    f.producer.send(sent)
    listener = _Listener(lambda _: False)
    f.push_to(listener)
    dead = f.dead_letter()
    for field in ("message_id", "body", "tag", "keys"):
        check.equal(field, getattr(sent, field), getattr(dead, field))
    check.equal("attempts", [1, 2, 3], listener.attempts())


def message_groups_are_pushed_in_order(f: Fixture) -> None:
    f.create("FIFO")
    # More than one receive brings, so that the server has to hold the rest back.
    steps = [str(number) for number in range(40)]
    for group in "ab":
        f.send(steps, message_group=group)
    listener = _Listener()
    for _ in range(2):
        f.push_to(listener)
    check.becomes("deliveries", 80, lambda: len(listener.messages))
    for group in "ab":
        check.equal(f"group {group}", steps, bodies(seen for seen in listener.messages if seen.message_group == group))


def ordered_message_is_retried_in_place_and_then_given_up(f: Fixture) -> None:
    f.create("FIFO")
    f.send(["first", "poison"], message_group="a")
    listener = _Listener(lambda message: message.body != b"poison")
    f.push_to(listener)
    check.becomes("the poison delivered", True, lambda: "poison" in bodies(listener.messages))
    f.send(["last"], message_group="a")
    check.becomes("bodies", ["first", "poison", "poison", "poison", "last"], lambda: bodies(listener.messages))
    check.equal("the dead letter", b"poison", f.dead_letter().body)
