"""The clients. They take turns on one thread, so that a stall cannot let retention overtake the consumer."""

import random
import time
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import count

from harness.cluster import Cluster
from harness.network import LOOPBACK
from harness.process import HarnessError
from harness.wire import Connection, Frame, Json, join_batch, join_properties, split_records, to_json
from solo.broker import succeeded

from .ledger import Ledger, Promise, body_of, is_whole, number_of, properties_of

_PULL, _QUERY, _VIEW, _HEARTBEAT, _SEND_BACK, _END_TRANSACTION, _CHECK_TRANSACTION = 11, 12, 33, 34, 36, 37, 39
_GET_ROUTE, _SEND, _SEND_BATCH = 105, 310, 320
_NOTHING_NEW = 19
_PREPARED, _COMMIT, _ROLLBACK = 4, 8, 12
_COMMITS_OFFSET, _SUSPENDS, _HAS_SUBSCRIPTION = 1, 2, 4

_GROUP = "soak"
_PLACES = [(f"soak-{topic}", queue) for topic in range(3) for queue in range(4)]
_LEVEL_SECONDS = {1: 1, 2: 5, 3: 10}
_MOST_RETRIES = 2
_VISITORS = 20


def _now() -> int:
    return time.time_ns() // 1_000_000


def _frame(code: int, body: bytes = b"", /, **fields: object) -> Frame:
    return Frame(code, {name: str(value) for name, value in fields.items()}, body)


def _pull(group: str, topic: str, queue: int, offset: int, flags: int) -> Frame:
    place = {"consumerGroup": group, "topic": topic, "queueId": queue, "queueOffset": offset, "commitOffset": offset}
    flags |= _HAS_SUBSCRIPTION
    return _frame(_PULL, **place, maxMsgNums=32, sysFlag=flags, subscription="*", suspendTimeoutMillis=15_000)


@dataclass(frozen=True)
class _Undecided:
    topic: str
    queue: int
    decision: int
    # Checks go unanswered until then.
    known_at: int


class Producer:
    def __init__(self, port: int, ledger: Ledger, longest_wait_seconds: float) -> None:
        self._broker = Connection(port)
        self._ledger = ledger
        self._longest_wait = int(longest_wait_seconds * 1000)
        self._chance = random.Random(1)
        self._numbers = count()
        self.undecided: dict[int, _Undecided] = {}
        self.rolled_back = 0

    def send_some(self) -> None:
        self._send_plain(40)
        self._send_batch(20)
        for _ in range(3):
            level, due = self._chance.choice(list(_LEVEL_SECONDS)), _now() + self._wait()
            self._send_held("delayed", _now() + 1000 * _LEVEL_SECONDS[level], {"DELAY": level})
            self._send_held("timed", due, {"TIMER_DELIVER_MS": due})
            self._begin_transaction()

    def answer_checks(self) -> None:
        """The heartbeat also reads what the broker has asked since."""
        member = {"clientID": "producer", "producerDataSet": [{"groupName": _GROUP}], "consumerDataSet": []}
        succeeded(self._broker.call(Frame(_HEARTBEAT, {}, to_json(member))))
        asked, self._broker.asked = self._broker.asked, []
        for check in (request for request in asked if request.code == _CHECK_TRANSACTION):
            (half,) = split_records(check.body)
            if (undecided := self.undecided.get(number_of(half))) and undecided.known_at <= _now():
                self._decide(number_of(half), check.fields["tranStateTableOffset"], check.fields["commitLogOffset"])

    def _wait(self) -> int:
        """One in ten may outlast the file that holds it."""
        return 500 + self._chance.randrange(self._longest_wait if self._chance.random() < 0.1 else 3000)

    def _request(self, number: int, topic: str, queue: int, wishes: Mapping[str, object], flags: int = 0) -> Frame:
        properties = join_properties({**properties_of(number), **wishes})
        return _frame(_SEND, body_of(number), **self._header(topic, queue, flags), i=properties)

    def _header(self, topic: str, queue: int, flags: int = 0) -> dict[str, object]:
        return {"a": _GROUP, "b": topic, "c": "TBW102", "d": 4, "e": queue, "f": flags, "g": _now(), "h": 0}

    def _send_plain(self, messages: int) -> None:
        """Pipelined, and to every queue."""
        sends = [(next(self._numbers), *_PLACES[turn % len(_PLACES)]) for turn in range(messages)]
        requests = [self._broker.send(self._request(*send, {})) for send in sends]
        for (number, topic, queue), request in zip(sends, requests, strict=True):
            offset = int(succeeded(self._broker.reply_to(request)).fields["queueOffset"])
            self._ledger.expect(number, Promise("plain", topic, queue, offset))

    def _send_batch(self, messages: int) -> None:
        (topic, queue), numbers = self._chance.choice(_PLACES), [next(self._numbers) for _ in range(messages)]
        body = join_batch((0, body_of(number), join_properties(properties_of(number))) for number in numbers)
        reply = succeeded(self._broker.call(_frame(_SEND_BATCH, body, **self._header(topic, queue), m="true")))
        for offset, number in enumerate(numbers, start=int(reply.fields["queueOffset"])):
            self._ledger.expect(number, Promise("batched", topic, queue, offset))

    def _send_held(self, kind: str, due: int, wishes: Mapping[str, object]) -> None:
        number, (topic, queue) = next(self._numbers), self._chance.choice(_PLACES)
        succeeded(self._broker.call(self._request(number, topic, queue, wishes)))
        self._ledger.expect(number, Promise(kind, topic, queue, not_before=due))

    def _begin_transaction(self) -> None:
        number, (topic, queue) = next(self._numbers), self._chance.choice(_PLACES)
        half = self._request(number, topic, queue, {"TRAN_MSG": "true", "PGROUP": _GROUP}, _PREPARED)
        stored = succeeded(self._broker.call(half)).fields
        decision = _COMMIT if self._chance.random() < 0.8 else _ROLLBACK
        self.undecided[number] = _Undecided(topic, queue, decision, _now() + self._wait())
        if self._chance.random() < 0.7:
            self._decide(number, stored["queueOffset"], int(stored["msgId"][-16:], 16))

    def _decide(self, number: int, queue_offset: object, log_offset: object) -> None:
        undecided = self.undecided[number]
        place = {"tranStateTableOffset": queue_offset, "commitLogOffset": log_offset}
        end = _frame(_END_TRANSACTION, producerGroup=_GROUP, commitOrRollback=undecided.decision, **place)
        # It is refused if retention has just moved the half message. The broker must then ask again.
        if self._broker.call(end).code != 0:
            return
        del self.undecided[number]
        if undecided.decision == _COMMIT:
            self._ledger.expect(number, Promise("committed", undecided.topic, undecided.queue))
        else:
            self.rolled_back += 1


