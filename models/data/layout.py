"""Which pages a workload uses, and where that leaves the caches in the long run.

A run lasts a second and a cache takes minutes to settle, so the run starts from that state.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from models.data.files import FILE_SHIFT
from models.settings.config import PAGE_BYTES, Workload
from models.trace import COMMIT, WILL_INIT, Trace

# pgbench's tables in PostgreSQL 15: rows for each branch, and rows or index entries in a page.
ACCOUNTS_PER_BRANCH, ACCOUNTS_PER_PAGE, KEYS_PER_LEAF, HISTORY_PER_PAGE = 100_000, 61, 366, 157
#: Of a listing's files, the busiest are told apart, and the rest count as one.
_MAX_TABLES = 8


class Table(NamedTuple):
    """A table or an index, all of whose pages are equally likely to be used."""

    blocks: int
    uses_per_txn: float
    #: Whether a writing transaction changes the pages that it uses.
    changed: bool = True


class Layout(NamedTuple):
    tables: tuple[Table, ...]
    #: Pages that a writing transaction adds at the ends of tables.
    new_per_txn: float


class Share(NamedTuple):
    """A table's part of the buffer pool."""

    blocks: float
    #: The share of its evicted pages that are dirty.
    dirty_victims: float
    #: Its pages that a checkpoint finds dirty.
    checkpointed: float


def layout_of(workload: Workload) -> Layout:
    if workload.trace is not None:
        return _listed(workload.trace)
    if workload.script == "tpcb":
        # Tellers, branches and the index's upper levels never leave the pool.
        accounts = workload.scale * ACCOUNTS_PER_BRANCH
        index = Table(accounts // KEYS_PER_LEAF, 1, changed=False)
        return Layout((index, Table(accounts // ACCOUNTS_PER_PAGE, 1)), 1 / HISTORY_PER_PAGE)
    if workload.table_size_bytes and workload.records:
        blocks = math.ceil(workload.table_size_bytes / PAGE_BYTES)
        return Layout((Table(blocks, workload.records),), 0)
    return Layout((), workload.records / max(1, PAGE_BYTES // workload.record_size_bytes))


def _listed(trace: Trace) -> Layout:
    """A file ends at the last block that the listing names. Pages that are only read leave no
    mark in a log, so they are missed.
    """
    blocks, flags = np.asarray(trace.reference_blocks), np.asarray(trace.reference_flags)
    commits = max(1, int(np.count_nonzero(np.asarray(trace.record_flags) == COMMIT)))
    lengths = _lengths(trace.transaction_ends)
    owners = np.zeros(len(trace.record_bytes), dtype=np.int64)
    owners[np.asarray(trace.transaction_records)] = np.repeat(np.arange(len(lengths)), lengths)
    owners = np.repeat(owners, _lengths(trace.reference_ends))
    new = np.unique(blocks[flags & WILL_INIT != 0])
    old = ~np.isin(blocks, new)
    # A transaction uses a page once, however many of its records change it.
    named, numbers = np.unique(blocks[old], return_inverse=True)
    used = named[np.unique(owners[old] * len(named) + numbers) % max(1, len(named))]
    files, uses = np.unique(used >> FILE_SHIFT, return_counts=True)
    last = named[np.searchsorted(named >> FILE_SHIFT, files, side="right") - 1]
    sizes = (last - (files << FILE_SHIFT) + 1).tolist()
    found = sorted(zip(uses.tolist(), sizes, strict=True), reverse=True)
    if rest := found[_MAX_TABLES:]:
        found[_MAX_TABLES:] = [(sum(n for n, _ in rest), sum(size for _, size in rest))]
    return Layout(tuple(Table(size, n / commits) for n, size in found), len(new) / commits)


def _lengths(ends: Sequence[int]) -> NDArray[np.int64]:
    return np.diff(np.asarray(ends), prepend=0).astype(np.int64)


def residency(tables: Sequence[Table], new_per_txn: float, capacity: int) -> float:
    """For how many transactions an unused page stays in a cache of so many blocks.

    That is nearly the same for every page (Che, Tung and Wang, 2002): the time in which as many
    distinct pages are used as the cache holds.
    """
    low, high = 1e-6, 1e18
    for _ in range(64):
        middle = math.sqrt(low * high)
        held = new_per_txn * middle + sum(distinct(table, middle) for table in tables)
        low, high = (middle, high) if held < capacity else (low, middle)
    return high


def distinct(table: Table, transactions: float) -> float:
    """How many of its pages so many transactions use."""
    return -table.blocks * math.expm1(-transactions * table.uses_per_txn / table.blocks)


def pool_share(table: Table, stay: float, write_share: float, cycle: float) -> Share:
    """`stay` is the pool's `residency`, and `cycle` the transactions between two checkpoints."""
    held = distinct(table, stay)
    if not (table.changed and write_share):
        return Share(held, 0, 0)
    # Going back through a page's uses since it was read: each was a change, or had one before it.
    changed = write_share / (1 - (1 - write_share) * held / table.blocks)
    checkpointed = min(held * changed, distinct(table, cycle * write_share))
    return Share(held, changed * max(0.0, 1 - stay / cycle), checkpointed)
