"""The names that a sequence on the broker plays with, and what it has learnt so far."""

from ...wire import Json
from .game import Game
from .moves import Moves, Weights
from .receipts import Place
from .request import BAD_SELECTORS, BLANK_TAGS, Own

BROKER = "broker-a"
TAGS = ("red", "green", "Aa", "BB", "标签")
# `Aa` and `BB` have the same hash.
KEYS = ("k1", "k2", "k3", "Aa", "BB", "钥匙")
CONNECTIONS = (0, 1, 2)

_TAG_EXPRESSIONS = ("*", "*", "red", "red || green", " green||标签 ", "Aa", "none")
_ODD_TAG_EXPRESSIONS = (*BLANK_TAGS, "red||", "red || *")
_SELECTORS = (
    *("n > 4", "n BETWEEN 2 AND 6", "n IS NULL", "n = 3 OR region = 'eu'", "NOT (n < 5)", "TRUE", "region <> 'eu'"),
    *("region IN ('eu', 'us') AND n <= 7", "TAGS = 'red'", "TAGS IS NOT NULL AND n >= 2.5", "region STARTSWITH 'e'"),
)


class World:
    def __init__(self, game: Game, stem: str = "") -> None:
        self.topics = [f"{game.prefix}{stem}t{number}" for number in range(3)]
        self.groups = [f"{game.prefix}{stem}g{number}" for number in range(3)]
        # Its pops are ordered, and those of the others are not.
        self.ordered_group = self.groups[-1]
        self.producer_groups = [f"{game.prefix}p{number}" for number in range(2)]
        # The names of messages that were acknowledged, and of those that were read, with their topics.
        self.sent: dict[str, str] = {}
        self.read: dict[str, str] = {}
        self.unique_keys: list[tuple[str, str]] = []
        # What each group's members subscribe to, by topic.
        self.subscriptions: dict[str, dict[str, Json]] = {}
        # Every receipt that the groups were given, whether or not it is still good.
        self.receipts: list[tuple[Place, Own]] = []
        self._sides = game.sides

    def note_read(self, pulled: dict[str, Json]) -> None:
        for record in pulled.get("records", []):
            if all(Own("store time", record["logOffset"]) in side.own for side in self._sides):
                self.read[record["logOffset"]] = record["topic"]


class BrokerMoves(Moves):
    def __init__(self, game: Game, world: World) -> None:
        super().__init__(game)
        self.world = world

    def weights(self) -> Weights:
        raise NotImplementedError

    def topic(self) -> str:
        """Usually one of the sequence's topics, which may or may not exist just now."""
        return self.mostly(self.any_of(*self.world.topics, self.world.topics[0]), f"{self.game.prefix}rare")

    def readable_topic(self) -> str:
        group = self.any_of(*self.world.groups)
        return self.mostly(self.topic(), f"%RETRY%{group}", f"%DLQ%{group}", odds=0.1)

    def bad_name(self) -> str:
        return self.game.prefix + self.any_of("a b", "a/b", "é", "x" * 260)

    def group(self) -> str:
        return self.any_of(*self.world.groups, self.world.groups[0])

    def queue(self) -> int:
        return self.mostly(self.any_of(0, 0, 0, 1), 2, 3, 4, 100, -1, odds=0.1)

    def client_id(self, connection: int) -> str:
        return f"{self.game.prefix}client@{connection}"

    def expression(self) -> tuple[str, str]:
        """A filter's type and text."""
        if self.chance(0.7):
            return "TAG", self.mostly(self.any_of(*_TAG_EXPRESSIONS), *_ODD_TAG_EXPRESSIONS)
        return "SQL92", self.mostly(self.any_of(*_SELECTORS), *BAD_SELECTORS, odds=0.1)
