"""Every module here is a suite, with one function: `prepare(session: Session) -> list[Job]`.

`prepare` downloads and builds what the suite needs, and returns jobs for the scenarios that the session wants.
The jobs run later, several at a time, with no network but loopback.
"""

import importlib
import pkgutil

from ..session import Job, Session


def prepare_all(session: Session) -> list[Job]:
    suites = [importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)]
    return [job for suite in suites for job in suite.prepare(session)]
