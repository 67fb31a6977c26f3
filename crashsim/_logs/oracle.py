"""What a log promises about crashes. The fuzzer and the search both judge recoveries by this."""

from collections.abc import Iterable, Sequence
from typing import Any

Record = tuple[int, bytes]

#: One of these, in the order in which they happened:
#:   ("appending", records)   from before the call: they may survive, all of them or none
#:   ("racing", payload)      the same for a thread, which learns its LSN only from the call
#:   ("placed", record)       from after that call
#:   ("committed", lsn)       from after the call: every record before `lsn` must survive
#:   ("truncating", lsn)      from before the call: the records before `lsn` may be gone
#:   ("truncated", lsn)       from after the call: they are gone
#:   ("recovered", records)   from after a create or an open: they are committed, all others gone
Event = tuple[str, Any]


def check_promise(events: Iterable[Event], found: Sequence[Record]) -> None:
    """Raise unless `found` is every committed record that was not truncated, and then perhaps some
    later whole batches, in order and with no hole."""
    batches: list[Sequence[Record]] = []
    racing: list[bytes] = []
    committed_lsn, start_lsns = 0, [0]
    for kind, value in events:
        match kind:
            case "appending":
                batches.append(value)
            case "racing":
                racing.append(value)
            case "placed":
                racing.remove(value[1])
                batches.append([value])
            case "committed":
                committed_lsn = max(committed_lsn, value)
            case "truncating":
                start_lsns.append(value)
            case "truncated":
                start_lsns = [lsn for lsn in start_lsns if lsn >= value]
            case "recovered":
                batches, racing, start_lsns = [value], [], [0]
                committed_lsn = value[-1][0] + 1 if value else 0
            case _:
                raise ValueError(f"unknown event {kind!r}")
    for lsn, payload in found:
        if payload in racing and all(lsn != known for batch in batches for known, _ in batch):
            racing.remove(payload)
            batches.append([(lsn, payload)])
    batches = sorted(filter(None, batches), key=lambda batch: batch[0])
    faults = [_fault(batches, start_lsn, committed_lsn, found) for start_lsn in start_lsns]
    if all(faults):
        raise AssertionError(faults[0])


def _fault(
    batches: list[Sequence[Record]], start_lsn: int, committed_lsn: int, found: Sequence[Record]
) -> str | None:
    live = [
        (record, batch[0][0]) for batch in batches for record in batch if record[0] >= start_lsn
    ]
    for index, record in enumerate(found):
        if index < len(live) and record == live[index][0]:
            continue
        if any(record == later for later, _ in live[index:]):
            return f"recovery left a hole: it skipped {_show(live[index][0])}"
        return f"recovery returned {_show(record)}, which is torn, truncated or was dropped before"
    if len(found) < len(live):
        lost, batch_lsn = live[len(found)]
        if batch_lsn < committed_lsn:
            return f"recovery lost {_show(lost)}, which was committed"
        if batch_lsn != lost[0]:
            return f"recovery split a batch before {_show(lost)}"
    return None


def _show(record: Record) -> str:
    lsn, payload = record
    return f"the record of {len(payload)} bytes at LSN {lsn}"
