"""What a rule gets to look at."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ...wire import Json, split_records
from .receipts import Place
from .request import SHARDING_KEY, Code, Own, Request, plain_pull
from .side import Side

ABSENT = "(absent)"


class Oracle:
    """The state that both sides are in, as Apache tells it. Asking changes nothing."""

    def __init__(self, apache: Side) -> None:
        self.apache = apache
        # What Apache does not remember: messages that were decided or recalled, and when a topic was last deleted.
        self.decided: set[str] = set()
        self.deleted_at: dict[str, int] = {}
        # The groups and topics whose selector came in the last heartbeat, when the topic did not exist.
        self.dropped_selectors: set[tuple[str, str]] = set()
        # The broker whose whole table was the last thing to change the routes, if any was.
        self.just_registered: str | None = None
        # The messages that were popped and not acknowledged, each with its latest receipt.
        self.leases: dict[Place, Own] = {}
        self.deliveries: Counter[Place] = Counter()

    def was_deleted(self, topic: str, message: str) -> bool:
        """Whether the topic was deleted after the step with which a message's name, or time, ends."""
        return int(message.split()[-1]) < self.deleted_at.get(topic, 0)

    def topic(self, name: str | None) -> Json:
        return self.apache.look_up(Request(Code.TOPIC_CONFIG, {"topic": name})) if name else None

    def group(self, name: str | None) -> Json:
        return self.apache.look_up(Request(Code.ALL_GROUPS))["subscriptionGroupTable"].get(name)

    def subscribed(self, group: str) -> set[str] | None:
        """The topics in the group's heartbeats, if it has members."""
        members = self.apache.look_up(Request(Code.CONSUMER_CONNECTIONS, {"consumerGroup": group}))
        return members and set(members["subscriptionTable"])

    def unpopped(self, group: str, topic: str, queue: int) -> int:
        """How many messages follow Apache's position, in one queue or with -1 in all. Ordered leases count too."""
        # Another group stands in for a missing one, which a peek would create.
        reader = {"consumerGroup": group if self.group(group) else "TOOLS_CONSUMER", "topic": topic, "queueId": queue}
        return int(self.apache.ask(Request(Code.PEEK, {**reader, "maxMsgNums": 1})).fields.get("restNum", 0))

    def position(self, group: str, topic: str, queue: int) -> int:
        return self.apache.max_offset(topic, queue) - self.unpopped(group, topic, queue)

    def leased(self, group: str, topic: str, queue: int) -> list[Place]:
        """In one queue, or with -1 in all."""
        return [at for at in self.leases if (at.group, at.topic) == (group, topic) and queue in (at.queue, -1)]

    def has_ended_lease(self, group: str, topic: str, queue: int) -> bool:
        """Of a group that pops in order."""
        fields = {"consumerGroup": group, "topic": topic, "pollTime": 0, "bornTime": 0, "order": True}
        queues = {place.queue for place in self.leased(group, topic, queue)}
        asks = (Request(Code.NOTIFICATION, {**fields, "queueId": leased}) for leased in queues)
        return any(self.apache.ask(ask).fields["hasMsg"] == "true" for ask in asks)

    def queues(self, read: Request) -> Sequence[int]:
        return range(self.topic(read["topic"])["readQueueNums"]) if read["queueId"] < 0 else [read["queueId"]]

    def accepts_any(self, read: Request, queue: int, offset: int) -> bool:
        """Whether the filter of a pop or notification accepts a message from this offset on."""
        same_filter = {"subscription": read["exp"], "expressionType": read["expType"]}
        return bool(self.apache.ask(plain_pull(read["topic"], queue, offset, **same_filter)).body)

    def rejects_a_last_message(self, pop: Request) -> bool:
        ends = ((queue, self.apache.max_offset(pop["topic"], queue)) for queue in self.queues(pop))
        return any(not self.accepts_any(pop, queue, end - 1) for queue, end in ends if end)

    def is_done(self, place: Place) -> bool:
        return place not in self.leases and place.offset < self.position(place.group, place.topic, place.queue)

    def behind_leases(self, group: str, topic: str, queue: int) -> Iterator[bool]:
        """For each message of a message group after its queue's leases, whether none of those is in that group."""
        for number in sorted({place.queue for place in self.leased(group, topic, queue)}):
            offsets = {place.offset for place in self.leased(group, topic, number)}
            records = split_records(self.apache.ask(plain_pull(topic, number, min(offsets), maxMsgNums=800)).body)
            keys = {record["queueOffset"]: record["properties"].get(SHARDING_KEY) for record in records}
            held = {keys[offset] for offset in offsets}
            yield from (key not in held for offset, key in keys.items() if key and offset > max(offsets))

    def members(self, group: str) -> list[str]:
        listed = self.apache.look_up(Request(Code.CONSUMER_IDS, {"consumerGroup": group}))
        return list(listed["consumerIdList"]) if listed else []

    def is_banned(self, group: str, topic: str) -> bool:
        return not self.apache.look_up(Request(Code.BAN, {"group": group, "topic": topic}))["readable"]

    def bans(self, group: str) -> set[str]:
        return set(self.apache.look_up(Request(Code.ALL_GROUPS))["forbiddenTable"].get(group, ()))

    def routed(self, broker_name: str) -> dict[str, Json]:
        """A broker's queues by topic, for the topics of its own sequence."""
        prefix = broker_name.partition("-")[0]
        topics = self.apache.look_up(Request(Code.ROUTED_TOPICS, to_namesrv=True))["topicList"]
        asks = (Request(Code.ROUTE, {"topic": topic}, to_namesrv=True) for topic in topics if topic.startswith(prefix))
        routes = ((ask["topic"], self.apache.look_up(ask)["queueDatas"]) for ask in asks)
        return {topic: queues for topic, route in routes for queues in route if queues["brokerName"] == broker_name}

    def brokers(self, name: str) -> dict[str, str]:
        """The addresses registered under a broker name, by id."""
        groups = self.apache.look_up(Request(Code.CLUSTER_INFO, to_namesrv=True))["brokerAddrTable"]
        return dict(groups[name]["brokerAddrs"]) if name in groups else {}


@dataclass(frozen=True)
class Exchange:
    request: Request
    apache: dict[str, Json]
    sprocket: dict[str, Json]
    oracle: Oracle

    @property
    def statuses(self) -> tuple[int, int]:
        return self.apache["status"], self.sprocket["status"]


@dataclass(frozen=True)
class Difference:
    path: str
    apache: Json
    sprocket: Json

    def at(self, *patterns: str) -> bool:
        return any(fnmatchcase(self.path, pattern) for pattern in patterns)

    def only_apache_has(self, *patterns: str) -> bool:
        return self.sprocket == ABSENT and self.at(*patterns)

    def only_sprocket_has(self, *patterns: str) -> bool:
        return self.apache == ABSENT and self.at(*patterns)

    def __str__(self) -> str:
        return f"{self.path}: Apache {self.apache!r:.600}, Sprocket {self.sprocket!r:.600}"
