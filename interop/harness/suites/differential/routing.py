"""Moves on the name server, by operators and by brokers that exist only as registrations."""

from dataclasses import dataclass

from ...wire import Json, checksum, to_json
from .game import Game
from .moves import Moves, Weights
from .request import Code, Request
from .side import wait_for

# Every Apache broker has these. They are how Sprocket knows a whole table from a part of one.
_FIXTURES = ("SCHEDULE_TOPIC_XXXX", "OFFSET_MOVED_EVENT", "SELF_TEST_TOPIC")
_FIXTURE = {"readQueueNums": 1, "writeQueueNums": 1, "perm": 6}


@dataclass(frozen=True)
class _Broker:
    cluster: str
    name: str
    id: int
    connection: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{1000 + self.connection}"

    @property
    def fields(self) -> dict[str, Json]:
        return {"clusterName": self.cluster, "brokerName": self.name, "brokerId": self.id, "brokerAddr": self.address}


class Routing(Moves):
    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self._topics = [f"{game.prefix}t{number}" for number in range(5)]
        self._clusters = [f"{game.prefix}c{number}" for number in range(2)]
        members = [(0, "a", 0), (0, "a", 1), (0, "a", 2), (0, "b", 0), (1, "c", 0), (1, "c", 1)]
        self._brokers = [
            _Broker(self._clusters[cluster], game.prefix + name, broker_id, connection)
            for connection, (cluster, name, broker_id) in enumerate(members, 1)
        ]
        self._tables: dict[str, dict[str, Json]] = {broker.name: {} for broker in self._brokers}
        self._versions = dict.fromkeys(self._tables, 0)

    def weights(self) -> Weights:
        return {
            self.register: 20,
            self.leave: 4,
            self.keep_alive: 8,
            self.route: 30,
            self.list_routes: 15,
            self.change_route: 5,
            self.change_writes: 3,
            self.values: 15,
        }

    def register(self) -> None:
        broker = self.any_of(*self._brokers)
        table = self._tables[broker.name]
        if not table or (broker.id == 0 and self.chance(0.5)):
            table |= {topic: self._config(topic) for topic in self.some_of(self._topics, least=2)}
            self._versions[broker.name] += 1
        if len(table) > 2 and broker.id == 0 and self.chance(0.05):
            del table[self.any_of(*table)]
            self._versions[broker.name] += 1
        fixtures = {topic: {**_FIXTURE, "topicName": topic} for topic in (broker.cluster, broker.name, *_FIXTURES)}
        listed = table | fixtures if self.chance(0.9) else dict([self.any_of(*table.items())])
        wrapper = {"topicConfigTable": listed, "dataVersion": self._version(broker)}
        body = to_json({"topicConfigSerializeWrapper": wrapper, "filterServerList": []})
        fields = {
            **broker.fields,
            "haServerAddr": f"127.0.0.1:{2000 + broker.connection}",
            "compressed": False,
            "bodyCrc32": self.mostly(checksum(body), 0, 1),
        }
        reply = self.play(Request(Code.REGISTER_BROKER, fields, body, to_namesrv=True, connection=broker.connection))
        self.game.oracle.just_registered = broker.address if reply["status"] == 0 and len(listed) > 1 else None

    def leave(self) -> None:
        broker = self.any_of(*self._brokers)
        self.game.oracle.just_registered = None
        if self.chance(0.5):
            self._ask(Code.UNREGISTER_BROKER, broker.fields)
        else:
            self.game.transcript.append(f"the connection of {broker} closes")
            for side in self.game.sides:
                side.drop(broker.connection, to_namesrv=True)
        # Apache does this on another thread.
        members, address = Request(Code.REPLICA_GROUP, broker.fields, to_namesrv=True), broker.address.encode()
        wait_for(f"{broker} to go", lambda: all(address not in side.ask(members).body for side in self.game.sides))
        self._ask(Code.CLUSTER_TOPICS, {"cluster": broker.cluster})

    def keep_alive(self) -> None:
        broker = self.any_of(*self._brokers)
        if self.chance(0.3):
            self._ask(Code.BROKER_HEARTBEAT, broker.fields)
        else:
            self._ask(Code.COMPARE_VERSION, broker.fields, self._version(broker))

    def route(self) -> None:
        fields = {
            "topic": self.mostly(self.any_of(*self._topics), "a b"),
            "acceptStandardJsonOnly": self.mostly(None, True),
        }
        self.play(Request(Code.ROUTE, fields, to_namesrv=True, version=self.any_of(317, 333, 399, 401, 515)))

    def list_routes(self) -> None:
        units = (Code.UNIT_TOPICS, Code.UNIT_SUBSCRIBED_TOPICS, Code.UNIT_SUBSCRIBED_OTHER_TOPICS)
        lists = (Code.CLUSTER_INFO, Code.ROUTED_TOPICS, Code.NAMESAKE_TOPICS, Code.UNASSIGNED, *units)
        if self.chance(0.6):
            self._ask(self.any_of(*lists), {})
        elif self.chance(0.5):
            self._ask(Code.CLUSTER_TOPICS, {"cluster": self.any_of(*self._clusters, "none")})
        else:
            self._ask(Code.REPLICA_GROUP, self.any_of(*self._brokers).fields)

    def change_route(self) -> None:
        topic = self.any_of(*self._topics)
        self.game.oracle.just_registered = None
        if self.chance(0.5):
            self._ask(Code.DELETE_ROUTE, {"topic": topic, "clusterName": self.any_of(None, "none", *self._clusters)})
        else:
            queues = {**self._config(topic), "brokerName": self.any_of(*self._brokers).name}
            self._ask(Code.PUT_ROUTE, {"topic": topic}, {"queueDatas": [queues], "brokerDatas": []})

    def change_writes(self) -> None:
        name = self.mostly(self.any_of(*self._brokers).name, "none")
        self._ask(Code.WIPE_WRITES, {"brokerName": name})
        self.route()
        self._ask(Code.ADD_WRITES, {"brokerName": name})

    def values(self) -> None:
        namespace = self.any_of(f"{self.game.prefix}n0", f"{self.game.prefix}n1", "ORDER_TOPIC_CONFIG")
        fields = {"namespace": namespace, "key": self.any_of(*self._topics[:2])}
        code = self.any_of(Code.PUT_VALUE, Code.GET_VALUE, Code.DELETE_VALUE, Code.LIST_VALUES)
        if self.chance(0.03):
            self.play(Request(Code.GET_VALUE, {"key": "k"}, to_namesrv=True, is_malformed=True))
        self._ask(code, {**fields, "value": self.any_of("a:4", 'a "b" \\ 值')} if code is Code.PUT_VALUE else fields)

    def _ask(self, code: Code, fields: dict[str, Json], body: Json = b"") -> None:
        self.play(Request(code, fields, body, to_namesrv=True))

    def _version(self, broker: _Broker) -> dict[str, int]:
        return {"counter": self._versions[broker.name], "stateVersion": 0, "timestamp": 1_700_000_000_000}

    def _config(self, topic: str) -> dict[str, Json]:
        counts = {"readQueueNums": self.any_of(0, 1, 4), "writeQueueNums": self.any_of(0, 1, 4)}
        flags = self._topics.index(topic) % 4
        return {"topicName": topic, **counts, "perm": self.mostly(6, 2, 4, 7, odds=0.08), "topicSysFlag": flags}
