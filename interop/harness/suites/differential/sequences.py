"""The two kinds of sequence. Each keeps to names that start with its seed, and removes them when it ends."""

from collections.abc import Callable

from .administering import Administering
from .consuming import Consuming
from .game import Game
from .membership import Membership
from .moves import play_moves
from .producing import Producing
from .request import Code, Request
from .routing import Routing
from .world import World


def on_broker(game: Game) -> None:
    world = World(game)
    parts = (Producing(game, world), Consuming(game, world), Membership(game, world), Administering(game, world))
    play_moves(game, {move: weight for part in parts for move, weight in part.weights().items()}, steps=300)
    game.finish()


def on_namesrv(game: Game) -> None:
    play_moves(game, Routing(game).weights(), steps=150)
    game.finish()


SEQUENCES: dict[str, Callable[[Game], None]] = {"broker": on_broker, "namesrv": on_namesrv}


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
