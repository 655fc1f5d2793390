"""Stores that change hands between Apache and Sprocket."""

from ...session import Job, Session
from . import mishaps, popping, round_trip, stage


def prepare(session: Session) -> list[Job]:
    return [*round_trip.prepare(session), *stage.jobs(session, {**popping.SCENARIOS, **mishaps.SCENARIOS})]
