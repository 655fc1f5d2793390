"""Single requests, for traffic whose every figure is known."""

import time
import uuid
from collections.abc import Mapping

from harness import wire


class Client:
    def __init__(self, port: int) -> None:
        self.connection = wire.Connection(port)

    def ask(self, code: int, body: bytes = b"", /, **fields: object) -> wire.Frame:
        return self.connection.call(wire.Frame(code, {name: str(value) for name, value in fields.items()}, body))

    def must(self, code: int, body: bytes = b"", /, **fields: object) -> wire.Frame:
        reply = self.ask(code, body, **fields)
        assert reply.code == 0, reply.remark
        return reply

    def send(self, topic: str, body: bytes, *, queue: int = 0, flags: int = 0, **properties: object) -> "Sent":
        unique_key = uuid.uuid4().hex.upper()
        text = wire.join_properties({"UNIQ_KEY": unique_key, **properties})
        now = int(time.time() * 1000)
        reply = self.must(310, body, a="producers", b=topic, c="TBW102", e=queue, f=flags, g=now, i=text)
        return Sent(unique_key, reply.fields)

    def pull(self, group: str, topic: str, offset: int, most: int) -> wire.Frame:
        """From queue 0, and without a commit."""
        place = {"consumerGroup": group, "topic": topic, "queueId": 0, "queueOffset": offset, "commitOffset": -1}
        return self.must(11, **place, maxMsgNums=most, sysFlag=4, subscription="*", suspendTimeoutMillis=0)

    def commit(self, group: str, topic: str, offset: int) -> None:
        self.must(15, consumerGroup=group, topic=topic, queueId=0, commitOffset=offset)

    def give_up(self, group: str, message: "Sent") -> None:
        self.must(36, group=group, offset=message.log_offset, delayLevel=-1)

    def decide(self, half: "Sent", *, commit: bool) -> None:
        place = {"tranStateTableOffset": half.queue_offset, "commitLogOffset": half.log_offset}
        self.must(37, producerGroup="producers", **place, commitOrRollback=8 if commit else 12)

    def join(self, group: str, client_id: str, topic: str, tags: str = "*") -> None:
        consumer = {"groupName": group, "subscriptionDataSet": [{"topic": topic, "subString": tags}]}
        self.must(34, wire.to_json({"clientID": client_id, "consumerDataSet": [consumer]}))


class Sent:
    def __init__(self, unique_key: str, receipt: Mapping[str, str]) -> None:
        self.unique_key = unique_key
        self.offset_id = receipt["msgId"]
        self.log_offset = int(self.offset_id[-16:], 16)
        self.queue_offset = int(receipt["queueOffset"])
