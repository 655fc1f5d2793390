"""The harness's end of Traffic.java: a Java producer and consumer, and mqadmin."""

from typing import Self

from ...deployment import CLUSTER, Broker, Deployment
from .checks import becomes, eventually, expect, expect_equal, soon
from .ledger import QUEUES, Answer, Ledger, offsets
from .orders import Orders

# About a second's worth.
_ENOUGH = 150


class Traffic(Orders):
    """Entering a `with` block creates the topic on every master. Nothing is sent or consumed until it is ordered."""

    def __init__(self, deployment: Deployment, generation: int, classpath: str) -> None:
        self.generation = generation
        self._deployment = deployment
        self._ledger = Ledger()
        super().__init__(deployment.directory, classpath, ["interop.Traffic", deployment.namesrv_address])
        self.topic, self.group = self.greeting

    def __enter__(self) -> Self:
        try:
            self.create_topic(self.topic)
        except BaseException:
            self.__exit__()
            raise
        return self

    def mqadmin(self, command: str) -> str:
        return str(self.order(f"mqadmin {command}"))

    def create_topic(self, topic: str) -> None:
        names = {broker.name for broker in self._deployment.brokers}
        # mqadmin passes over a group that has yet to elect its master.
        eventually(lambda: [self._deployment.master(name) for name in names])
        self.mqadmin(f"updateTopic -c {CLUSTER} -t {topic} -r {QUEUES} -w {QUEUES}")
        running = [known for known in self._deployment.name_servers if known.is_up]
        becomes(f"the routes of {topic}", [names] * len(running), lambda: [n.routed_brokers(topic) for n in running])

    def start(self) -> None:
        self.order("join")
        self.order("send")

    def ledger(self) -> Ledger:
        self._ledger.enter(self.order("news"))
        return self._ledger

    def await_acknowledgements(self, by: Broker, count: int = _ENOUGH) -> None:
        """Of sends that begin after this call."""
        since = self.ledger().begun
        soon(
            f"{by} acknowledges {count} more sends",
            lambda: sum(answer.by == by.address for answer in self.ledger().acknowledged(since)) >= count,
        )

    def await_attempts(self, count: int) -> None:
        """Lets time pass, as the producer counts it: it begins 200 sends a second at the most."""
        goal = self.ledger().begun + count
        soon(f"the producer begins {count} more sends", lambda: self.ledger().begun >= goal)

    def expect_no_acknowledgement(self, by: Broker) -> None:
        """A master that has no slave to wait for stores sends, and says that they have no copy."""
        since = self.ledger().begun

        def answers() -> list[Answer]:
            return [answer for answer in self.ledger().answers if answer.number >= since and answer.by == by.address]

        soon(f"{by} answers some sends", lambda: len(answers()) >= 4)
        statuses = {answer.status for answer in answers()}
        expect(statuses <= {"SLAVE_NOT_AVAILABLE", "FLUSH_SLAVE_TIMEOUT"}, f"{by} misses its slave: {statuses}")

    def await_deliveries(self) -> None:
        """Of all that has been acknowledged by now."""
        acknowledged = self.ledger().acknowledged()
        expect(acknowledged, "some send was acknowledged")
        eventually(lambda: self.ledger().check_delivered(acknowledged))

    def await_stored(self, broker: Broker) -> None:
        # Apache acknowledges a message before it can be read.
        ledger = self.ledger()
        eventually(lambda: ledger.check_stored(broker, self.topic))

    def offsets(self, broker: Broker) -> list[int]:
        return offsets(broker, self.group, self.topic)

    def _queue_ends(self, broker: Broker) -> list[int]:
        return [broker.queue_end(self.topic, queue) for queue in range(QUEUES)]

    def await_offsets(self, broker: Broker) -> None:
        """Until the group has committed all that the broker holds."""
        eventually(lambda: expect_equal(f"the offsets on {broker}", self._queue_ends(broker), self.offsets(broker)))

    def settle(self, *brokers: Broker) -> str:
        """Ends the load. The consumer must get, and each of these brokers hold, all that was acknowledged."""
        self.order("rest")
        self.await_deliveries()
        for broker in brokers:
            self.await_stored(broker)
        return self.ledger().summary()
