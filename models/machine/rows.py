"""Row locks, and what a transaction inherits with a row that was freed before it was durable."""

from collections.abc import Iterable

from models.machine.engine import Lock
from models.machine.ledger import log_number


class Row(Lock):
    """The lock of a row. Only its holder writes these fields."""

    __slots__ = ("inherited",)

    def __init__(self) -> None:
        super().__init__("row", "row_lock")
        #: From the last holder that freed it early: its commit position, then what it depended on.
        self.inherited: tuple[int, ...] = ()


def furthest(positions: Iterable[int]) -> list[int]:
    """The furthest of the positions in each log, in the order of the logs."""
    return list({log_number(position): position for position in sorted(positions)}.values())
