"""Deliberate differences between two replies. Each names its row of docs/compatibility.md."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import reduce
from operator import getitem

from ...wire import Json, is_cut_short, split_records
from .difference import ABSENT, Difference, Exchange
from .receipts import BatchOfAcks, Place
from .request import BAD_RECEIPTS, POPS, PULLS, SENDS, WITH_RECORDS, Code, Request, plain_pull

_MULTI_TAG, _COMMITTED = 0x2, 0x8

Explains = Callable[[Exchange, Difference], object]


@dataclass(frozen=True)
class Rule:
    row: str
    codes: Collection[Code]
    explains: Explains


# In the order of the rows.
RULES: list[Rule] = []


def _rule(row: str, *codes: Code) -> Callable[[Explains], None]:
    return lambda explains: RULES.append(Rule(row, codes, explains))


def _record(exchange: Exchange, difference: Difference) -> Json:
    return exchange.apache["records"][int(difference.path.split("/")[1])]


def _differs_only_by(exchange: Exchange, is_wrong: Callable[[Json], object]) -> bool:
    """Whether Apache found wrong records, and Sprocket found none of them but all the others."""
    theirs, ours = (reply.get("records", []) for reply in (exchange.apache, exchange.sprocket))
    right = {record["logOffset"] for record in theirs if not is_wrong(record)}
    has_right = right <= {record["logOffset"] for record in ours} and not any(map(is_wrong, ours))
    return len(right) < len(theirs) and has_right and exchange.statuses[1] in (0, 20, 22)


def _has_other_key(exchange: Exchange, record: Json) -> bool:
    key = exchange.request["key"]
    return key in ("Aa", "BB") and key not in record["properties"].get("KEYS", "").split()


@_rule("Automatic topics", Code.ALL_TOPICS, Code.TOPIC_CONFIG)
def _(exchange: Exchange, difference: Difference) -> object:
    is_retry_topic = "%RETRY%" in (exchange.request["topic"] or difference.path)
    return is_retry_topic and difference.at("*/order") and difference.apache is True


@_rule("Batch properties", *WITH_RECORDS)
def _(exchange: Exchange, difference: Difference) -> object:
    added = ("CLUSTER", "MSG_REGION", "TRACE_ON")
    if not difference.only_sprocket_has(*(f"records/*/properties/{name}" for name in added)):
        return False
    # Apache gives them to every message but a batch's items.
    return _record(exchange, difference)["properties"].keys().isdisjoint(added)


@_rule("Recall of nothing", Code.RECALL)
def _(exchange: Exchange, _: Difference) -> object:
    if exchange.statuses != (0, 604):
        return False
    timer = exchange.request["recallHandle"].message
    return timer in exchange.oracle.decided or exchange.oracle.was_deleted(exchange.request["topic"], timer)


@_rule("Record checksum", *WITH_RECORDS)
def _(_: Exchange, difference: Difference) -> object:
    return difference.only_sprocket_has("records/*/properties/__CRC32#")


@_rule("Source of a copy", *WITH_RECORDS)
def _(exchange: Exchange, difference: Difference) -> object:
    if difference.only_sprocket_has("records/*/properties/__SOURCE#"):
        record = _record(exchange, difference)
        return "REAL_TOPIC" in record["properties"] or record["sysFlag"] & _COMMITTED
    return False


@_rule("Bookkeeping properties", *WITH_RECORDS)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.at("records/*/*"):
        return False
    properties = _record(exchange, difference)["properties"]
    if difference.only_sprocket_has("*/REAL_TOPIC", "*/REAL_QID"):
        return _record(exchange, difference)["sysFlag"] & _COMMITTED
    if "ORIGIN_MESSAGE_ID" in properties and difference.at("*/WAIT"):
        return difference.apache == "false"
    if properties.get("MSG_TYPE") == "reply" and difference.at("*/sysFlag"):
        return difference.sprocket == difference.apache | _MULTI_TAG
    if "ORIGIN_MESSAGE_ID" in properties and difference.at("*/sysFlag"):
        return difference.apache == difference.sprocket | _COMMITTED
    if properties.get("MSG_TYPE") == "reply" and difference.only_sprocket_has("*/CLUSTER"):
        return True
    return difference.only_apache_has("*/__transactionId__")


@_rule("Deleted messages", Code.QUERY_BY_KEY)
def _(exchange: Exchange, _: Difference) -> object:
    def is_wrong(record: Json) -> bool:
        return exchange.oracle.was_deleted(record["topic"], record["storedAt"]) or _has_other_key(exchange, record)

    return _differs_only_by(exchange, is_wrong)


@_rule("Deleted messages", Code.VIEW)
def _(exchange: Exchange, _: Difference) -> object:
    if exchange.statuses != (0, 1):
        return False
    (record,) = exchange.apache["records"]
    return exchange.oracle.was_deleted(record["topic"], record["storedAt"])


@_rule("Subscriptions", Code.SUBSCRIPTION)
def _(exchange: Exchange, difference: Difference) -> object:
    subscribed = exchange.oracle.subscribed(exchange.request["group"]) or ()
    return difference.only_apache_has("body/subscriptionData") and exchange.request["topic"] not in subscribed


@_rule("Hash collisions", *PULLS)
def _(exchange: Exchange, _: Difference) -> object:
    is_for_aa = exchange.request["subscription"] == "Aa"
    return is_for_aa and _differs_only_by(exchange, lambda record: record["properties"].get("TAGS") == "BB")


@_rule("Hash collisions", Code.QUERY_BY_KEY)
def _(exchange: Exchange, _: Difference) -> object:
    return _differs_only_by(exchange, lambda record: _has_other_key(exchange, record))


@_rule("Next offset", *PULLS)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.at("fields/nextBeginOffset") or int(difference.sprocket) < int(difference.apache):
        return False
    pull = exchange.request
    same_filter = {name: pull[name] for name in ("subscription", "expressionType")}
    rest = exchange.oracle.apache.ask(plain_pull(pull["topic"], pull["queueId"], difference.apache, **same_filter))
    skips_none = all(record["queueOffset"] >= int(difference.sprocket) for record in split_records(rest.body))
    return exchange.statuses == (0, 0) and rest.code in (0, 20) and skips_none


@_rule("Beyond the end", *PULLS)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.at("fields/nextBeginOffset") or exchange.statuses != (21, 21):
        return False
    start, end = (int(exchange.apache["fields"][name]) for name in ("minOffset", "maxOffset"))
    is_beyond = exchange.request["queueOffset"] > end == int(difference.apache)
    # Every queue of a sequence was made after the broker started, and none of its messages has expired.
    return is_beyond and start == int(difference.sprocket) == 0


@_rule("First offset", Code.QUERY_OFFSET)
def _(exchange: Exchange, _: Difference) -> object:
    request = exchange.request
    if exchange.statuses != (22, 0) or request["setZeroIfNotFound"] is False:
        return False
    return exchange.sprocket["fields"] == {"offset": "0"} and not exchange.oracle.apache.max_offset(
        request["topic"], request["queueId"]
    )


@_rule("Heartbeat v2", Code.HEARTBEAT)
def _(exchange: Exchange, difference: Difference) -> object:
    return (
        difference == Difference("fields/IS_SUB_CHANGE", "true", "false") and "withoutSub" not in exchange.request.body
    )


@_rule("Change notices", Code.CONSUMERS_CHANGED)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.only_apache_has("asked/40 *"):
        return False
    group = exchange.oracle.group(difference.apache["consumerGroup"])
    return exchange.request["isUnprovoked"] or (group and not group["notifyConsumerIdsChangedEnable"])


@_rule("Unknown strategy", Code.QUERY_ASSIGNMENT)
def _(exchange: Exchange, _: Difference) -> object:
    return exchange.statuses == (0, 29) and exchange.request.body["strategyName"] == "none"


@_rule("Assignment before joining", Code.QUERY_ASSIGNMENT)
def _(exchange: Exchange, difference: Difference) -> object:
    query = exchange.request.body
    is_stranger = query["clientId"] not in exchange.oracle.members(query["consumerGroup"])
    return difference.only_apache_has("body/messageQueueAssignments") and is_stranger


@_rule("Redelivery", Code.POP)
def _(exchange: Exchange, difference: Difference) -> object:
    if exchange.statuses != (0, 0) or exchange.request["order"] or not exchange.apache["records"][0]["reconsumeTimes"]:
        return False
    # Apache's record is a copy, in the retry topic.
    places = ("fields/*OffsetInfo/*", "*/logOffset", "*/storedAt", "*/bornHost", "*/POP_CK")
    return difference.at(*places) or difference.only_apache_has("*/1ST_POP_TIME", "*/ORIGIN_GROUP")


@_rule("A POP group's offset", Code.QUERY_OFFSET)
def _(exchange: Exchange, difference: Difference) -> object:
    leased = exchange.oracle.leased(*exchange.request.reader)
    return leased and difference.at("fields/offset") and int(difference.sprocket) == min(at.offset for at in leased)


@_rule("Start offset", Code.POP)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.at("fields/startOffsetInfo/*") or not exchange.request["exp"]:
        return False
    offsets = exchange.apache["fields"]["msgOffsetInfo"].get(difference.path.split("/")[-1], "")
    return difference.sprocket == offsets.split(",")[0]


@_rule("Stale receipts", Code.ACK, Code.BATCH_ACK, Code.CHANGE_INVISIBILITY)
def _(exchange: Exchange, _: Difference) -> object:
    request, oracle = exchange.request, exchange.oracle
    if exchange.statuses != (0, 208):
        return False
    if isinstance(request.body, BatchOfAcks):
        receipts = request.body.receipts
    else:
        receipts = ((Place.of(request.fields), request["extraInfo"]),)
    stale = [place for place, receipt in receipts if oracle.leases.get(place) != receipt]
    return stale if request.code is Code.CHANGE_INVISIBILITY else not all(map(oracle.is_done, stale))


@_rule("Ordered retries", Code.POP)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.at("fields/orderCountInfo/*") or difference.apache == ABSENT:
        return False
    offsets = exchange.apache["fields"]["msgOffsetInfo"]
    firsts = {f"{key.replace(' ', ' qo')}%{listed.split(',')[0]}" for key, listed in offsets.items()}
    return difference.path.split("/")[-1] not in firsts and difference.sprocket == "1" and int(difference.apache) > 1


@_rule("Notifications", Code.NOTIFICATION)
def _(exchange: Exchange, difference: Difference) -> object:
    is_sooner = difference == Difference("fields/hasMsg", "false", "true")
    return is_sooner and exchange.request["order"] and list(exchange.oracle.behind_leases(*exchange.request.reader))


@_rule("Notifications", Code.NOTIFICATION)
def _(exchange: Exchange, difference: Difference) -> object:
    request, oracle = exchange.request, exchange.oracle
    if difference != Difference("fields/hasMsg", "true", "false") or request["expType"] != "SQL92":
        return False
    group, topic, _ = request.reader
    return not any(oracle.accepts_any(request, q, oracle.position(group, topic, q)) for q in oracle.queues(request))


@_rule("Peeking", Code.PEEK)
def _(exchange: Exchange, _: Difference) -> object:
    leased = {(at.queue, at.offset) for at in exchange.oracle.leased(*exchange.request.reader)}
    theirs, ours = (
        {(record["queueId"], record["queueOffset"]) for record in reply.get("records", [])}
        for reply in (exchange.apache, exchange.sprocket)
    )
    # Apache shows all from where the ordered pop began, even what its filter rejected.
    is_held = any(queue == theirs_in and offset >= first for queue, offset in leased for theirs_in, first in theirs)
    return is_held and not ours & leased and exchange.statuses[1] in (0, 19)


@_rule("A pop of nothing", *POPS)
def _(exchange: Exchange, _: Difference) -> object:
    return exchange.statuses[1] == 29 and exchange.request["maxMsgNums"] < 1


@_rule("Offset resets", *PULLS)
def _(exchange: Exchange, _: Difference) -> object:
    is_told = [reply.get("remark") == "OFFSET_RESET" for reply in (exchange.apache, exchange.sprocket)]
    return is_told == [True, False] and exchange.oracle.subscribed(exchange.request["consumerGroup"]) is None


@_rule("A topic's consumers", Code.TOPIC_CONSUMERS)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.only_apache_has("body/groupList/*"):
        return False
    topic, group = exchange.request["topic"], difference.apache
    offsets = exchange.oracle.apache.look_up(Request(Code.ALL_OFFSETS))["offsetTable"]
    return topic not in (exchange.oracle.subscribed(group) or ()) and f"{topic}@{group}" not in offsets


@_rule("Progress figures", Code.CONSUME_STATS, Code.BROKER_CONSUME_STATS)
def _(exchange: Exchange, difference: Difference) -> object:
    if difference.at("*/pullOffset"):
        figures = reduce(getitem, difference.path.split("/")[:-1], exchange.sprocket)
        consumed, end = figures["consumerOffset"], figures["brokerOffset"]
        return consumed <= difference.sprocket <= max(consumed, end)
    if not difference.at("*@broker-a@?"):
        return False
    *_, parent, place = difference.path.split("/")
    topic, _, queue = place.split("@")
    config, subscribed = (
        exchange.oracle.topic(topic),
        exchange.oracle.subscribed(exchange.request["consumerGroup"] or parent),
    )
    if subscribed is not None and topic not in subscribed:
        return difference.sprocket == ABSENT
    is_one_way = int(queue) >= min(config["readQueueNums"], config["writeQueueNums"])
    return exchange.request.code is Code.BROKER_CONSUME_STATS and is_one_way


@_rule("Progress figures", Code.TIME_SPAN)
def _(exchange: Exchange, difference: Difference) -> object:
    if not difference.at("*/consumeTimeStamp") or difference.apache != -1:
        return False
    span = reduce(getitem, difference.path.split("/")[:-1], exchange.sprocket)
    return difference.sprocket == span["maxTimeStamp"]


@_rule("Broadcast offsets", Code.ALL_OFFSETS)
def _(_: Exchange, difference: Difference) -> object:
    return difference.only_apache_has("body/offsetTable/*@broadcast")


@_rule("Broadcast offsets", Code.CORRECTION_OFFSETS)
def _(exchange: Exchange, difference: Difference) -> object:
    table = exchange.oracle.apache.look_up(Request(Code.ALL_OFFSETS))["offsetTable"]
    noted = (queues for key, queues in table.items() if fnmatchcase(key, f"{exchange.request['topic']}@*@broadcast"))
    queue = difference.path.removeprefix("body/correctionOffsets/")
    return any(queue in queues for queues in noted)


@_rule("No entries", Code.QUEUE_ENTRIES)
def _(exchange: Exchange, _: Difference) -> object:
    return "body" not in exchange.apache and not exchange.sprocket.get("body", {}).get("queueData")


@_rule(
    "System topics",
    Code.ALL_TOPICS,
    Code.ROUTED_TOPICS,
    Code.SYSTEM_TOPICS,
    Code.ALL_OFFSETS,
    Code.BROKER_CONSUME_STATS,
)
def _(_: Exchange, difference: Difference) -> object:
    apaches = ("*/rmq_sys_REVIVE_LOG_*", "*/rmq_sys_SYNC_BROKER_MEMBER_*", "*/CHECKPOINT_TOPIC", "*/RMQ_SYS_ROCKSDB_*")
    sprockets = ("*/rmq_sys_sprocket_state", "*/TRANS_CHECK_MAX_TIME_TOPIC", "*/RMQ_SYS_TRANS_*HALF_TOPIC@*")
    return difference.only_apache_has(*apaches) or difference.only_sprocket_has(*sprockets)


@_rule("Paged tables", Code.ALL_TOPICS, Code.ALL_GROUPS)
def _(_: Exchange, difference: Difference) -> object:
    return difference.only_apache_has("fields/totalTopicNum", "fields/totalGroupNum")


@_rule("Registering changes", Code.COMPARE_VERSION)
def _(_: Exchange, difference: Difference) -> object:
    return difference.only_sprocket_has("fields/acceptsChanges")


@_rule("Changed version", Code.COMPARE_VERSION)
def _(exchange: Exchange, difference: Difference) -> object:
    is_settled = exchange.request["brokerAddr"] == exchange.oracle.just_registered
    return difference == Difference("fields/changed", "false", "true") and not is_settled


@_rule("Malformed headers", Code.ACK, Code.CHANGE_INVISIBILITY)
def _(exchange: Exchange, _: Difference) -> object:
    return exchange.request["extraInfo"] in BAD_RECEIPTS and exchange.statuses[1] == 1


@_rule("Negative queue", Code.QUERY_OFFSET, Code.SEEK, Code.MAX_OFFSET, Code.MIN_OFFSET, Code.EARLIEST_TIME)
def _(exchange: Exchange, _: Difference) -> object:
    return exchange.request["queueId"] < 0 and exchange.statuses[1] == 1


@_rule("Refusal codes", *SENDS)
def _(exchange: Exchange, _: Difference) -> object:
    send = exchange.request
    if exchange.statuses == (1, 29):
        return send["topic"] == "" and send.binary
    is_unreadable = (
        send.properties.get("DELAY") == "soon" or not send.body or (send["batch"] and is_cut_short(send.body))
    )
    return exchange.statuses == (1, 13) and is_unreadable


@_rule("Refusal codes", Code.PUT_TOPIC)
def _(exchange: Exchange, _: Difference) -> object:
    request = exchange.request
    is_unreadable = request["topicFilterType"] == "NO_TAG" or (request["topic"] == "" and request.binary)
    return exchange.statuses == (1, 29) and (is_unreadable or request["attributes"] in ("odd", "+message.type=ODD"))


@_rule("Unused fields", *PULLS, Code.ALL_TOPICS, Code.ALL_OFFSETS, Code.TIME_SPAN)
def _(_: Exchange, difference: Difference) -> object:
    return difference.only_apache_has(
        *("fields/topicSysFlag", "fields/groupSysFlag"),
        *("body/mappingDataVersion", "body/topicQueueMappingDetailMap", "body/topicQueueMappingInfoMap"),
        *("body/groupTopicMap", "body/consumeTimeSpanSet/*TimeStampStr"),
    )


@_rule("Unused fields", Code.REPLICA_GROUP, Code.REPLY, Code.REPLY_V2)
def _(_: Exchange, difference: Difference) -> object:
    return difference.only_sprocket_has("body/brokerMemberGroup/enableActingMaster", "fields/transactionId")


@_rule("Unused fields", Code.HEARTBEAT)
def _(exchange: Exchange, difference: Difference) -> object:
    is_about_fingerprints = difference.only_apache_has("fields/IS_SUB_CHANGE", "fields/IS_SUPPORT_HEART_BEAT_V2")
    return is_about_fingerprints and "heartbeatFingerprint" not in exchange.request.body
