"""Calls a log, and reports what each call promises, as the events of `check_promise`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import crashsim
from crashsim._logs.examples import footprint
from crashsim._logs.oracle import Event, Record, check_promise
from rust_core import NotALog, Region


class Driver:
    """An open log."""

    def __init__(self, log: Any, promise: Callable[[Event], None]) -> None:
        self.log = log
        self._promise = promise

    def append(self, payloads: Sequence[bytes], *, commit: bool = False) -> list[Record]:
        """Append one record or a batch, for which there must be room."""
        records, lsn = [], self.log.end_lsn
        # A crash inside the call may keep the records, so their LSNs are needed before it.
        for payload in payloads:
            records.append((lsn, payload))
            lsn += footprint(payload)
        self._promise(("appending", records))
        if len(payloads) > 1:
            lsns = self.log.append_batch(payloads)
            if commit:
                self.log.commit(lsns[0])
        else:
            lsns = [(self.log.append_and_commit if commit else self.log.append)(payloads[0])]
        if lsns != [lsn for lsn, _ in records]:
            raise AssertionError(f"the records got the LSNs {lsns}, not those at the log's end")
        self._committed(lsns[-1] + 1 if commit else 0)
        return records

    def race(self, mem: Region, payloads: Sequence[bytes], seed: int | None = None) -> None:
        """Append and commit each payload on a thread of its own, in two calls or in one."""

        def write(payload: bytes, at_once: bool) -> None:
            self._promise(("racing", payload))
            lsn = (self.log.append_and_commit if at_once else self.log.append)(payload)
            self._promise(("placed", (lsn, payload)))
            if not at_once:
                self.log.commit(lsn)
            self._committed(lsn + 1)

        writers = (partial(write, payload, i % 2 == 1) for i, payload in enumerate(payloads))
        crashsim.run_threads(mem, *writers, seed=seed)

    def commit(self, lsn: int) -> None:
        end_lsn = self.log.end_lsn
        self.log.commit(lsn)
        self._committed(min(lsn + 1, end_lsn))

    def truncate(self, lsn: int) -> None:
        self._promise(("truncating", lsn))
        self.log.truncate(lsn)
        self._promise(("truncated", lsn))
        self._committed(lsn)

    def close(self) -> None:
        end_lsn = self.log.end_lsn
        self.log.close()
        self._promise(("committed", end_lsn))

    def _committed(self, lsn: int) -> None:
        # What the log reports as durable is a promise too.
        self._promise(("committed", max(lsn, self.log.durable_lsn)))


def reopen(
    kind: Any, mem: Region, policy: str, events: Sequence[Event], promise: Callable[[Event], None]
) -> Driver:
    """Recover the log and hold it to `events`. If there are none, its creation may have been cut
    short, and is then repeated."""
    try:
        log = kind.open(mem, policy=policy)
    except NotALog:
        if events:
            raise
        log = kind.create(mem, policy=policy)
    found = list(log.records())
    check_promise(events, found)
    promise(("recovered", found))
    return Driver(log, promise)
