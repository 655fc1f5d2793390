"""One of the two servers under comparison, as one sequence sees it."""

import time
from collections.abc import Callable
from dataclasses import replace

from ...cluster import Cluster
from ...process import HarnessError
from ...wire import Connection, Frame, Json, from_fastjson, to_json
from .receipts import BatchOfAcks
from .request import SEND_FIELDS, Code, Own, Request

_LETTERS = dict(zip(SEND_FIELDS, "abcdefghijklm", strict=True))
_SENTINEL = "sentinel"
# The connection for questions that are not part of the sequence.
_ASIDE = -1


def wait_for(what: str, condition: Callable[[], object], seconds: float = 30) -> None:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if waited > seconds:
            raise HarnessError(f"waited {seconds:.0f} s for {what}")
        time.sleep(0.0005 + waited / 10)


class Side:
    def __init__(self, cluster: Cluster) -> None:
        self.name = cluster.server.name
        self.broker_port = cluster.broker_port
        self._namesrv_port = cluster.namesrv_port
        self._connections: dict[tuple[bool, int], Connection] = {}
        self.own: dict[Own, int | str] = {}

    def connection(self, number: int, *, to_namesrv: bool = False) -> Connection:
        if (to_namesrv, number) not in self._connections:
            self._connections[to_namesrv, number] = Connection(self._namesrv_port if to_namesrv else self.broker_port)
        return self._connections[to_namesrv, number]

    def ports(self) -> dict[int, int]:
        """Each open connection's number, by its local port."""
        return {link.port: number for (to_namesrv, number), link in self._connections.items() if not to_namesrv}

    def begin(self, request: Request) -> Callable[[], Frame]:
        """Sends the request, and returns what waits for its reply."""
        is_lettered = request.code in (Code.SEND_V2, Code.SEND_BATCH, Code.REPLY_V2)
        fields = {
            _LETTERS[name] if is_lettered else name: self._spell(value)
            for name, value in request.fields.items()
            if value is not None
        }
        body = request.body.body(self.own) if isinstance(request.body, BatchOfAcks) else request.body
        body = body if isinstance(body, bytes) else to_json(body)
        link = self.connection(request.connection, to_namesrv=request.to_namesrv)
        opaque = link.send(Frame(request.code.value, fields, body), binary=request.binary, version=request.version)
        return lambda: link.reply_to(opaque)

    def ask(self, request: Request) -> Frame:
        """Asks something that is not part of the sequence."""
        return self.begin(replace(request, connection=_ASIDE))()

    def look_up(self, request: Request) -> Json:
        """As `ask`, for the body. A refusal is None."""
        reply = self.ask(request)
        return from_fastjson(reply.body) if reply.code == 0 else None

    def max_offset(self, topic: str, queue: int) -> int:
        return int(self.ask(Request(Code.MAX_OFFSET, {"topic": topic, "queueId": queue})).fields["offset"])

    def await_dispatch(self) -> None:
        """Apache acknowledges a message before its queue and index have it. It fills them in the order of the log."""
        place = {"topic": _SENTINEL, "defaultTopic": "TBW102", "defaultTopicQueueNums": 1, "queueId": 0}
        marker = {"producerGroup": _SENTINEL, **place, "sysFlag": 0, "bornTimestamp": 0, "flag": 0}
        offset = int(self.ask(Request(Code.SEND, marker, b".")).fields["queueOffset"])
        wait_for(f"{self.name}'s dispatch", lambda: self.max_offset(_SENTINEL, 0) > offset)

    def take_asked(self) -> list[tuple[int, Frame]]:
        """What the broker has asked of each connection since the last call."""
        asked: list[tuple[int, Frame]] = []
        for number in sorted(self.ports().values()):
            link = self.connection(number)
            # Whatever the broker wrote earlier arrives before this reply.
            link.call(Frame(Code.MIN_OFFSET.value, {"topic": _SENTINEL, "queueId": "0"}))
            asked += [(number, frame) for frame in link.asked]
            link.asked.clear()
        return asked

    def hang_up(self, number: int) -> None:
        """Closes a connection to the broker, and returns once the broker has drawn all the consequences."""
        member = {"groupName": _SENTINEL, "consumeType": "CONSUME_ACTIVELY", "messageModel": "BROADCASTING"}
        heartbeat = {"clientID": _SENTINEL, "consumerDataSet": [{**member, "subscriptionDataSet": []}]}
        members = Request(Code.CONSUMER_IDS, {"consumerGroup": _SENTINEL})
        # Apache deals with closed connections one after another, so the second round shows that the first is over.
        for _ in range(2):
            self.begin(Request(Code.HEARTBEAT, body=heartbeat, connection=number))()
            self.drop(number)
            wait_for(f"{self.name} to notice a closed connection", lambda: self.ask(members).code != 0)

    def drop(self, number: int, *, to_namesrv: bool = False) -> None:
        if link := self._connections.pop((to_namesrv, number), None):
            link.close()

    def close(self) -> None:
        for to_namesrv, number in list(self._connections):
            self.drop(number, to_namesrv=to_namesrv)

    def _spell(self, value: Json) -> str:
        if isinstance(value, Own):
            own = self.own[replace(value, plus=0)]
            return str(int(own) + value.plus) if value.plus else str(own)
        return str(value).lower() if isinstance(value, bool) else str(value)
