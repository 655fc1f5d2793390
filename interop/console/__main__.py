"""`python -m console MODULE FUNCTION` plays one scenario, on the binary that SPROCKET names."""

import importlib
import sys
import traceback
from contextlib import ExitStack

from .fixture import Fixture

try:
    with ExitStack() as cleanup:
        getattr(importlib.import_module(f"{__package__}.{sys.argv[1]}"), sys.argv[2])(Fixture(cleanup))
except Exception:
    traceback.print_exc(file=sys.stdout)
    sys.exit(1)
