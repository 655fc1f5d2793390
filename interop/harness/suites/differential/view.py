"""Turns a reply into what can be compared: all of it, with names in place of times, addresses and log offsets."""

import bisect
import re
import time
from collections.abc import Iterator

from ...wire import Frame, Json, from_fastjson, split_properties, split_records
from .receipts import ORDERED, Place
from .request import POPS, PRIORITY, PULLS, SENDS, WITH_RECORDS, Code, Own, Request, heeds_priority
from .side import Side

_HOLDING_TOPICS = ("SCHEDULE_TOPIC_XXXX", "rmq_sys_wheel_timer", "RMQ_SYS_TRANS_HALF_TOPIC")

_PULL_OUTCOMES = (0, 19, 20, 21)
_ANY_SEQUENCE = re.compile(r"seed\d+-|sentinel")
_ADDRESS = re.compile(r"/?127\.0\.0\.1:(\d+)")
_STORE_TIMES = {"storedAt", "timestamp", "lastTimestamp", "lastUpdateTimestamp", "PUSH_REPLY_TIME", "storeTimestamp"}
_STORE_TIMES |= {"minTimeStamp", "maxTimeStamp", "consumeTimeStamp", "popTime", "1ST_POP_TIME"}
_POP_LISTS = {"startOffsetInfo", "msgOffsetInfo", "orderCountInfo"}
# These depend on the clock, on sizes of records, or on everything that the server did before this sequence.
_MEASURES = {"consumeTps", "topicPutTps", "delayTime", "physicSize", "totalDiff", "totalInflightDiff"}
_MEASURES |= {"indexLastUpdateTimestamp", "indexLastUpdatePhyoffset", "TIMER_OUT_MS"}


