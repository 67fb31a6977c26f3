"""Puts a log through the exhaustive search, with a workload written as a list of steps.

```text
append 40         append+commit 40        batch 8 40        writers 8 40 (a thread for each)
commit            truncate 2 (the oldest two records)       close (only as the last step)
```

Saved violations hold this module's name, and the names and arguments of `_program`, `_recover` and
`_play`. None of them may move or change.
"""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import Any

import crashsim
from crashsim._logs.catalog import log_named
from crashsim._logs.driver import Driver, reopen
from crashsim._logs.oracle import Event
from rust_core import Region


def search(
    log: str, policy: str, steps: Sequence[str], resumed: Sequence[str] = (), **options: Any
) -> "crashsim.Report":
    """`crashsim.check` of a log's creation and `steps`, with `resumed` after each recovery."""
    return crashsim.check(
        partial(_program, log, policy, list(steps)),
        partial(_recover, log, policy),
        resume=partial(_play, list(resumed)) if resumed else None,
        **options,
    )


def _program(log: str, policy: str, steps: list[str], mem: Region) -> None:
    driver = Driver(log_named(log).create(mem, policy=policy), mem.ack)
    mem.ack(("recovered", []))
    _play(steps, mem, driver)


def _recover(log: str, policy: str, mem: Region, acked: list[Event]) -> Driver:
    return reopen(log_named(log), mem, policy, acked, mem.ack)


def _play(steps: list[str], mem: Region, driver: Driver) -> None:
    for step in steps:
        verb, *words = step.split()
        log, numbers = driver.log, [int(word) for word in words]
        # A payload depends on its LSN, so laps differ, and a retry repeats what a crash dropped.
        payloads = [_payload(log.end_lsn + index, size) for index, size in enumerate(numbers)]
        match verb:
            case "append" | "batch" | "append+commit":
                driver.append(payloads, commit=verb == "append+commit")
            case "writers":
                driver.race(mem, payloads)
            case "commit":
                driver.commit(log.end_lsn)
            case "truncate":
                kept = next(islice(log.records(), numbers[0], None), (log.durable_lsn,))
                driver.truncate(kept[0])
            case "close":
                driver.close()
            case _:
                raise ValueError(f"unknown step {step!r}")


def _payload(first: int, size_bytes: int) -> bytes:
    return bytes((first + index) % 251 + 1 for index in range(size_bytes))
