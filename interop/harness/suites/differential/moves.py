"""What the random sequences have in common: weighted moves, and the draws that they are made of."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from .game import Game, HeldBack

T = TypeVar("T")
Weights = dict[Callable[[], None], int]


class Moves:
    def __init__(self, game: Game) -> None:
        self.game = game
        self.random = game.random
        self.play = game.play

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def any_of(self, *choices: T) -> T:
        return self.random.choice(choices)

    def mostly(self, usual: T, *odd: T, odds: float = 0.06) -> T:
        return self.random.choice(odd) if self.chance(odds) else usual

    def some_of(self, choices: Sequence[T], least: int = 0) -> list[T]:
        return self.random.sample(choices, self.random.randint(least, len(choices)))


def play_moves(game: Game, weights: Weights, steps: int) -> None:
    while game.step < steps:
        (move,) = game.random.choices(list(weights), list(weights.values()))
        with suppress(HeldBack):
            move()
