"""Moves of clients that join and leave groups, and lock queues."""

from ...wire import Json
from .game import Game
from .moves import Weights
from .request import Code, Request
from .world import BROKER, CONNECTIONS, BrokerMoves, World


class Membership(BrokerMoves):
    """Members of a group always subscribe alike, as Apache keeps one set of subscriptions for all of them."""

    def __init__(self, game: Game, world: World) -> None:
        super().__init__(game, world)
        self._members: dict[str, set[int]] = {group: set() for group in world.groups}
        self._models = {group: self.mostly("CLUSTERING", "BROADCASTING", odds=0.2) for group in world.groups}

    def weights(self) -> Weights:
        return {
            self.join: 8,
            self.resubscribe: 2,
            self.beat_by_fingerprint: 1,
            self.join_as_producer: 3,
            self.leave: 3,
            self.hang_up: 1,
            self.list_members: 8,
            self.check_subscription: 3,
            self.lock: 6,
        }

    def join(self) -> None:
        group = self.group()
        if not self._members[group]:
            self._plan(group)
        self._heartbeat(group, self.any_of(*CONNECTIONS))
        self.game.compare_asked()

    def resubscribe(self) -> None:
        group = self.group()
        if self._members[group]:
            self._plan(group)
            for connection in sorted(self._members[group]):
                self._heartbeat(group, connection)
            self.game.compare_asked()

    def beat_by_fingerprint(self) -> None:
        """Heartbeat v2: a full one, one without subscriptions, and one that claims subscriptions never sent."""
        group = self.group()
        if self._members[group]:
            connection, fingerprint = min(self._members[group]), self.game.step + 1
            self._heartbeat(group, connection, heartbeatFingerprint=fingerprint)
            self._heartbeat(group, connection, heartbeatFingerprint=fingerprint, withoutSub=True)
            self._heartbeat(group, connection, heartbeatFingerprint=-fingerprint, withoutSub=True)

    def join_as_producer(self) -> None:
        connection = self.any_of(*CONNECTIONS)
        groups = [{"groupName": group} for group in self.some_of(self.world.producer_groups)]
        heartbeat = {"clientID": self.client_id(connection), "producerDataSet": groups, "consumerDataSet": []}
        self.play(Request(Code.HEARTBEAT, body=self.mostly(heartbeat, b"{", b""), connection=connection))

    def leave(self) -> None:
        connection, group = self.any_of(*CONNECTIONS), self.any_of(self.group(), self.group(), None)
        producer_group = self.any_of(None, "", *self.world.producer_groups)
        fields = {"clientID": self.client_id(connection), "consumerGroup": group, "producerGroup": producer_group}
        self.play(Request(Code.UNREGISTER_CLIENT, fields, connection=connection))
        self._forget(connection, [group] if group else [])

    def hang_up(self) -> None:
        connection = self.any_of(*CONNECTIONS)
        self.game.transcript.append(f"connection {connection} closes")
        for side in self.game.sides:
            side.hang_up(connection)
        self._forget(connection, self.world.groups)

    def list_members(self) -> None:
        self.play(
            self.any_of(
                Request(Code.CONSUMER_IDS, {"consumerGroup": self.group()}),
                Request(Code.CONSUMER_IDS, {"consumerGroup": self.group()}),
                Request(Code.CONSUMER_CONNECTIONS, {"consumerGroup": self.group()}),
                Request(Code.PRODUCER_CONNECTIONS, {"producerGroup": self.any_of(*self.world.producer_groups)}),
                Request(Code.ALL_PRODUCERS),
                Request(Code.SUBSCRIPTION, {"group": self.group(), "topic": self.topic()}),
            )
        )

    def check_subscription(self) -> None:
        check = {"clientId": self.client_id(0), "group": self.group(), "subscriptionData": self._subscription("t")}
        self.play(Request(Code.CHECK_SUBSCRIPTION, body=check))

    def lock(self) -> None:
        queues = [{"brokerName": BROKER, "queueId": queue, "topic": self.topic()} for queue in self.some_of(range(3))]
        claim = {"consumerGroup": self.group(), "clientId": self.client_id(self.any_of(*CONNECTIONS)), "mqSet": queues}
        self.play(Request(self.any_of(Code.LOCK, Code.LOCK, Code.UNLOCK), body=claim))

    def _plan(self, group: str) -> None:
        topics = self.some_of([*self.world.topics, f"%RETRY%{group}"], least=1)
        self.world.subscriptions[group] = {topic: self._subscription(topic) for topic in topics}

    def _subscription(self, topic: str) -> dict[str, Json]:
        kind, text = self.expression()
        tags = sorted({tag.strip() for tag in text.split("||")} - {""}) if kind == "TAG" and text != "*" else []
        return {
            "topic": topic,
            "subString": text,
            "expressionType": kind,
            "tagsSet": tags,
            "codeSet": sorted({_java_hash(tag) for tag in tags}),
            "subVersion": self.game.step + 1,
            "classFilterMode": False,
        }

    def _heartbeat(self, group: str, connection: int, **extras: Json) -> None:
        consumer: dict[str, Json] = {
            "groupName": group,
            "consumeType": "CONSUME_PASSIVELY",
            "messageModel": self._models[group],
            "consumeFromWhere": self.any_of("CONSUME_FROM_LAST_OFFSET", "CONSUME_FROM_FIRST_OFFSET"),
            "subscriptionDataSet": [] if "withoutSub" in extras else list(self.world.subscriptions[group].values()),
            "unitMode": False,
        }
        if self.chance(0.2):
            # As the C++ client writes enums.
            consumer |= {
                "consumeType": 1,
                "messageModel": int(self._models[group] == "CLUSTERING"),
                "consumeFromWhere": 4,
            }
        heartbeat = {"clientID": self.client_id(connection), "consumerDataSet": [consumer], **extras}
        self.play(Request(Code.HEARTBEAT, body=heartbeat, connection=connection))
        self._members[group].add(connection)
        oracle = self.game.oracle
        for subscription in consumer["subscriptionDataSet"]:
            topic = subscription["topic"]
            oracle.dropped_selectors.discard((group, topic))
            if subscription["expressionType"] == "SQL92" and not oracle.topic(topic):
                oracle.dropped_selectors.add((group, topic))

    def _forget(self, connection: int, groups: list[str]) -> None:
        was_member = any(connection in self._members[group] for group in groups)
        for group in groups:
            self._members[group].discard(connection)
            if not self._members[group]:
                self.world.subscriptions.pop(group, None)
        self.game.compare_asked(is_unprovoked=not was_member)


def _java_hash(text: str) -> int:
    value = 0
    for character in text:
        value = value * 31 + ord(character)
    return (value + 2**31) % 2**32 - 2**31
