"""`python -m grpc_python PLAN` plays the plan's scenarios at once. The harness's grpc/_program.py is the other end."""

import asyncio
import importlib
import json
import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from . import harness
from .fixture import Fixture

plan = json.loads(sys.argv[1])


def play(scenario: dict[str, str]) -> None:
    # The client's asynchronous ack needs one, which only the main thread gets by itself.
    asyncio.set_event_loop(asyncio.new_event_loop())
    failure = None
    try:
        with ExitStack() as cleanup:
            fixture = Fixture(plan["endpoint"], plan["account"], plan["apache"], scenario["topic"], cleanup)
            getattr(importlib.import_module(f"{__package__}.{scenario['file']}"), scenario["function"])(fixture)
    except Exception:
        failure = traceback.format_exc()
    harness.report(scenario["name"], failure)


with ThreadPoolExecutor(len(plan["scenarios"])) as pool:
    list(pool.map(play, plan["scenarios"]))
# After a failure, the client's threads may be retrying for ever.
os._exit(0)
