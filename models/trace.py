"""A recorded WAL as plain data. Sizes are total record lengths, before alignment.

The columns are flat arrays, since a listing may hold millions of records.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

#: In `Trace.record_flags`: the record ends its transaction, or belongs to none.
COMMIT, ABORT, NO_TRANSACTION = 1, 2, 4

#: In `Trace.reference_flags`. The fork is in the two lowest bits, and 0 is the main one.
FORK_MASK, HAS_IMAGE, WILL_INIT = 3, 4, 8


class Transaction(NamedTuple):
    """One transaction, with its subtransactions."""

    #: Each record's size in order, page images included. The last is the commit or abort record.
    record_bytes: tuple[int, ...]
    #: The part of each record that is page images.
    image_bytes: tuple[int, ...]
    #: False for an abort, which waits for no flush.
    committed: bool


@dataclass(frozen=True)
class Totals:
    """Counts over a whole listing."""

    commits: int = 0
    aborts: int = 0
    records: int = 0
    wal_bytes: int = 0
    image_bytes: int = 0
    #: Of `commits`, those that logged nothing else. PostgreSQL does not wait for their flush.
    unflushed_commits: int = field(default=0, compare=False)
    #: By the times of the first and the last commit; 0 if they do not tell.
    commits_per_s: float = field(default=0.0, compare=False)


@dataclass(frozen=True)
class Trace:
    """The records of a listing in log order, and the same records grouped into transactions.

    Every record is in exactly one transaction, so replaying the transactions gives the listing's
    whole load. A record that has no transaction of its own (pruning, a checkpoint, work that never
    finished) goes with a transaction that ends near it.
    """

    name: str
    #: Of the whole listing. The columns hold less if it was very long.
    totals: Totals
    #: Changes whenever the columns do; results are cached under it.
    digest: str

    # One entry for each record, in log order.
    record_bytes: "array[int]" = field(repr=False)
    image_bytes: "array[int]" = field(repr=False)
    record_flags: "array[int]" = field(repr=False)
    #: Record i refers to the blocks from `reference_ends[i - 1]` up to `reference_ends[i]`.
    reference_ends: "array[int]" = field(repr=False)

    # One entry for each block reference, in log order.
    #: Identifies the block: a number for its relation and fork above bit 32, its own below.
    reference_blocks: "array[int]" = field(repr=False)
    reference_flags: "array[int]" = field(repr=False)

    #: Indexes of records, transaction after transaction in the order in which they ended.
    transaction_records: "array[int]" = field(repr=False)
    #: Transaction i has the entries from `transaction_ends[i - 1]` up to `transaction_ends[i]`.
    transaction_ends: "array[int]" = field(repr=False)

    @property
    def transaction_count(self) -> int:
        """Commits and aborts in the columns."""
        return len(self.transaction_ends)

    def transaction(self, index: int) -> Transaction:
        start = self.transaction_ends[index - 1] if index else 0
        records = self.transaction_records[start : self.transaction_ends[index]]
        return Transaction(
            tuple([self.record_bytes[record] for record in records]),
            tuple([self.image_bytes[record] for record in records]),
            self.record_flags[records[-1]] == COMMIT,
        )

    def references(self, record: int) -> Iterator[tuple[int, int]]:
        """The block and the flags of each block reference of a record."""
        span = slice(self.reference_ends[record - 1] if record else 0, self.reference_ends[record])
        return zip(self.reference_blocks[span], self.reference_flags[span], strict=True)
