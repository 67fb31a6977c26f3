"""Keeps a bounded, evenly spread sample of a listing's records, and groups them by transaction.

A listing's start is no fair sample of it: page images come in a wave after each checkpoint. So the
log is cut into windows, and whenever too many are held, every second one is dropped.
"""

import hashlib
from array import array
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from models.trace import ABORT, COMMIT, Totals, Trace
from sim.common.errors import InputError

WINDOW_RECORDS = 2048
#: A transaction id of ten digits and a record's index fit in one signed 64-bit key.
_INDEX_BITS = 29


class Window:
    """Consecutive records, in the columns of a `Trace`."""

    def __init__(self) -> None:
        self.record_bytes = array("I")
        self.image_bytes = array("I")
        self.record_flags = array("B")
        self.xids = array("q")
        self.reference_counts = array("I")
        self.reference_blocks = array("Q")
        self.reference_flags = array("B")
        #: Each is an id that a commit or abort ends besides its own, above that record's position.
        self.also_ended = array("q")

    def add(self, size_bytes: int, image_bytes: int, flags: int, xid: int) -> None:
        self.record_bytes.append(size_bytes)
        self.image_bytes.append(image_bytes)
        self.record_flags.append(flags)
        self.xids.append(xid)
        self.reference_counts.append(0)

    def add_ended(self, xids: Iterable[int]) -> None:
        """Say that the latest record also ends these transactions."""
        position = len(self.xids) - 1
        self.also_ended.extend(xid << _INDEX_BITS | position for xid in xids)

    def add_reference(self, block: int, flags: int) -> None:
        """Give the latest record a block reference."""
        self.reference_blocks.append(block)
        self.reference_flags.append(flags)
        self.reference_counts[-1] += 1


class Sample:
    """Every `stride`-th window of a log."""

    def __init__(self, max_records: int) -> None:
        self._max_windows = max(2, max_records // WINDOW_RECORDS)
        self._windows: list[Window] = []
        self._seen = 0
        self._stride = 1

    def next_window(self) -> Window | None:
        """Where the next `WINDOW_RECORDS` records go, or `None` if they are not kept."""
        index = self._seen
        self._seen += 1
        if index % self._stride == 0 and len(self._windows) == self._max_windows:
            del self._windows[1::2]
            self._stride *= 2
        if index % self._stride:
            return None
        self._windows.append(Window())
        return self._windows[-1]

    def to_trace(self, path: Path, totals: Totals) -> tuple[Trace, int]:
        """The trace, and how many of its bytes belong to no transaction that ends in it."""
        names = ("record_bytes", "image_bytes", "record_flags", "reference_blocks")
        columns = {name: self._column(name) for name in (*names, "reference_flags")}
        flags = np.asarray(columns["record_flags"])
        commits = np.flatnonzero(flags == COMMIT)
        if not len(commits):
            raise InputError(
                f"{path} has only {totals.commits:,} commits in {totals.records:,} records, too "
                "few to sample; list a shorter stretch with pg_waldump's --start and --end"
            )
        is_end = (flags == COMMIT) | (flags == ABORT)
        owners = self._ending_records(is_end)
        unowned = np.flatnonzero(owners < 0)
        owners[unowned] = commits[np.searchsorted(commits, unowned).clip(max=len(commits) - 1)]
        order = np.lexsort((is_end, owners))
        derived = {
            "reference_ends": np.cumsum(np.asarray(self._column("reference_counts"))),
            "transaction_records": order,
            "transaction_ends": np.flatnonzero(is_end[order]) + 1,
        }
        for name, values in derived.items():
            columns[name] = array("I", values.astype(np.uintc).tobytes())
        digest = hashlib.sha256(repr(totals).encode())
        for column in columns.values():
            digest.update(column)
        unowned_bytes = int(np.asarray(columns["record_bytes"])[unowned].sum())
        return Trace(path.name, totals, digest.hexdigest(), **columns), unowned_bytes

    def _column(self, name: str) -> "array[int]":
        parts = [getattr(window, name) for window in self._windows]
        return array(parts[0].typecode, b"".join(parts))

    def _ending_records(self, is_end: NDArray[np.bool_]) -> NDArray[np.int64]:
        """For each record, the index of the record that ends its transaction, or -1.

        Ends are sorted by id and then index, so that an id that is used again finds its next end.
        """
        xids = np.asarray(self._column("xids"))
        indexes = np.arange(len(xids))
        keys = xids << _INDEX_BITS | indexes
        others = [
            np.asarray(window.also_ended) + number * WINDOW_RECORDS
            for number, window in enumerate(self._windows)
        ]
        ends = np.sort(np.concatenate([keys[is_end], *others]))
        nearest = ends[np.searchsorted(ends, keys).clip(max=len(ends) - 1)]
        found = (nearest >> _INDEX_BITS == xids) & (nearest >= keys) & ((xids != 0) | is_end)
        return np.where(found, nearest & ((1 << _INDEX_BITS) - 1), -1)
