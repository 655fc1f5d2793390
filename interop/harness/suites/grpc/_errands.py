"""What a scenario asks of the harness, because its client speaks only gRPC and this takes remoting."""

import time
import zlib
from collections.abc import Mapping
from contextlib import closing

from ...grpc_endpoint import Endpoint
from ...network import LOOPBACK, ask
from ...process import HarnessError
from ...wire import Connection, Frame, Json, join_properties, to_json

_SEND, _GET_ROUTE, _CREATE_GROUP = 10, 105, 200
_COMPRESSED_WITH_ZLIB = 0x301


def run(endpoint: Endpoint, errand: str, arguments: Mapping[str, Json]) -> Json:
    match errand:
        case "create_topic":
            endpoint.create_topic(**arguments)
        case "create_group":
            endpoint.create_group(**arguments)
        case "create_exponential_group":
            _create_exponential_group(endpoint, **arguments)
        case "send_compressed":
            _send_compressed(endpoint, **arguments)
        case "has_route":
            return ask(LOOPBACK, endpoint.cluster.namesrv_port, _GET_ROUTE, **arguments) is not None
        case _:
            raise HarnessError(f"a scenario asked for {errand}, which is unknown")
    return None


def _create_exponential_group(endpoint: Endpoint, name: str, retries: int) -> None:
    policy = {"type": "EXPONENTIAL", "exponentialRetryPolicy": {"initial": 1000, "max": 2000, "multiplier": 2}}
    group = {"groupName": name, "consumeMessageOrderly": True, "retryMaxTimes": retries, "groupRetryPolicy": policy}
    _demand(endpoint, Frame(_CREATE_GROUP, {}, to_json(group)))


def _send_compressed(endpoint: Endpoint, topic: str, body: str, message_id: str) -> None:
    """As Apache's remoting producers send a body of 4 KiB or more."""
    fields = {
        "producerGroup": "compressing",
        "topic": topic,
        "defaultTopic": "TBW102",
        "defaultTopicQueueNums": "1",
        "queueId": "0",
        "sysFlag": str(_COMPRESSED_WITH_ZLIB),
        "bornTimestamp": str(time.time_ns() // 1_000_000),
        "flag": "0",
        "properties": join_properties({"UNIQ_KEY": message_id}),
    }
    _demand(endpoint, Frame(_SEND, fields, zlib.compress(body.encode())))


def _demand(endpoint: Endpoint, request: Frame) -> None:
    with closing(Connection(endpoint.cluster.broker_port)) as connection:
        if (reply := connection.call(request)).code != 0:
            raise HarnessError(f"the broker refused request {request.code}: {reply.remark}")
