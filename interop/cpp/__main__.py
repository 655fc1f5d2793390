"""`python -m cpp MODULE FUNCTION` plays one scenario. The harness puts addresses and topic in the environment."""

import importlib
import os
import sys
import traceback

from .fixture import Fixture

# Held until the exit: dropping it would shut its clients down.
fixture = Fixture()
status = 0
try:
    getattr(importlib.import_module(f"{__package__}.{sys.argv[1]}"), sys.argv[2])(fixture)
except Exception:
    traceback.print_exc(file=sys.stdout)
    status = 1
sys.stdout.flush()
# The client's threads would call into an interpreter that is shutting down.
os._exit(status)
