"""Exit codes, and the errors that both commands turn into one message."""

from collections.abc import Iterable
from difflib import get_close_matches

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class InputError(ValueError):
    """A user's argument, setting or file is wrong. The message names the cause."""


class InstallError(ImportError):
    """pmwal, or an optional part of it, cannot be imported. The message names the cure."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> InputError:
    """The error for a name that is not among `choices`, with the nearest one if any is near."""
    known = list(choices)
    nearest = get_close_matches(name.lower(), known, n=1)
    guess = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return InputError(f"unknown {kind} {name!r}. {guess}Choose from: {', '.join(known)}")
