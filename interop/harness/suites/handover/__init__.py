"""Stores that change hands between Apache and Sprocket."""

from ...session import Job, Session
from . import mishaps, round_trip


def prepare(session: Session) -> list[Job]:
    return [*round_trip.prepare(session), *mishaps.prepare(session)]
