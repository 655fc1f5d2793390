"""Moves that end or extend the leases of popped messages."""

from dataclasses import replace

from .moves import Weights
from .popping import AN_HOUR
from .receipts import BatchOfAcks, Place
from .request import BAD_RECEIPTS, Code, Own, Request
from .world import BrokerMoves

_INVENTED = {"popTime": 1_700_000_000_000, "invisibleTime": AN_HOUR, "reviveQid": 0}


class Acknowledging(BrokerMoves):
    def weights(self) -> Weights:
        return {self.ack: 20, self.ack_batch: 14, self.extend: 8, self.use_receipt_oddly: 6}

    def ack(self) -> None:
        if self.world.receipts:
            place, receipt = self._receipt()
            self.play(Request(Code.ACK, {**place.fields, "extraInfo": receipt}))
            self._end(place, receipt)

    def ack_batch(self) -> None:
        if self.chance(0.05):
            self.play(Request(Code.BATCH_ACK, body=self.any_of(b"", b"{", {"brokerName": "broker-a", "acks": []})))
        elif self.world.receipts:
            first = self._receipt()
            others = [other for other in self._held() if other[0].group == first[0].group and other != first]
            receipts = (first, *self.any_of(others, self.some_of(others))) if first in self._held() else (first,)
            self.play(Request(Code.BATCH_ACK, body=BatchOfAcks(receipts)))
            for place, receipt in receipts:
                self._end(place, receipt)

    def extend(self) -> None:
        if not self.world.receipts:
            return
        place, receipt = self._receipt()
        change = {"invisibleTime": self.any_of(AN_HOUR, 2 * AN_HOUR), "suspend": self.any_of(None, False, True)}
        self.play(Request(Code.CHANGE_INVISIBILITY, {**place.fields, "extraInfo": receipt, **change}))
        # An ordered message's earlier receipt stays good, so it needs no other.
        if self._is_good(place, receipt) and place.group != self.world.ordered_group:
            self.game.oracle.leases[place] = place.receipt(self.game.step)
            self.world.receipts.append((place, place.receipt(self.game.step)))

    def use_receipt_oddly(self) -> None:
        topic, queue = self.any_of(*self.world.topics), self.any_of(0, 1)
        end = self.game.oracle.apache.max_offset(topic, queue)
        place = Place(self.any_of(*self.world.groups[:2]), topic, queue, self.random.randint(0, end))
        receipt = self.mostly(place.spell(place.offset, _INVENTED), *BAD_RECEIPTS, odds=0.25)
        place = self.any_of(
            place,
            place,
            replace(place, offset=self.any_of(-1, end + 1, 1 << 40)),
            replace(place, queue=self.any_of(-1, 100)),
            replace(place, topic=f"{self.game.prefix}missing"),
        )
        code = self.any_of(Code.ACK, Code.CHANGE_INVISIBILITY)
        fields = {**place.fields, "extraInfo": receipt, "invisibleTime": None if code is Code.ACK else AN_HOUR}
        self.play(Request(code, fields))

    def _held(self) -> list[tuple[Place, Own]]:
        return [(place, receipt) for place, receipt in self.world.receipts if self._is_good(place, receipt)]

    def _receipt(self) -> tuple[Place, Own]:
        """Mostly a good one, and otherwise one that may have been used or replaced."""
        return self.any_of(*(self.mostly(self._held(), [], odds=0.2) or self.world.receipts))

    def _is_good(self, place: Place, receipt: Own) -> bool:
        return self.game.oracle.leases.get(place) == receipt

    def _end(self, place: Place, receipt: Own) -> None:
        if self._is_good(place, receipt):
            del self.game.oracle.leases[place]
