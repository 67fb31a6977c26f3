"""The promise: recovery reaches every acknowledged position, and all before its end is intact."""

from collections.abc import Callable, Iterable
from numbers import Integral

from models.designs.interface import DesignImage
from models.machine.engine import DesignError
from models.machine.ledger import log_number
from models.recording.events import Event
from sim.studies.design_check.image import Image
from sim.studies.design_check.replay import Replay


class Broken(AssertionError):
    """A state in which the promise does not hold.

    `ack` is the commit that was lost, with the `position` that it promised; without one, recovery
    accepted lost bytes. `cell` is the first that is not intact, if any is to blame.
    """

    def __init__(
        self, text: str, image: Image, cell: int | None, ack: Event | None = None, position: int = 0
    ) -> None:
        super().__init__(text)
        self.seen, self.cell, self.ack, self.position = image.seen, cell, ack, position


class Promise:
    """`recover` is the design's. Without one, a log ends at its first record that is not intact."""

    def __init__(self, replay: Replay, recover: Callable[[DesignImage], object] | None) -> None:
        self._replay, self._recover = replay, recover
        self._starts = [start for start, _ in replay.recording.logs]
        #: How far recovery must reach in each log, after each number of acknowledgements.
        self._owed = [self._starts]
        for ack in replay.acks:
            self._owed.append(self._furthest(self._owed[-1], ack.own + ack.dependencies))

    def hold(self, image: Image, acks: int) -> None:
        """Raises `Broken`, or the design's own error."""
        owed = self._owed[acks]
        ends = self._ends(self._recover(image)) if self._recover else owed
        for number, start in enumerate(self._starts):
            end = ends[number]
            cell = image.broken(start, max(end, owed[number]))
            lost = None if cell is None else self._replay.cells[cell]
            if end < owed[number] or (lost and lost.start < owed[number]):
                blamed = lost is not None and lost.start < owed[number]
                reached = lost.start if lost and blamed else end
                raise self._lost_commit(image, number, reached, cell if blamed else None)
            if lost:
                text = f"recovery returns {self._name(end)} as the end of the log, but the bytes "
                raise Broken(f"{text}from {self._name(lost.start)} are not intact", image, cell)

    def _lost_commit(self, image: Image, number: int, reached: int, cell: int | None) -> Broken:
        index = next(n for n, owed in enumerate(self._owed) if owed[number] > reached)
        ack, position = self._replay.acks[index - 1], self._owed[index][number]
        whose = "a commit" if position in ack.own else "a commit that depends on the log"
        how = "the log is intact only up to" if cell is not None else "recovery returns"
        text = f"{whose} up to {self._name(position)} was acknowledged, but after a crash {how} "
        return Broken(text + self._name(reached), image, cell, ack, position)

    def _ends(self, returned: object) -> list[int]:
        ends = list(returned) if isinstance(returned, Iterable) else [returned]
        lacks_logs = len(self._starts) > 1 and not isinstance(returned, Iterable)
        positions = [int(e) for e in ends if isinstance(e, Integral) and not isinstance(e, bool)]
        if len(positions) < len(ends) or not 0 < len(ends) <= len(self._starts) or lacks_logs:
            raise DesignError(
                f"recover returned {returned!r}, expected the position at which the log ends, or "
                "a list with one for each log"
            )
        if log_number(max(positions)) >= len(self._starts):
            raise AssertionError(f"it returned {max(positions)}, which lies in no log")
        return self._furthest(self._starts, positions)

    @staticmethod
    def _furthest(known: list[int], positions: Iterable[int]) -> list[int]:
        known = list(known)
        for position in positions:
            known[log_number(position)] = max(known[log_number(position)], position)
        return known

    def _name(self, position: int) -> str:
        if len(self._starts) == 1:
            return f"position {position}"
        number = log_number(position)
        return f"byte {position - self._starts[number]} of log {number}"
