"""An assertion about calls that must fail."""

import re
from collections.abc import Callable

BAD_FILTER, BAD_INVISIBILITY, BAD_RECEIPT, UNAUTHORIZED = "^40010,", "^40011,", "^40013,", "^40100,"
# The client logs why it got no route, and raises only this.
NO_ROUTE = "^failed to fetch topic"


def refused(pattern: str, call: Callable[[], object]) -> None:
    """The text of an error from the server starts with its status code."""
    try:
        result = call()
    except Exception as error:
        if not re.search(pattern, str(error)):
            raise AssertionError(f"expected an error like {pattern!r}") from error
    else:
        raise AssertionError(f"expected an error like {pattern!r}, got {result}")
