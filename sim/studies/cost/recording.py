"""A recording of an outside program, as the operations that have a price."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import rust_core
from models.cost import Operation
from rust_core import _Recording
from sim.common.errors import InputError

#: The recorder's events that `models.cost` knows by other names. It ignores those it does not know.
_KINDS = {
    "clwb": "flush",
    "locked": "cas",
    "write_sync": "write",
    "fdatasync": "fsync",
    "msync": "fsync",
}


class Recorded(NamedTuple):
    operations: list[Operation]
    file_bytes: list[int]
    #: What the recorder could not see, and what has no price.
    notes: list[str]


def read_recording(path: Path, compute_per_ack_ns: int = 0) -> Recorded:
    """Each line of standard output is an acknowledgement, and that computing starts its work."""
    try:
        recording = _Recording.load(path)
    except rust_core.Error as error:
        raise InputError(str(error)) from None
    steps = list(_operations(recording))
    acks = sum(step.kind == "ack" for step in steps)
    if compute_per_ack_ns and not acks:
        raise InputError(f"--compute is for each acknowledgement, and {path} has none")
    operations, is_due = [], bool(compute_per_ack_ns)
    for step in steps:
        if is_due:
            operations.append(Operation("compute", 0, 0, compute_per_ack_ns, "--compute"))
        operations.append(step)
        acks -= step.kind == "ack"
        is_due = bool(compute_per_ack_ns and acks and step.kind == "ack")
    unpriced = (
        "a recording has no loads, so they are left out"
        if recording.kind == "pool"
        else "reads, and making, renaming and removing files, are left out"
    )
    sizes = [file.size_bytes for file in recording.files()]
    return Recorded(operations, sizes, [*recording.notes, unpriced])


def _operations(recording: _Recording) -> Iterator[Operation]:
    # By each file that was written, the ranges that a mapping changed. Their stores cost next to
    # nothing, and the next sync pays for writing them.
    unsynced: dict[int, dict[tuple[int, int], None]] = {}
    for event in recording.events():
        kind, size_bytes = _KINDS.get(event.kind, event.kind), event.size_bytes or len(event.data)
        source = event.where or f"{event.call}, at an unknown line"
        step = Operation(kind, event.thread, event.offset, size_bytes, source, event.file)
        if kind == "output":
            yield from [step._replace(kind="ack")] * event.data.count(b"\n")
        elif kind == "mapped_write":
            unsynced.setdefault(event.file, {})[event.offset, size_bytes] = None
        elif kind == "write":
            unsynced.setdefault(event.file, {})
            yield step
            if event.kind == "write_sync":
                yield step._replace(kind="fsync")
        elif kind in ("fsync", "sync"):
            for file in sorted(unsynced) if kind == "sync" else [event.file]:
                for offset, amount in sorted(unsynced.pop(file, ())):
                    yield step._replace(kind="write", offset=offset, amount=amount, file=file)
                yield step._replace(kind="fsync", file=file)
        else:
            yield step
