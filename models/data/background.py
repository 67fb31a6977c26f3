"""The background writer and the checkpointer: processes that write pages for the backends.

Both really work in bursts, five or ten times a second. A run is shorter than that, so here they
work at their mean rate, a few pages at a time.
"""

from collections import deque

from models.data.aio import Aio, Writes, perform
from models.data.storage import Storage
from models.machine.context import Context, Machine
from models.machine.engine import PAUSE, Signal, Steps
from models.settings.data import Data

#: A writer wakes when it has this many pages to write, and takes no more than the second number.
_BATCH, _MAX_BACKLOG = 16, 256


class Writer:
    """A process that writes the pages that it is handed, in order."""

    def __init__(self, machine: Machine, name: str, aio: Aio, settings: Data) -> None:
        #: Pages that it was handed, and those that it was too far behind to take.
        self.taken = self.refused = 0
        #: A block of `None` stands for a sync.
        self._queue: deque[tuple[Storage, int | None]] = deque()
        self._work = Signal()
        ctx = Context(machine, name)
        ctx.start(self._write(ctx, Writes(ctx, aio, settings)))

    def take(self, now_ns: int, storage: Storage, block: int) -> bool:
        if len(self._queue) >= _MAX_BACKLOG:
            self.refused += 1
            return False
        self.taken += 1
        self._queue.append((storage, block))
        if len(self._queue) >= _BATCH:
            self._wake(now_ns)
        return True

    def sync(self, now_ns: int, storage: Storage) -> None:
        if len(self._queue) < _MAX_BACKLOG:
            self._queue.append((storage, None))
            self._wake(now_ns)

    def _wake(self, now_ns: int) -> None:
        """It wakes by its own timer, so no backend pays for that."""
        if self._work.waiters:
            self._work.waiters.pop().wake(now_ns)

    def _write(self, ctx: Context, writes: Writes) -> Steps[None]:
        while True:
            if ctx.defer():
                yield PAUSE
            if not self._queue:
                yield from ctx.wait(self._work)
                continue
            storage, block = self._queue.popleft()
            if block is None:
                yield from writes.drain()
                yield from perform(ctx, storage.sync)
            else:
                yield from writes.write(storage, block)


class BackgroundWriter(Writer):
    """It cleans dirty victims, up to its limit. Backends write the rest themselves."""

    def __init__(self, machine: Machine, aio: Aio, settings: Data) -> None:
        super().__init__(machine, "background writer", aio, settings)
        self._per_ns = settings.bgwriter_rate_per_s / 1e9

    def take(self, now_ns: int, storage: Storage, block: int) -> bool:
        return self.taken + 1 <= now_ns * self._per_ns and super().take(now_ns, storage, block)
