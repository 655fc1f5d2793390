"""What an operator's tools do to a running C++ consumer."""

import json

from . import check
from .fixture import Fixture, scenario

_GET_CONSUMER_CONNECTIONS = 203
_RESET_OFFSET = 222
_GET_RUNNING_INFO = 307


@scenario
def operator_sees_a_members_connection_and_state(f: Fixture) -> None:
    f.create_topic(1)
    f.send(f.message("seen", tag="red"))
    f.consume("red").wait_for(1)
    (member,) = f.members()

    group = json.loads(f.demand(_GET_CONSUMER_CONNECTIONS, consumerGroup=f.group))
    check.equal("connections", [(member, "CPP")], [(c["clientId"], c["language"]) for c in group["connectionSet"]])
    # The client sends these as ordinals.
    modes = [group[key] for key in ("consumeType", "messageModel", "consumeFromWhere")]
    check.equal("modes", ["CONSUME_PASSIVELY", "CLUSTERING", "CONSUME_FROM_LAST_OFFSET"], modes)
    check.equal("subscription", "red", group["subscriptionTable"][f.topic]["subString"])

    info = f.demand(_GET_RUNNING_INFO, consumerGroup=f.group, clientId=member, jstackEnable="false")
    check.equal(f"the subscription is in {info!r}", True, b'"subString":"red"' in b"".join(info.split()))


@scenario
def operator_rewinds_a_running_group(f: Fixture) -> None:
    f.create_topic(1)
    f.send_all(["one", "two"])
    inbox = f.consume()
    inbox.wait_for(2)

    f.demand(_RESET_OFFSET, group=f.group, topic=f.topic, timestamp="1", isForce="true")
    inbox.wait_for_exactly(["one", "two"] * 2)
