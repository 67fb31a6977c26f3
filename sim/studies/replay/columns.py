"""The columns of a replay's results, and the settings that they depend on."""

import pandas as pd

from models.replay.recovery import PARTS
from sim.common.errors import InputError
from sim.reporting.results import check_format, numbers_in, swept_keys

AXES = ("prefetch", "device", "workload")
#: What can become of a block reference. They add up to `references`.
OUTCOMES = ("buffer_hits", "unread_pages", "cache_hits", "stalls")
MEASURES = (
    *("replay_s", "replay_ci95_s", "transactions", "records", "wal_bytes", "references"),
    *OUTCOMES,
    *("prefetches", "device_reads", "device_read_bytes"),
    *(f"{part}_s" for part in PARTS),
    "helper_cpu_s",
)

_EFFECTIVE = (
    *("replay.", "run.transactions", "wal.full_page_writes", "wal.checkpoint_size"),
    *("host.cores", "host.wake", "host.switch", "host.cold", "host.copy", "host.checksum"),
    *("workload.script", "workload.record", "workload.table_size", "workload.scale"),
    *("device.read_", "device.p99"),
    # PMEM has no page cache, so its loads and its writes are on redo's path.
    *("device.load_random", "device.store_line", "device.ntstore", "device.write_call"),
    *("device.remote", "device.dimms", "device.interleave", "device.buffer"),
)


def affects_replay(key: str) -> bool:
    return key.startswith(_EFFECTIVE)


def checked(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame`, if it has a replay's columns with numbers in them."""
    check_format(frame)
    absent = [column for column in (*AXES, *MEASURES) if column not in frame]
    if absent:
        raise InputError(f"not the results of a replay: there is no column {absent[0]!r}")
    if frame.empty:
        raise InputError("the results have no rows")
    frame = frame.reset_index(drop=True)
    for column in MEASURES:
        required = frame["replay_s"].notna() & ("ci95" not in column)
        frame[column] = numbers_in(frame, column, required=required).astype(float)
    return frame


def finished(results: pd.DataFrame) -> pd.DataFrame:
    """The rows that did not fail."""
    frame = checked(results)
    frame = frame[frame["replay_s"] > 0].copy()
    if frame.empty:
        raise InputError("every point of these results failed")
    repeated = frame[frame.duplicated([*AXES, *swept_keys(frame)])]
    if not repeated.empty:
        first = repeated.iloc[0]
        raise InputError(
            f"prefetch {first['prefetch']} on {first['device']} appears twice, and no column of "
            "a setting tells the two apart"
        )
    return frame
