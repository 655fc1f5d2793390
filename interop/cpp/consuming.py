"""Push, orderly, broadcast and pull consumers, and their retries."""

import itertools

from . import check
from .fixture import Fixture, numbered, scenario
from .inbox import Inbox
from .visitor import Visitor


@scenario
def group_resumes_where_it_stopped(f: Fixture) -> None:
    f.create_topic(1)
    f.send_all(numbered("before", 5))
    visitor = Visitor(orderly=True)
    visitor.inbox.wait_for_exactly(numbered("before", 5))
    visitor.leave()
    check.becomes("members", [], f.members)

    f.send_all(numbered("after", 5))
    f.consume().wait_for_exactly(numbered("after", 5))


@scenario
def orderly_consumer_keeps_each_queues_order(f: Fixture) -> None:
    f.create_topic(3)
    sent = {queue: numbered(f"queue {queue}", 10) for queue in range(3)}
    for queue, bodies in sent.items():
        f.send_all(bodies, queue)

    deliveries = f.consume(orderly=True).wait_for(30)
    check.equal("bodies", sent, {queue: [got.body for got in deliveries if got.queue == queue] for queue in sent})


@scenario
def members_share_queues_and_take_over_from_one_that_leaves(f: Fixture) -> None:
    f.create_topic(4)
    rounds = (f"round {number}" for number in itertools.count())

    def send_round() -> str:
        body = next(rounds)
        for queue in range(4):
            f.send_all([body], queue)
        return body

    def shares() -> list[int]:
        body = send_round()
        check.becomes("the round has arrived", True, lambda: (staying.bodies() + leaving.bodies()).count(body) >= 4)
        return [staying.bodies().count(body), leaving.bodies().count(body)]

    send_round()
    visitor = Visitor()
    staying, leaving = f.consume(), visitor.inbox
    check.becomes("shares", [2, 2], shares)
    visitor.leave()
    check.becomes("shares", [4, 0], shares)


@scenario
def broadcast_reaches_every_member(f: Fixture) -> None:
    f.create_topic(1)
    inboxes = [Inbox(), Inbox()]
    for inbox in inboxes:
        f.join(inbox, broadcast=True)

    # A broadcast consumer starts at the queue's end, whenever it gets to look for it.
    def probe() -> bool:
        f.send_all(["probe"])
        return all(inbox.deliveries for inbox in inboxes)

    check.becomes("both members listen", True, probe)
    news = numbered("news", 5)
    f.send_all(news)
    check.becomes("news", [news, news], lambda: [sorted(b for b in box.bodies() if b != "probe") for box in inboxes])


@scenario
def tags_select_messages(f: Fixture) -> None:
    f.create_topic(1)
    for tag in ("green", "red", "", "blue"):
        f.send(f.message(f"is {tag}", tag))

    check.equal("pulled", ["is red", "is blue"], [got.body for got in f.read(2, "red || blue")])
    f.consume("red || blue").wait_for_exactly(["is red", "is blue"])


@scenario
def pull_continues_from_its_last_offset(f: Fixture) -> None:
    f.create_topic(1)
    for bodies in (numbered("early", 10), numbered("late", 3)):
        f.send_all(bodies)
        check.equal("bodies", bodies, [got.body for got in f.read(len(bodies))])
