"""Messages from a remoting producer."""

from cpp import check

from .fixture import Fixture
from .harness import errand
from .receiving import take


def compressed_body_arrives_plain(f: Fixture) -> None:
    f.create()
    body, message_id = "compressible " * 1000, "7F000001000118B4AAC2000000000001"
    errand("send_compressed", topic=f.topic, body=body, message_id=message_id)
    [got] = take(f.consumer(), 1)
    check.equal("the message", (message_id, body.encode()), (got.message_id, got.body))
