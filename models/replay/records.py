"""What redo reads: records in log order, each with the blocks that it changes.

A block is one number, as in a `Trace`: its file above bit 32, and its place in the file below.
"""

import math
from collections.abc import Iterator
from itertools import count, cycle, islice
from random import Random

from models.data.files import FILE_SHIFT
from models.data.layout import (
    ACCOUNTS_PER_BRANCH,
    ACCOUNTS_PER_PAGE,
    HISTORY_PER_PAGE,
    KEYS_PER_LEAF,
)
from models.server.transactions import COMMIT_BYTES
from models.settings.config import PAGE_BYTES, Config, Workload
from models.trace import COMMIT, FORK_MASK, HAS_IMAGE, WILL_INIT, Trace

#: A block, and the flags of `models.trace`.
Reference = tuple[int, int]
#: Total length, references, and whether it is a commit.
Record = tuple[int, tuple[Reference, ...], bool]

_TABLE, _INDEX, _TELLERS, _BRANCHES, _HISTORY = (file << FILE_SHIFT for file in range(5))
_COMMIT: Record = (COMMIT_BYTES, (), True)

# pgbench's small tables in PostgreSQL 15.
_TELLERS_PER_BRANCH, _TELLERS_PER_PAGE, _BRANCHES_PER_PAGE = 10, 185, 226
#: Far more records than prefetch looks ahead by default, and far fewer than a run has.
_STRETCH_RECORDS = 256


def records_after_checkpoint(config: Config, seed: int) -> Iterator[Record]:
    """A listing once, or a built-in workload for ever: the log that crash recovery reads."""
    if (trace := config.workload.trace) is not None:
        return _listed(trace, range(len(trace.record_bytes)))
    records = _generated(config, seed)
    if not config.wal.full_page_writes:
        return records
    return _images_at_first_change(records, config.wal.checkpoint_size_bytes)


def endless_records(config: Config, seed: int, images_per_txn: float) -> Iterator[Record]:
    """Records with the mix of sizes and page images that a sweep's clients log."""
    if (trace := config.workload.trace) is not None:
        return _shuffled(trace, Random(f"stretches {seed}"))
    if config.run.from_checkpoint:
        return records_after_checkpoint(config, seed)
    return _images_at_rate(_generated(config, seed), images_per_txn)


def starts_between_checkpoints(trace: Trace) -> bool:
    """Whether it has page images, and yet changes many blocks for the first time without one."""
    first: dict[int, int] = {}
    references = zip(trace.reference_blocks, trace.reference_flags, strict=True)
    for block, flags in islice(references, 20_000):
        if not flags & FORK_MASK:
            first.setdefault(block, flags)
    imaged = sum(bool(flags & HAS_IMAGE) for flags in first.values())
    plain = sum(not flags for flags in first.values())
    return imaged > 0 and plain > len(first) / 10


def data_blocks(config: Config) -> int:
    """The size of the tables. A listing's files end at the last block that it names."""
    workload = config.workload
    if workload.trace is not None:
        last = {block >> FILE_SHIFT: block for block in sorted(workload.trace.reference_blocks)}
        return sum(block - (file << FILE_SHIFT) + 1 for file, block in last.items())
    if workload.script == "tpcb":
        accounts = workload.scale * ACCOUNTS_PER_BRANCH
        index = accounts // KEYS_PER_LEAF if config.replay.fresh_tables else 0
        return accounts // ACCOUNTS_PER_PAGE + index
    return math.ceil(workload.table_size_bytes / PAGE_BYTES)


def _listed(trace: Trace, indexes: range) -> Iterator[Record]:
    sizes, flags = trace.record_bytes, trace.record_flags
    for index in indexes:
        yield sizes[index], tuple(trace.references(index)), flags[index] == COMMIT


