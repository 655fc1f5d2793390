"""Moves that put a group in POP or PULL mode, and that ask which queues its members are to read."""

from .moves import Weights
from .request import Code, Request
from .world import BrokerMoves

# Enough for a share that is neither one member's queues nor all of them.
_MEMBERS = range(10, 15)


class Assigning(BrokerMoves):
    """On a group that pops nothing, and on topics that never change, because Apache keeps their routes for 30 s."""

    def weights(self) -> Weights:
        return {self.join: 3, self.set_mode: 4, self.list_modes: 1, self.ask_for_queues: 8}

    def create_group(self) -> None:
        self.play(Request(Code.PUT_GROUP, body={"groupName": self._group()}))

    def join(self) -> None:
        subscriptions = [{"topic": topic, "subString": "*", "expressionType": "TAG"} for topic in self.world.topics]
        member = {"groupName": self._group(), "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING"}
        for connection in self.some_of(_MEMBERS, least=1):
            consumers = [{**member, "subscriptionDataSet": subscriptions}]
            heartbeat = {"clientID": self.client_id(connection), "consumerDataSet": consumers}
            self.play(Request(Code.HEARTBEAT, body=heartbeat, connection=connection))

    def set_mode(self) -> None:
        choice = {
            "topic": self._topic(),
            "consumerGroup": self.mostly(self._group(), self.bad_name(), f"{self._group()}{self.game.step}", odds=0.2),
            "mode": self.any_of("POP", "POP", "POP", "PULL"),
            "popShareQueueNum": self.any_of(-1, 0, 1, 1, 2, 8),
        }
        self.play(Request(Code.SET_REQUEST_MODE, body=self.mostly(choice, b"{", odds=0.03)))

    def list_modes(self) -> None:
        self.play(Request(Code.ALL_REQUEST_MODES))

    def ask_for_queues(self) -> None:
        query = {
            "topic": self._topic(),
            "consumerGroup": self._group(),
            "clientId": self.client_id(self.any_of(*_MEMBERS)),
            "messageModel": self.mostly("CLUSTERING", "BROADCASTING"),
            "strategyName": self.mostly(self.any_of("AVG", "AVG_BY_CIRCLE"), "none"),
        }
        self.play(Request(Code.QUERY_ASSIGNMENT, body=query))

    def _group(self) -> str:
        return f"{self.game.prefix}assigned"

    def _topic(self) -> str:
        return self.mostly(self.any_of(*self.world.topics[:2]), f"{self.game.prefix}missing", f"%RETRY%{self._group()}")
