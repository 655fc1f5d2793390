"""Transactions that the producer decides, and those that the server has to ask about."""

from collections.abc import Callable

from rocketmq import Message, Producer, Transaction, TransactionChecker, TransactionResolution

from cpp import check

from .fixture import Fixture
from .receiving import bodies, expect_nothing, take


class _Checker(TransactionChecker):  # type: ignore[misc]
    def __init__(self, decide: Callable[[str], int]) -> None:
        self.asked: list[Message] = []
        self._decide = decide

    def check(self, message: Message) -> int:
        self.asked.append(message)
        return self._decide(message.body.decode())


def _begin(producer: Producer, message: Message) -> Transaction:
    transaction = producer.begin_transaction()
    producer.send(message, transaction)
    return transaction


def only_a_committed_message_arrives(f: Fixture) -> None:
    f.create("TRANSACTION", queues=1)
    checker = _Checker(lambda _: TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED)
    producer = f.start(Producer(f.configuration, [f.topic], checker))
    _begin(producer, f.message("rolled back")).rollback()
    _begin(producer, f.message("open"))
    committed = _begin(producer, f.message("committed"))
    committed.commit()
    [got] = take(f.consumer(), 1)
    check.equal("the message", (b"committed", committed.message_id), (got.body, got.message_id))
    # The server asks in the order of sending, so it has passed the first message by then.
    check.becomes("asked twice about the open one", True, lambda: bodies(checker.asked).count("open") >= 2)
    check.equal("asked about", {"open"}, set(bodies(checker.asked)))


def checker_decides_what_was_left_open(f: Fixture) -> None:
    f.create("TRANSACTION", queues=1)
    checker = _Checker(lambda body: TransactionResolution.Value(body))
    producer = f.start(Producer(f.configuration, [f.topic], checker))
    _begin(producer, f.message("ROLLBACK"))
    sent = f.message("COMMIT", tag="paid", keys="order-1")
    sent.add_property("amount", "12")
    _begin(producer, sent)
    consumer = f.consumer()
    [got] = take(consumer, 1)
    asked = {message.body: message for message in checker.asked}
    check.equal("asked about", {b"ROLLBACK", b"COMMIT"}, set(asked))
    for seen in (asked[b"COMMIT"], got):
        for field in ("topic", "message_id", "body", "tag", "keys"):
            check.equal(field, getattr(sent, field), getattr(seen, field))
        check.equal("the property", "12", seen.properties.get("amount"))
    expect_nothing(consumer)