def _shuffled(trace: Trace, random: Random) -> Iterator[Record]:
    """A listing for ever, in stretches, so that a short run samples all of it as the primary does.

    Its start is no fair sample: page images and cold blocks come in a wave after a checkpoint.
    """
    indexes = range(len(trace.record_bytes))
    starts = list(indexes[::_STRETCH_RECORDS])
    random.shuffle(starts)
    for start in cycle(starts):
        yield from _listed(trace, indexes[start : start + _STRETCH_RECORDS])


def _generated(config: Config, seed: int) -> Iterator[Record]:
    random = Random(f"blocks {seed}")
    if config.workload.script == "tpcb":
        return _tpcb(config.workload.scale, config.replay.fresh_tables, random)
    return _uniform(config.workload, random)


def _appended(first: int, rows_per_page: int) -> Iterator[Reference]:
    """The page of each new row at a table's end."""
    for row in count():
        yield first + row // rows_per_page, 0 if row % rows_per_page else WILL_INIT


def _tpcb(scale: int, fresh: bool, random: Random) -> Iterator[Record]:
    """Record lengths are those of PostgreSQL 15."""
    accounts, draw = scale * ACCOUNTS_PER_BRANCH, random.random
    history = _appended(_HISTORY, HISTORY_PER_PAGE)
    moved = _appended(_TABLE + accounts // ACCOUNTS_PER_PAGE + 1, ACCOUNTS_PER_PAGE)
    has_room: set[int] = set()
    while True:
        account = int(draw() * accounts)
        page = (_TABLE + account // ACCOUNTS_PER_PAGE, 0)
        if fresh and page[0] not in has_room:
            # Lock the row, move it, and index it. The gap lets later updates stay on the page.
            has_room.add(page[0])
            yield 54, (page,), False
            yield 171, (next(moved), page), False
            yield 64, ((_INDEX + account // KEYS_PER_LEAF, 0),), False
        else:
            # Prune, and update in place.
            yield 58, (page,), False
            yield 74, (page,), False
        teller, branch = int(draw() * scale * _TELLERS_PER_BRANCH), int(draw() * scale)
        yield 72, ((_TELLERS + teller // _TELLERS_PER_PAGE, 0),), False
        yield 72, ((_BRANCHES + branch // _BRANCHES_PER_PAGE, 0),), False
        yield 79, (next(history),), False
        yield _COMMIT


def _uniform(workload: Workload, random: Random) -> Iterator[Record]:
    """Records change random pages of the table, or without one are rows appended to a new one."""
    size_bytes, pages = (
        workload.record_size_bytes,
        math.ceil(workload.table_size_bytes / PAGE_BYTES),
    )
    appended = _appended(_TABLE, max(1, PAGE_BYTES // size_bytes))
    while True:
        for _ in range(workload.records):
            page = (_TABLE + int(random.random() * pages), 0) if pages else next(appended)
            yield size_bytes, (page,), False
        yield _COMMIT


def _images_at_first_change(records: Iterator[Record], checkpoint_bytes: int) -> Iterator[Record]:
    changed: set[int] = set()
    logged_bytes = 0
    for size_bytes, references, commit in records:
        marked = []
        for block, flags in references:
            if block not in changed:
                changed.add(block)
                if not flags & WILL_INIT:
                    flags |= HAS_IMAGE
                    size_bytes += PAGE_BYTES
            marked.append((block, flags))
        yield size_bytes, tuple(marked), commit
        logged_bytes += size_bytes
        if logged_bytes >= checkpoint_bytes:
            changed.clear()
            logged_bytes = 0


def _images_at_rate(records: Iterator[Record], images_per_txn: float) -> Iterator[Record]:
    """As the primary deals them out: to the first records of a transaction, by a running sum."""
    owed = 0.5 + images_per_txn
    for size_bytes, references, commit in records:
        if commit:
            owed += images_per_txn
        elif owed >= 1:
            owed -= 1
            size_bytes += PAGE_BYTES
            references = tuple((block, flags | HAS_IMAGE) for block, flags in references)
        yield size_bytes, references, commit
