"""Puts each request of one sequence to both sides, and compares what they say."""

import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ...wire import Json
from .difference import ABSENT, Difference, Exchange, Oracle
from .forks import FORKS, Fork
from .request import SENDS, Code, Request
from .rules import RULES
from .side import Side, wait_for
from .view import Timeline, Viewer

# In seconds: either due at once, so that a sequence can wait for it, or never within a sequence.
DELAY_LEVELS = (0, 3600, 0, 0, 3600)

_STORING = (*SENDS, Code.SEND_BACK, Code.END_TRANSACTION)
_LEASING = (Code.POP, Code.CHANGE_INVISIBILITY)
_MAX_BINARY_CODE = 0x7FFF
# How long after its deadline Sprocket may end a lease.
_LATENESS_SECONDS = 0.1


class HeldBack(Exception):
    """The request would have left the two sides in different states, so the move that made it ends here."""


@dataclass
class Mismatch(Exception):
    differences: list[Difference]


class Game:
    def __init__(self, seed: int, apache: Side, sprocket: Side, tally: Counter[str]) -> None:
        self.seed = seed
        self.random = random.Random(seed)
        self.prefix = f"seed{seed}-"
        self.sides = (apache, sprocket)
        self.oracle = Oracle(apache)
        self.transcript: list[str] = []
        self._tally = tally
        self._timeline = Timeline()
        self._viewers = [Viewer(side, self.prefix, self._timeline) for side in self.sides]
        self._held_back: dict[str, Request] = {}

    @property
    def step(self) -> int:
        """The number of the latest request."""
        return len(self.transcript)

    def play(self, request: Request, meanwhile: Callable[[], object] | None = None) -> dict[str, Json]:
        """Returns Apache's reply, once both sides show all its effects. `meanwhile` is called before the reply."""
        request = replace(request, binary=self.random.random() < 0.5 and request.code <= _MAX_BINARY_CODE)
        if fork := self._fork_for(request):
            self._held_back[fork.row] = request
            raise HeldBack
        exchange = self._exchange(request, meanwhile)
        if request.code in _STORING and exchange.apache["status"] == 0:
            self.sides[0].await_dispatch()
        self._judge(exchange)
        return exchange.apache

    def compare_asked(self, *, is_unprovoked: bool = False) -> None:
        """Compares the requests that the brokers have made of their clients. Unprovoked, no group has changed."""
        self.transcript.append("what the broker has asked")
        apache, sprocket = (viewer.asked() for viewer in self._viewers)
        self._judge(
            Exchange(Request(Code.CONSUMERS_CHANGED, {"isUnprovoked": is_unprovoked}), apache, sprocket, self.oracle)
        )

    def await_delivery(self, topic: str, queue: int) -> None:
        """Waits for the delayed messages that are due, the last of which is bound for this queue."""
        apache, sprocket = self.sides
        due = [level for level, seconds in enumerate(DELAY_LEVELS, 1) if seconds == 0]
        ends = {str(level): apache.max_offset("SCHEDULE_TOPIC_XXXX", level - 1) for level in due}

        def is_delivered() -> bool:
            delivered = apache.look_up(Request(Code.DELAY_OFFSETS))["offsetTable"]
            return all(delivered.get(level, 0) >= end for level, end in ends.items())

        wait_for("Apache to deliver delayed messages", is_delivered)
        apache.await_dispatch()
        end = apache.max_offset(topic, queue)
        wait_for(f"Sprocket's {topic} to reach offset {end}", lambda: sprocket.max_offset(topic, queue) >= end)

    def outwait_lateness(self) -> None:
        time.sleep(_LATENESS_SECONDS)

    def finish(self) -> None:
        """Plays one of the requests that were held back, as nothing comes after it."""
        # The latest of each row, so that rare ones get their turn.
        candidates = list(self._held_back.values())
        self.random.shuffle(candidates)
        for request in candidates:
            if fork := self._fork_for(request):
                exchange = self._exchange(request)
                if exchange.statuses in fork.statuses:
                    self._tally[fork.row] += 1
                else:
                    self._judge(exchange)
                return

    def _fork_for(self, request: Request) -> Fork | None:
        return next((fork for fork in FORKS if request.code in fork.codes and fork.applies(request, self.oracle)), None)

    def _exchange(self, request: Request, meanwhile: Callable[[], object] | None = None) -> Exchange:
        self.transcript.append(str(request))
        self._tally["requests"] += 1
        if request.code in (*_STORING, *_LEASING):
            self._timeline.begin(self.step)
        waits = [side.begin(request) for side in self.sides]
        if meanwhile:
            meanwhile()
            self.transcript.append(f"the reply to {request}")
        replies = [wait() for wait in waits]
        self.transcript[-1] += "".join(f"\n  -> {reply.code} {reply.remark[:160]!r}" for reply in replies)
        apache, sprocket = (
            viewer.reply(self.step, request, reply) for viewer, reply in zip(self._viewers, replies, strict=True)
        )
        return Exchange(request, apache, sprocket, self.oracle)

    def _judge(self, exchange: Exchange) -> None:
        apache, sprocket = exchange.statuses
        if apache == sprocket:
            differences = list(_differences("", exchange.apache, exchange.sprocket))
        else:
            differences = [Difference("status", apache, sprocket)]
        unexplained = []
        for difference in differences:
            rules = (rule for rule in RULES if exchange.request.code in rule.codes)
            if rule := next((rule for rule in rules if rule.explains(exchange, difference)), None):
                self._tally[rule.row] += 1
            else:
                unexplained.append(difference)
        if unexplained:
            raise Mismatch(unexplained)


def _differences(path: str, apache: Json, sprocket: Json) -> Iterator[Difference]:
    if isinstance(apache, dict) and isinstance(sprocket, dict):
        for key in sorted({*apache, *sprocket}):
            yield from _differences(f"{path}/{key}".lstrip("/"), apache.get(key, ABSENT), sprocket.get(key, ABSENT))
    elif isinstance(apache, list) and isinstance(sprocket, list) and len(apache) == len(sprocket):
        for index, pair in enumerate(zip(apache, sprocket, strict=True)):
            yield from _differences(f"{path}/{index}", *pair)
    elif apache != sprocket:
        yield Difference(path, apache, sprocket)
