"""Names the mistakes that are easy to make in a design of one's own."""

from collections.abc import Generator
from typing import TypeVar

from models.machine.context import Context
from models.designs.base import Design
from models.machine.engine import DesignError, Steps

T = TypeVar("T")


class Checked(Design):
    """A user's design, with its answers checked."""

    def __init__(self, design: Design) -> None:
        if not hasattr(design, "log"):
            raise DesignError("__init__ must call super().__init__(log)")
        super().__init__(design.log)
        self.durable, self.logs_changes = design.durable, design.logs_changes
        self._design = design

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        before = self.log.end
        end = yield from _generator("insert", self._design.insert(ctx, size_bytes))
        # A design may compress a record, but its end must be one that has been reserved since.
        if not isinstance(end, int) or not before < end <= self.log.end:
            raise DesignError(
                f"insert must return the end of the range that it reserved, and returned {end!r}"
            )
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        return _generator("commit", self._design.commit(ctx, position))


def _generator(method: str, steps: Steps[T]) -> Steps[T]:
    if not isinstance(steps, Generator):
        raise DesignError(f"{method} must be a generator; if it never waits, add `yield from ()`")
    return steps
