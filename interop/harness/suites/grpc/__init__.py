"""Apache's gRPC clients. Each public module here plays some, and has the same `prepare` as a suite."""

import importlib
import pkgutil

from ... import grpc_endpoint
from ...session import Job, Session, not_applicable


def prepare(session: Session) -> list[Job]:
    names = [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]
    jobs: list[Job] = [job for name in names for job in importlib.import_module(f"{__name__}.{name}").prepare(session)]
    if session.server.name == "apache-4":
        return [not_applicable(scenario, "4.9 has no gRPC") for job in jobs for scenario in job.scenarios]
    if jobs:
        grpc_endpoint.fetch(session)
    return jobs
