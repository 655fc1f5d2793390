"""The kinds of sequence. Each keeps to names that start with its seed, and removes them when it ends."""

from collections.abc import Callable

from .acknowledging import Acknowledging
from .administering import Administering
from .assigning import Assigning
from .consuming import Consuming
from .game import Game
from .membership import Membership
from .moves import play_moves
from .popping import Popping
from .producing import Producing
from .request import Code, Request
from .routing import Routing
from .world import BrokerMoves, World


def _play_parts(game: Game, *parts: BrokerMoves) -> None:
    play_moves(game, {move: weight for part in parts for move, weight in part.weights().items()}, steps=300)


def on_broker(game: Game) -> None:
    world = World(game)
    _play_parts(
        game, Producing(game, world), Consuming(game, world), Membership(game, world), Administering(game, world)
    )
    game.finish()


def with_pop(game: Game) -> None:
    # Names of its own, because Apache keeps some of POP's state when a topic or group is deleted.
    world = World(game, stem="pop-")
    popping, assigning = Popping(game, world), Assigning(game, world)
    popping.create_topics_and_groups()
    assigning.create_group()
    _play_parts(game, popping, Acknowledging(game, world), assigning)
    if game.seed % 4 == 0:
        popping.redeliver()
    game.finish()


def on_namesrv(game: Game) -> None:
    play_moves(game, Routing(game).weights(), steps=150)
    game.finish()


SEQUENCES: dict[str, Callable[[Game], None]] = {"broker": on_broker, "namesrv": on_namesrv, "pop": with_pop}


def clear_away(game: Game) -> None:
    """Apache writes out all its topics or groups at every change, so leftovers would slow later sequences down."""
    for side in game.sides:
        side.close()
        for topic in side.look_up(Request(Code.ALL_TOPICS))["topicConfigTable"]:
            if game.prefix in topic:
                side.ask(Request(Code.DELETE_TOPIC, {"topic": topic}))
                side.ask(Request(Code.DELETE_ROUTE, {"topic": topic}, to_namesrv=True))
        for group in side.look_up(Request(Code.ALL_GROUPS))["subscriptionGroupTable"]:
            if game.prefix in group:
                side.ask(Request(Code.DELETE_GROUP, {"groupName": group, "cleanOffset": True}))
        side.close()
