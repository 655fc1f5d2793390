"""A member that leaves. It has a process of its own, because the client sometimes aborts at the end of its shutdown."""

import multiprocessing
import os
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from .fixture import Fixture
from .inbox import Delivery, Inbox


class Visitor:
    def __init__(self, *, orderly: bool = False) -> None:
        self.inbox = Inbox()
        self._line, far_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("spawn").Process(target=_visit, args=(far_end, orderly))
        self._process.start()
        far_end.close()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        with suppress(EOFError):
            while True:
                self.inbox.deliveries.append(self._line.recv())

    def leave(self) -> None:
        self._line.send("leave")
        self._process.join()


def _visit(line: Connection, orderly: bool) -> None:
    sending = threading.Lock()

    def forward(delivery: Delivery) -> bool:
        with sending:
            line.send(delivery)
        return True

    member = Fixture().join(Inbox(forward), orderly=orderly)
    with suppress(EOFError):
        line.recv()
        member.shutdown()
    os._exit(0)