class Timeline:
    """Gives each step that stores a message milliseconds of its own, so that a store time tells the step."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._steps: list[int] = []

    def begin(self, step: int) -> None:
        ended = _now()
        while (now := _now()) == ended:
            time.sleep(0.0003)
        self._starts.append(now)
        self._steps.append(step)

    def name(self, millis: int) -> int | str:
        if not self._starts or not self._starts[0] <= millis <= _now():
            return millis
        return f"the time of step {self._steps[bisect.bisect_right(self._starts, millis) - 1]}"


def _now() -> int:
    return time.time_ns() // 1_000_000


class Viewer:
    """Views one side's replies, and tells the side its own values of what it names."""

    def __init__(self, side: Side, prefix: str, timeline: Timeline) -> None:
        self._side = side
        self._prefix = prefix
        self._timeline = timeline
        self._messages: dict[int, str] = {}
        self._ports: dict[int, str] = {side.broker_port: "the broker"}

    def reply(self, step: int, request: Request, reply: Frame) -> dict[str, Json]:
        self._ports |= {port: f"connection {number}" for port, number in self._side.ports().items()}
        view: dict[str, Json] = {"status": reply.code}
        if request.code in PULLS and reply.code in _PULL_OUTCOMES:
            view["remark"] = reply.remark
        elif reply.code != 0:
            # Clients act on a refusal's code alone.
            return view
        fields: dict[str, Json] = dict(reply.fields)
        if request.code in SENDS:
            self._name_receipt(step, request, fields)
        records = list(split_records(reply.body)) if request.code in WITH_RECORDS else []
        if request.code in (*POPS, Code.CHANGE_INVISIBILITY):
            self._name_leases(step, request, fields, records)
        if request.code in POPS and not (heeds_priority(request) and _has_priorities(records)):
            # Which queue comes first is a matter of chance.
            records.sort(key=lambda record: record["queueId"])
        view["fields"] = self._plain(fields)
        if request.code in WITH_RECORDS:
            view["records"] = [self._record(record) for record in records]
        elif reply.body:
            view["body"] = self._body(request, from_fastjson(reply.body))
            if request.code is Code.ROUTE:
                view["bareKeys"] = re.search(rb"[{,]\d+:", reply.body) is not None
        return view

    def asked(self) -> dict[str, Json]:
        """The broker's own requests. Being told the same thing twice is the same as once."""
        view = {}
        for number, frame in self._side.take_asked():
            about = frame.fields.get("consumerGroup") or frame.fields.get("topic")
            fields = {**frame.fields, "properties": split_properties(frame.fields.get("properties", ""))}
            view[f"{frame.code} about {about} on connection {number}"] = self._plain({**fields, "body": frame.body})
        return {"status": 0, "asked": view}

    def _name_receipt(self, step: int, request: Request, fields: dict[str, Json]) -> None:
        for item, message_id in enumerate(fields["msgId"].split(",")):
            self._name_message(int(message_id[16:], 16), f"item {item} of step {step}")
        first = f"item 0 of step {step}"
        fields["msgId"] = [self._message_id(message_id) for message_id in fields["msgId"].split(",")]
        self._side.own[Own("queue offset", first)] = fields["queueOffset"]
        if _is_held(request):
            fields["queueOffset"] = "a place in a queue that all sequences share"
        if "recallHandle" in fields:
            self._side.own[Own("recall handle", first)] = fields["recallHandle"]
            fields["recallHandle"] = "a handle"

    def _name_leases(self, step: int, request: Request, fields: dict[str, Json], records: list[Json]) -> None:
        for name in fields.keys() & _POP_LISTS:
            fields[name] = dict(entry.rsplit(" ", 1) for entry in fields[name].split(";") if entry)
        if request.code is Code.CHANGE_INVISIBILITY:
            place = Place.of(request.fields)
            self._side.own[place.receipt(step)] = place.spell(place.offset, fields)
            # An ordered lease is measured from its pop, so only its end can be compared.
            end = int(fields.get("popTime", 0)) + int(fields.pop("invisibleTime", 0))
            fields["extendedAt"] = self._timeline.name(end - request["invisibleTime"])
        for record in records if request.code is Code.POP else ():
            place = Place(request["consumerGroup"], request["topic"], record["queueId"], record["queueOffset"])
            start = fields["startOffsetInfo"].get(f"0 {place.queue}")
            self._side.own[place.receipt(step)] = record["properties"].get("POP_CK") or place.spell(start, fields)
        if fields.get("reviveQid", ORDERED) != ORDERED:
            fields["reviveQid"] = "any revive queue"

    def _name_message(self, offset: int, name: str) -> str:
        name = self._messages.setdefault(offset, name)
        self._side.own[Own("log offset", name)] = offset
        return name

    def _message_id(self, text: str) -> str:
        if text[:16] != f"7F000001{self._side.broker_port:08X}":
            return text
        return f"the id of {self._messages.get(int(text[16:], 16), text)}"

    def _record(self, record: dict[str, Json]) -> Json:
        stored_at = self._timeline.name(record["storedAt"])
        name = self._name_message(record["logOffset"], f"the copy made at {stored_at}")
        self._side.own[Own("store time", name)] = record["storedAt"]
        record["logOffset"] = name
        record["halfOffset"] = record["halfOffset"] and self._messages.get(record["halfOffset"], "unknown")
        if record["topic"] in _HOLDING_TOPICS:
            del record["queueOffset"]
        return self._plain(record)

    def _body(self, request: Request, body: Json) -> Json:
        if request.code in (Code.ALL_TOPICS, Code.ALL_GROUPS, Code.ALL_OFFSETS):
            body.pop("dataVersion", None)
        if request.code is Code.NAMESAKE_TOPICS:
            body["brokerAddr"] = "brokerAddr" in body and "any one broker"
        if request.code is Code.ALL_PRODUCERS:
            for producer in (producer for group in body["data"].values() for producer in group):
                producer["lastUpdateTimestamp"] = 0
        if request.code is Code.BROKER_CONSUME_STATS:
            groups = (group for entry in body["consumeStatsList"] for group in entry.items())
            body["consumeStatsList"] = {
                group: {queue: figures for topic in topics for queue, figures in topic["offsetTable"].items()}
                for group, topics in groups
            }
        return self._plain(body)

    def _plain(self, value: Json, key: str = "") -> Json:
        if key in _MEASURES:
            return "measured"
        if key in _STORE_TIMES:
            return self._timeline.name(int(value))
        if key == "ORIGIN_MESSAGE_ID":
            return self._message_id(value)
        if key == "physicOffset":
            return self._messages.get(value, "a copy")
        if isinstance(value, dict):
            return {name: self._plain(part, name) for name, part in value.items() if self._is_ours(name)}
        if isinstance(value, list):
            items = [self._plain(item) for item in value if self._is_ours(item)]
            return items if key in ("msgId", "queueData") else dict(_by_identity(items))
        if isinstance(value, str) and (address := _ADDRESS.fullmatch(value)):
            return self._ports.get(int(address[1]), value)
        return value

    def _is_ours(self, item: Json) -> bool:
        """Whether an entry of a listing is this sequence's, or nobody's."""
        name = _identity(item)
        return self._prefix in name or not _ANY_SEQUENCE.search(name)


def _has_priorities(records: list[Json]) -> bool:
    return any(PRIORITY in record["properties"] for record in records)


def _is_held(send: Request) -> bool:
    """Whether a send asks to wait, for a time or for a decision."""
    properties = send.properties
    is_delayed = properties.get("DELAY", "0").isdigit() and int(properties.get("DELAY", "0")) > 0
    return is_delayed or properties.get("TRAN_MSG") == "true" or any(name.startswith("TIMER_") for name in properties)


def _identity(item: Json) -> str:
    if not isinstance(item, dict):
        return str(item)
    keys = ("topic", "brokerName", "queueId", "clientId", "messageQueue")
    return "@".join(_identity(item[key]) for key in keys if key in item)


def _by_identity(items: list[Json]) -> Iterator[tuple[str, Json]]:
    """Apache's lists are mostly hash sets, whose order means nothing."""
    seen: list[str] = []
    for item in items:
        name = _identity(item)
        yield name + "'" * seen.count(name), item
        seen.append(name)
