"""The two ways in which a failing crash is made smaller. What they return was seen to fail."""

from collections.abc import Callable
from typing import TypeVar

Item = TypeVar("Item")

#: This many of the latest survivors are each taken away, to see if the failure needs them.
TRIED_SURVIVORS = 50


def first_failing(moment: int, fails: Callable[[int], bool]) -> int:
    """Bisects for a moment that fails, just after one that does not. The step between the two is
    the one that relies on what was lost."""
    passes = -1
    while moment - passes > 1:
        middle = (passes + moment) // 2
        if fails(middle):
            moment = middle
        else:
            passes = middle
    return moment


def least_failing(lost: list[Item], fails: Callable[[list[Item]], bool]) -> list[Item]:
    """Gives back all of a loss, then halves, then quarters, and so on down to single items."""
    size = len(lost)
    while size:
        start = 0
        while start < len(lost):
            if fails(rest := lost[:start] + lost[start + size :]):
                lost = rest
            else:
                start += size
        size //= 2
    return lost
