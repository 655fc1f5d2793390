"""A request as it is put to both sides."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from ...wire import Json, split_properties


class Code(IntEnum):
    SEND = 10
    PULL = 11
    QUERY_BY_KEY = 12
    QUERY_OFFSET = 14
    COMMIT_OFFSET = 15
    PUT_TOPIC = 17
    PUT_TOPICS = 18
    ALL_TOPICS = 21
    UPDATE_SETTINGS = 25
    SEEK = 29
    MAX_OFFSET = 30
    MIN_OFFSET = 31
    EARLIEST_TIME = 32
    VIEW = 33
    HEARTBEAT = 34
    UNREGISTER_CLIENT = 35
    SEND_BACK = 36
    END_TRANSACTION = 37
    CONSUMER_IDS = 38
    CONSUMERS_CHANGED = 40
    LOCK = 41
    UNLOCK = 42
    ALL_OFFSETS = 43
    DELAY_OFFSETS = 45
    CHECK_SUBSCRIPTION = 46
    PUT_VALUE = 100
    GET_VALUE = 101
    DELETE_VALUE = 102
    REGISTER_BROKER = 103
    UNREGISTER_BROKER = 104
    ROUTE = 105
    CLUSTER_INFO = 106
    PUT_GROUP = 200
    ALL_GROUPS = 201
    TOPIC_STATS = 202
    CONSUMER_CONNECTIONS = 203
    PRODUCER_CONNECTIONS = 204
    WIPE_WRITES = 205
    ROUTED_TOPICS = 206
    DELETE_GROUP = 207
    CONSUME_STATS = 208
    DELETE_TOPIC = 215
    DELETE_ROUTE = 216
    PUT_ROUTE = 217
    LIST_VALUES = 219
    RESET_OFFSETS = 222
    CONSUMER_STATUS = 223
    CLUSTER_TOPICS = 224
    PUT_GROUPS = 225
    TOPIC_CONSUMERS = 300
    TIME_SPAN = 303
    NAMESAKE_TOPICS = 304
    SYSTEM_TOPICS = 305
    CLEAN_QUEUES = 306
    RUNNING_INFO = 307
    CORRECTION_OFFSETS = 308
    CONSUME_DIRECTLY = 309
    SEND_V2 = 310
    UNIT_TOPICS = 311
    UNIT_SUBSCRIBED_TOPICS = 312
    UNIT_SUBSCRIBED_OTHER_TOPICS = 313
    CLONE_OFFSETS = 314
    RATES = 315
    BROKER_CONSUME_STATS = 317
    UPDATE_NAMESRV_SETTINGS = 318
    SEND_BATCH = 320
    QUEUE_ENTRIES = 321
    COMPARE_VERSION = 322
    REPLY = 324
    REPLY_V2 = 325
    ADD_WRITES = 327
    ALL_PRODUCERS = 328
    GROUP_TOPICS = 343
    SUBSCRIPTION = 345
    TOPIC_CONFIG = 351
    GROUP_CONFIG = 352
    BAN = 353
    LITE_PULL = 361
    RECALL = 370
    QUERY_ASSIGNMENT = 400
    SET_REQUEST_MODE = 401
    ALL_REQUEST_MODES = 402
    REPLICA_GROUP = 901
    BROKER_HEARTBEAT = 904
    UNASSIGNED = 9999
    POP = 200_050
    ACK = 200_051
    PEEK = 200_052
    CHANGE_INVISIBILITY = 200_053
    NOTIFICATION = 200_054
    POLLING_INFO = 200_055
    BATCH_ACK = 200_151


SENDS = (Code.SEND, Code.SEND_V2, Code.SEND_BATCH, Code.REPLY, Code.REPLY_V2)
PULLS = (Code.PULL, Code.LITE_PULL)
POPS = (Code.POP, Code.PEEK)
WITH_RECORDS = (*PULLS, *POPS, Code.QUERY_BY_KEY, Code.VIEW)

# Bits of a pull's system flags.
COMMITS, WAITS, HAS_EXPRESSION = 0x1, 0x2, 0x4

PRIORITY, SHARDING_KEY = "_SYS_MSG_PRIORITY_", "__SHARDINGKEY"

BAD_SELECTORS = ("n >", "region = 'eu", "n BETWEEN 1", "AND", "region > 'eu'")
BAD_RECEIPTS = ("nonsense", "1 2 3", None)
BLANK_TAGS = ("", " ", "||", " * ")

# Three of the send codes call these fields `a` to `m`.
SEND_FIELDS = (
    *("producerGroup", "topic", "defaultTopic", "defaultTopicQueueNums", "queueId", "sysFlag", "bornTimestamp"),
    *("flag", "properties", "reconsumeTimes", "unitMode", "maxReconsumeTimes", "batch"),
)


@dataclass(frozen=True)
class Own:
    """A value that each side has for itself, such as a message's log offset, by the name that both know it by."""

    kind: str
    message: str
    plus: int = 0


@dataclass(frozen=True)
class Request:
    code: Code
    # A field that is None is left out.
    fields: Mapping[str, Json] = field(default_factory=dict)
    # Anything but bytes is sent as JSON.
    body: Json = b""
    to_namesrv: bool = False
    connection: int = 0
    version: int = 515
    binary: bool = False
    # Set where a field that no client would omit is missing, or is not the number that it should be.
    is_malformed: bool = False

    def __getitem__(self, name: str) -> Json:
        return self.fields.get(name)

    @property
    def properties(self) -> dict[str, str]:
        return split_properties(self["properties"] or "")

    @property
    def reader(self) -> tuple[str, str, int]:
        """Which group reads which topic and queue."""
        return self["consumerGroup"], self["topic"], self["queueId"]

    def __str__(self) -> str:
        fields = [f"{name}={value!r:.300}" for name, value in self.fields.items() if value is not None]
        body = [f"body={self.body!r:.700}"] if self.body else []
        route = f"{'namesrv' if self.to_namesrv else 'broker'}:{self.connection}"
        encoding = f"{'binary' if self.binary else 'JSON'} v{self.version}"
        return " ".join([f"{self.code.name}({self.code.value}) {route} {encoding}", *fields, *body])


def heeds_priority(read: Request) -> bool:
    return read.code is Code.POP and not read["order"]


def plain_pull(topic: str, queue: int, offset: int, **changes: Json) -> Request:
    """A pull as Apache's tools make it, which no move of a sequence can forbid."""
    place = {"consumerGroup": "TOOLS_CONSUMER", "topic": topic, "queueId": queue, "queueOffset": offset}
    rest = {"maxMsgNums": 1, "sysFlag": HAS_EXPRESSION, "commitOffset": 0, "suspendTimeoutMillis": 0, "subVersion": 0}
    return Request(Code.PULL, {**place, **rest, "subscription": "*", **changes}, connection=3)
