"""`python -m grpc_python.orders` runs applications that each have an endpoint.

The harness's listeners/clients.py gives the orders, and reads the answers as it does those of Orders.java.
"""

import json
import os
import sys
import traceback
from contextlib import ExitStack
from functools import cached_property

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    TransactionChecker,
    TransactionResolution,
)

from .fixture import Fixture
from .receiving import bodies


class _Application(MessageListener, TransactionChecker):  # type: ignore[misc]
    def __init__(self, address: str, topic: str, access_key: str, secret_key: str, tls: bool) -> None:
        self._cleanup = ExitStack()
        self._f = Fixture(address, None, False, topic, self._cleanup)
        self._configuration = ClientConfiguration(address, Credentials(access_key, secret_key), request_timeout=20)
        self._tls = tls
        self._fails_once = False
        self._received: list[dict[str, object]] = []
        self._checked: list[Message] = []

    @cached_property
    def _producer(self) -> Producer:
        return self._f.start(Producer(self._configuration, [self._f.topic], self, self._tls))

    def send(self, body: str, undecided: bool) -> dict[str, str]:
        transaction = self._producer.begin_transaction() if undecided else None
        return {"id": self._producer.send(self._f.message(body, keys=body), transaction).message_id}

    def join(self, group: str, fails_once: bool) -> None:
        self._fails_once = fails_once
        subscription = {self._f.topic: FilterExpression()}
        self._f.start(PushConsumer(self._configuration, group, self, subscription, tls_enable=self._tls))

    def received(self) -> list[dict[str, object]]:
        return list(self._received)

    def checked(self) -> list[str]:
        return bodies(self._checked)

    def close(self) -> None:
        self._cleanup.close()

    def consume(self, message: Message) -> ConsumeResult:
        retries = message.delivery_attempt - 1
        self._received.append({"body": message.body.decode(), "retries": retries})
        return ConsumeResult.FAILURE if self._fails_once and not retries else ConsumeResult.SUCCESS

    def check(self, message: Message) -> TransactionResolution:
        self._checked.append(message)
        return TransactionResolution.COMMIT


def _obey() -> None:
    applications: dict[str, _Application] = {}
    _answer(result="ready")
    for line in sys.stdin:
        verb, _, rest = line.partition(" ")
        order = json.loads(rest)
        name = order.pop("application")
        try:
            if verb == "open":
                applications[name] = _Application(**order)
                _answer(result=None)
            else:
                _answer(result=getattr(applications[name], verb)(**order))
        except Exception as error:
            traceback.print_exc()
            _answer(failure=repr(error))


def _answer(**reply: object) -> None:
    print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    _obey()
    # After a failure, the client's threads may be retrying for ever.
    os._exit(0)
