"""Reading with a simple consumer."""

from collections.abc import Iterable

from rocketmq import Message, SimpleConsumer

from cpp import check

# The least that a receive may ask for.
SHORTEST_INVISIBILITY = 10
LONG_INVISIBILITY = 600


def hold(consumer: SimpleConsumer, count: int, invisibility: int = LONG_INVISIBILITY) -> list[Message]:
    """Receives exactly this many messages, and acknowledges none."""
    return _receive(consumer, count, invisibility, acknowledge=False)


def take(consumer: SimpleConsumer, count: int) -> list[Message]:
    """Receives exactly this many messages, and acknowledges each as it comes."""
    return _receive(consumer, count, LONG_INVISIBILITY, acknowledge=True)


def _receive(consumer: SimpleConsumer, count: int, invisibility: int, *, acknowledge: bool) -> list[Message]:
    found: list[Message] = []

    def has_enough() -> bool:
        for message in consumer.receive(32, invisibility):
            check.equal("a wrong digest", False, message.corrupted)
            found.append(message)
            if acknowledge:
                consumer.ack(message)
        return len(found) >= count

    check.becomes(f"{count} messages received", True, has_enough)
    check.equal(f"the number of {[message.body[:20] for message in found]}", count, len(found))
    return found


def expect_nothing(consumer: SimpleConsumer) -> None:
    """For a whole long poll."""
    check.equal("further messages", [], bodies(consumer.receive(32, LONG_INVISIBILITY)))


def bodies(messages: Iterable[Message]) -> list[str]:
    return [message.body.decode() for message in messages]
