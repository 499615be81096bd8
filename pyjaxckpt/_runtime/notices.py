"""Messages for the user from places where nothing may be raised."""

import sys

from .._errors import warn
from .display import printable


def print_notice(text: str) -> None:
    print(printable(f"pyjaxckpt: {text}"), file=sys.stderr, flush=True)


def warn_without_failing(message: str) -> None:
    """Warn, even where warnings are errors, without making a good save look failed."""
    try:
        warn(message)
    except Warning:
        print_notice(message)