class Consumer:
    def __init__(self, port: int, ledger: Ledger) -> None:
        self._broker = Connection(port)
        self._ledger = ledger
        self._chance = random.Random(2)
        self._latest: Json = None
        self.offsets = dict.fromkeys(_PLACES, 0)
        self.queries = 0

    def read_all(self, *, fails_some: bool) -> None:
        for place in list(self.offsets):
            while (reply := self._broker.call(_pull(_GROUP, *place, self.offsets[place], _COMMITS_OFFSET))).body:
                for record in split_records(reply.body):
                    self._ledger.receive(record, self.offsets[place])
                    self.offsets[place] += 1
                    if place in _PLACES:
                        self._latest = record
                    is_dead = record["reconsumeTimes"] > _MOST_RETRIES
                    if fails_some and not is_dead and self._chance.random() < (0.02 if place in _PLACES else 0.5):
                        self._send_back(record)
            if reply.code != _NOTHING_NEW:
                raise HarnessError(f"a pull of {place} at {self.offsets[place]} got {reply.code}: {reply.remark}")

    def look_up(self) -> None:
        """The latest message, by key and by its place in the log."""
        record, times = self._latest, {"beginTimestamp": 0, "endTimestamp": 2**62}
        by_key = _frame(_QUERY, topic=record["topic"], key=record["properties"]["KEYS"], maxNum=8, **times)
        for request in (by_key, _frame(_VIEW, offset=record["logOffset"])):
            found = split_records(self._broker.call(request).body)
            self.queries += 1
            if not any(number_of(each) == number_of(record) and is_whole(each) for each in found):
                self._ledger.faults["not found by a query"] += 1

    def _send_back(self, record: Json) -> None:
        tries, due = record["reconsumeTimes"], _now() + 1000 * _LEVEL_SECONDS[1]
        back = _frame(
            _SEND_BACK, group=_GROUP, offset=record["logOffset"], delayLevel=1, maxReconsumeTimes=_MOST_RETRIES
        )
        succeeded(self._broker.call(back))
        retry = Promise("retried", f"%RETRY%{_GROUP}", 0, not_before=due)
        promise = retry if tries < _MOST_RETRIES else Promise("dead-lettered", f"%DLQ%{_GROUP}", 0)
        self._ledger.expect(number_of(record), promise, tries + 1)
        self.offsets.setdefault((promise.topic, 0), 0)


class Visitors:
    """Clients that ask for a route, join a group, leave a long poll, and later hang up without a word."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._present: deque[Connection] = deque()
        self.count = 0

    def replace_one(self, offsets: Mapping[tuple[str, int], int]) -> None:
        self.count += 1
        with closing(Connection(self._cluster.namesrv_port)) as name_server:
            succeeded(name_server.call(_frame(_GET_ROUTE, topic="TBW102")))
        # Half of the polls are woken, and half are still held when their connection goes.
        topic, queue = _PLACES[self.count % len(_PLACES)] if self.count % 2 else ("broker-a", 0)
        subscription = {"topic": topic, "subString": "*", "expressionType": "TAG", "subVersion": self.count}
        consumer = {"groupName": "visitors", "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING"}
        consumers = [
            {**consumer, "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET", "subscriptionDataSet": [subscription]}
        ]
        visitor = Connection(self._cluster.broker_port)
        member = {"clientID": f"visitor-{self.count}", "consumerDataSet": consumers}
        succeeded(visitor.call(Frame(_HEARTBEAT, {}, to_json(member))))
        visitor.send(_pull("visitors", topic, queue, offsets.get((topic, queue), 0), _SUSPENDS))
        self._present.append(visitor)
        if len(self._present) > _VISITORS:
            self._present.popleft().close()

    def scrape_metrics(self) -> None:
        with closing(HTTPConnection(LOOPBACK, self._cluster.broker_port - 1, timeout=60)) as http:
            http.request("GET", "/metrics")
            reply = http.getresponse()
            if reply.status != 200 or not reply.read():
                raise HarnessError(f"/metrics answered {reply.status}")
