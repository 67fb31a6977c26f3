"""The CPU time of the server's processes, which shows only on its own machine."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from sim.studies.observe.views import Server

#: The two clocks that date a process agree to about a second.
_SAME_START_S = 5
_ROUNDS, _PINGS = 5, 30


class Machine:
    def __init__(self, own_backend: psutil.Process, postmaster: psutil.Process) -> None:
        self._own_backend, self._postmaster = own_backend, postmaster
        # Only some systems can tie a process to cores.
        every = range(os.cpu_count() or 1)
        self._cores: list[int] = list(getattr(postmaster, "cpu_affinity", lambda: every)())

    @property
    def cores(self) -> int:
        return len(self._cores)

    def cpu_seconds(self) -> dict[str, float]:
        """Running totals: of the server, of the watching, and of everything on its cores.

        "queued" is the time that the server's processes waited for a core.
        """
        total_s = queued_s = 0.0
        # The postmaster's figure includes the processes that have ended.
        for process in (self._postmaster, *self._postmaster.children()):
            with suppress(psutil.NoSuchProcess):
                total_s += sum(process.cpu_times()[:4])
                if process != self._own_backend:
                    queued_s += _ran_and_queued_ns(process)[1] / 1e9
        own_s = sum(self._own_backend.cpu_times()[:2])
        cores = [times for n, times in enumerate(psutil.cpu_times(True)) if n in self._cores]
        idle_s = sum(times.idle + getattr(times, "iowait", 0) for times in cores)
        return {
            "server": total_s - own_s,
            "queued": queued_s,
            "watching": own_s + time.process_time(),
            "all": self.cores * time.monotonic() - idle_s,
        }

    def cold_ns(self, statement: Callable[[], object]) -> float:
        """How much more CPU time our own backend needs for a statement after a sleep of 1 ms."""

        def cpu_ns(sleep_s: float) -> float:
            totals_ns = []
            for _ in range(_PINGS):
                if sleep_s:
                    time.sleep(sleep_s)
                statement()
                totals_ns.append(_ran_and_queued_ns(self._own_backend)[0])
            return median(after - before for before, after in pairwise(totals_ns))

        return max(0, median(cpu_ns(0.001) - cpu_ns(0) for _ in range(_ROUNDS)))


def _ran_and_queued_ns(process: psutil.Process) -> tuple[int, int]:
    """Zeroes, except on Linux."""
    with suppress(OSError):
        ran_ns, queued_ns, _ = Path(f"/proc/{process.pid}/schedstat").read_text().split()
        return int(ran_ns), int(queued_ns)
    return 0, 0


def find_machine(server: Server) -> Machine | None:
    """`None` unless the process that serves our session is here: a PID alone may be another's."""
    with suppress(psutil.Error):
        backend = psutil.Process(server.pid)
        is_ours = abs(backend.create_time() - server.started_s) < _SAME_START_S
        if is_ours and backend.name().startswith("post") and (postmaster := backend.parent()):
            machine = Machine(backend, postmaster)
            machine.cpu_seconds()
            return machine
    return None
