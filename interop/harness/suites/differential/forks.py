"""Deliberate differences after which the two sides would be in different states.

A sequence holds such requests back, and ends with one of them. Each names its row of docs/compatibility.md.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from ...wire import Json
from .difference import Oracle
from .request import BAD_SELECTORS, BLANK_TAGS, COMMITS, HAS_EXPRESSION, PRIORITY, PULLS, SENDS, Code, Own, Request

Applies = Callable[[Request, Oracle], object]


@dataclass(frozen=True)
class Fork:
    row: str
    codes: Collection[Code]
    # The pairs of Apache's and Sprocket's status that the row describes. Any other pair has to agree as usual.
    statuses: Collection[tuple[int, int]]
    applies: Applies


FORKS: list[Fork] = []


def _fork(row: str, codes: Collection[Code], *statuses: tuple[int, int]) -> Callable[[Applies], None]:
    return lambda applies: FORKS.append(Fork(row, codes, statuses, applies))


def _table(registration: Request) -> dict[str, Json]:
    return dict(json.loads(registration.body)["topicConfigSerializeWrapper"]["topicConfigTable"])


# First, so that the others can rely on a request's fields. They are in the order of the rows.
@_fork("Malformed headers", list(Code), (0, 1), (22, 1), (210, 1))
def _(request: Request, _: Oracle) -> object:
    return request.is_malformed


@_fork("Unwritable topic", SENDS, (0, 16))
def _(send: Request, oracle: Oracle) -> object:
    return (topic := oracle.topic(send["topic"])) and not topic["perm"] & 2


@_fork("Unique keys", SENDS, (0, 0))
def _(send: Request, _: Oracle) -> object:
    return "UNIQ_KEY" not in send.properties and not send["batch"]


@_fork("Any queue", SENDS, (0, 0))
def _(send: Request, oracle: Oracle) -> object:
    return send["queueId"] < 0 and (oracle.topic(send["topic"]) or {}).get("writeQueueNums") != 1


@_fork("Priority without queues", SENDS, (0, 0))
def _(send: Request, oracle: Oracle) -> object:
    return PRIORITY in send.properties and (oracle.topic(send["topic"]) or {}).get("writeQueueNums") == 0


@_fork("Automatic topics", SENDS, (29, 0), (1, 0))
def _(send: Request, oracle: Oracle) -> object:
    return send["defaultTopicQueueNums"] < 1 and not oracle.topic(send["topic"])


@_fork("Delayed batch", SENDS, (0, 13))
def _(send: Request, _: Oracle) -> object:
    return send["batch"] and "TIMER_DELAY_SEC" in send.properties


@_fork("Delayed transaction", SENDS, (0, 13))
def _(send: Request, _: Oracle) -> object:
    return "TRAN_MSG" in send.properties and "DELAY" in send.properties


@_fork("Overflowing timer", SENDS, (0, 13))
def _(send: Request, _: Oracle) -> object:
    return send.properties.get("TIMER_DELAY_SEC") == str(2**63 - 1)


@_fork("Second decision", [Code.END_TRANSACTION], (0, 1))
def _(request: Request, oracle: Oracle) -> object:
    return request["tranStateTableOffset"].message in oracle.decided


@_fork("Undelivered reply", [Code.REPLY, Code.REPLY_V2], (1, 1))
def _(reply: Request, _: Oracle) -> object:
    return reply.properties["REPLY_TO_CLIENT"] == "gone"


@_fork("Deleted messages", [Code.SEND_BACK], (0, 1))
def _(request: Request, oracle: Oracle) -> object:
    return isinstance(request["offset"], Own) and oracle.was_deleted(request["originTopic"], request["offset"].message)


@_fork("Deleted messages", [Code.END_TRANSACTION], (0, 0), (0, 1))
def _(request: Request, oracle: Oracle) -> object:
    return oracle.was_deleted(request["topic"], request["tranStateTableOffset"].message)


@_fork("Blank tags", PULLS, (20, 0), *((23, status) for status in (0, 19, 21)))
def _(pull: Request, _: Oracle) -> object:
    return pull["subscription"] in BLANK_TAGS


@_fork("Bad selectors", PULLS, *((status, 23) for status in (0, 19, 20, 21, 27)))
def _(pull: Request, _: Oracle) -> object:
    return pull["subscription"] in BAD_SELECTORS


@_fork("Selector before its topic", PULLS, *((theirs, ours) for theirs in (27, 28) for ours in (0, 19, 20, 21)))
def _(pull: Request, oracle: Oracle) -> object:
    return not pull["sysFlag"] & HAS_EXPRESSION and (pull["consumerGroup"], pull["topic"]) in oracle.dropped_selectors


@_fork("Commit for a new group", [Code.COMMIT_OFFSET], (26, 0), (26, 17), (26, 29))
def _(request: Request, oracle: Oracle) -> object:
    return not oracle.group(request["consumerGroup"])


@_fork("Bans", PULLS, *((status, 16) for status in (0, 19, 20, 21, 24, 29)))
def _(pull: Request, oracle: Oracle) -> object:
    return oracle.is_banned(pull["consumerGroup"], pull["topic"])


@_fork("Bans", [Code.BAN], (0, 0))
def _(request: Request, oracle: Oracle) -> object:
    return request["readable"] and oracle.bans(request["group"]) - {request["topic"]}


@_fork("Blank tags", [Code.POP], (210, 0), (23, 0), (23, 210))
def _(pop: Request, _: Oracle) -> object:
    return pop["exp"] and pop["exp"] in BLANK_TAGS


@_fork("Hash collisions", [Code.POP], (0, 0), (0, 210))
def _(pop: Request, _: Oracle) -> object:
    return pop["exp"] == "Aa"


@_fork("Next offset", [Code.POP], (0, 0))
def _(pop: Request, oracle: Oracle) -> object:
    if pop["exp"] in (None, "", "*"):
        return False
    return pop["maxMsgNums"] < oracle.unpopped(*pop.reader) or (pop["order"] and oracle.rejects_a_last_message(pop))


@_fork("Ordered redelivery", [Code.POP], (0, 0))
def _(pop: Request, oracle: Oracle) -> object:
    has_others = pop["order"] and 0 < len(oracle.leased(*pop.reader)) < oracle.unpopped(*pop.reader)
    return has_others and oracle.has_ended_lease(*pop.reader)


@_fork("Message groups", [Code.POP], (210, 0), (0, 0))
def _(pop: Request, oracle: Oracle) -> object:
    return pop["order"] and any(oracle.behind_leases(*pop.reader))


# The replies agree, but Sprocket has set the blocked messages aside, and later delivers them one group after another.
@_fork("Message groups", [Code.POP])
def _(pop: Request, oracle: Oracle) -> object:
    return pop["order"] and list(oracle.behind_leases(*pop.reader))


@_fork("Dead letters", [Code.POP], (0, 210), (0, 0))
def _(pop: Request, oracle: Oracle) -> object:
    deliveries = (oracle.deliveries[at] for at in oracle.leased(*pop.reader))
    return any(count > oracle.group(pop["consumerGroup"])["retryMaxTimes"] for count in deliveries)


@_fork("A pop's birth time", [Code.POP], (210, 0), (210, 210))
def _(pop: Request, _: Oracle) -> object:
    return pop["bornTime"]


@_fork("Offset resets", [Code.RESET_OFFSETS], (0, 1), (0, 29), (1, 29), (1, 0))
def _(request: Request, oracle: Oracle) -> object:
    if not (topic := oracle.topic(request["topic"])):
        return False
    if (queue := request["queueId"]) is None:
        return topic["readQueueNums"] == 0
    is_just_past_the_end = request["offset"] == oracle.apache.max_offset(request["topic"], queue) + 1
    return is_just_past_the_end or queue >= max(topic["readQueueNums"], topic["writeQueueNums"])


@_fork("Cloned offsets", [Code.CLONE_OFFSETS], (0, 0))
def _(request: Request, _: Oracle) -> object:
    return request["topic"] is None


@_fork("Questions create nothing", [Code.GROUP_CONFIG], (0, 26))
def _(request: Request, oracle: Oracle) -> object:
    return not oracle.group(request["group"])


@_fork("Questions create nothing", [Code.UNREGISTER_CLIENT], (0, 0))
def _(request: Request, oracle: Oracle) -> object:
    return request["consumerGroup"] and not oracle.group(request["consumerGroup"])


@_fork("Topic lists", [Code.PUT_TOPICS], (0, 0), (1, 0))
def _(request: Request, oracle: Oracle) -> object:
    configs = request.body["topicConfigList"]
    has_repeat = len({config["topicName"] for config in configs}) < len(configs)
    return has_repeat or any(config.items() <= (oracle.topic(config["topicName"]) or {}).items() for config in configs)


@_fork("Topic attributes", [Code.PUT_TOPIC], (1, 0))
def _(request: Request, oracle: Oracle) -> object:
    attributes = (oracle.topic(request["topic"]) or {}).get("attributes", {})
    return request["attributes"] == "+odd=1" or (request["attributes"] == "-message.type" and not attributes)


@_fork("Routes of deleted topics", [Code.REGISTER_BROKER], (0, 0))
def _(request: Request, oracle: Oracle) -> object:
    table = _table(request)
    return request["brokerId"] == 0 and len(table) > 1 and oracle.routed(request["brokerName"]).keys() - table.keys()


@_fork("Changed version", [Code.REGISTER_BROKER], (0, 0))
def _(request: Request, oracle: Oracle) -> object:
    version = json.loads(request.body)["topicConfigSerializeWrapper"]["dataVersion"]
    question = replace(request, code=Code.COMPARE_VERSION, body=version)
    if request["brokerId"] != 0 or oracle.apache.ask(question).fields["changed"] == "true":
        return False
    table, routed = _table(request), oracle.routed(request["brokerName"])
    compared = ("readQueueNums", "writeQueueNums", "perm")
    return any(table[topic][key] != routed[topic][key] for topic in table.keys() & routed.keys() for key in compared)


@_fork("One-topic registration", [Code.REGISTER_BROKER], (1, 0))
def _(request: Request, oracle: Oracle) -> object:
    return len(_table(request)) == 1 and request["brokerAddr"] not in oracle.brokers(request["brokerName"]).values()


@_fork("Slave without a master", [Code.REGISTER_BROKER], (0, 0))
def _(request: Request, oracle: Oracle) -> object:
    return request["brokerId"] != 0 and "0" not in oracle.brokers(request["brokerName"])


@_fork("Route for an unknown broker", [Code.PUT_ROUTE], (0, 1))
def _(request: Request, oracle: Oracle) -> object:
    return not oracle.brokers(request.body["queueDatas"][0]["brokerName"])


@_fork("Withheld writes", [Code.WIPE_WRITES], (0, 0))
def _(request: Request, oracle: Oracle) -> object:
    return any(queues["perm"] != 6 for queues in oracle.routed(request["brokerName"]).values())


@_fork("Negative queue", [Code.COMMIT_OFFSET], (0, 1), (17, 1), (26, 1))
def _(request: Request, _: Oracle) -> object:
    return request["queueId"] < 0


@_fork("Senseless settings", [Code.PUT_TOPIC], (0, 29), (0, 1), (29, 1))
def _(request: Request, _: Oracle) -> object:
    return request["readQueueNums"] < 0 or request["perm"] < 0


@_fork("Senseless settings", [Code.COMMIT_OFFSET], (0, 29))
def _(request: Request, _: Oracle) -> object:
    return request["commitOffset"] < 0


@_fork("Senseless settings", PULLS)
def _(pull: Request, _: Oracle) -> object:
    return pull["sysFlag"] & COMMITS and pull["commitOffset"] < 0
