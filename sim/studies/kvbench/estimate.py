"""What a benchmark would take on another device, from its counted loads, flushes and fences.

The store serves one call at a time, so the device's time for all threads adds to the measured time.
"""

from collections.abc import Mapping

from models.devices import Pmem, PmemProfile, Profile
from models.devices.pmem import LINE_BYTES
from models.devices.probe import probe_ns_per_op
from sim.studies.kvbench.measure import Measured

_WORD_BYTES = 8
COLUMNS = (
    "Loads/op",
    "Written lines/op",
    "Fences/op",
    "Estimated for",
    "Estimated device time [micros/op]",
    "Estimated micros/op",
    "Estimated ops/sec",
)


def device_ns(profile: Profile, counts: Mapping[str, int]) -> float:
    """The time that one thread waits for the device, to do all that was counted."""
    total_ns = 0.0
    if fences := counts["fences"]:
        # Streaming writes whole lines. Flushed records share lines, and the model charges for that.
        streamed = counts["streamed_lines"] > counts["flushed_lines"]
        unit = LINE_BYTES if streamed else _WORD_BYTES
        written_bytes = counts["streamed_lines"] * unit if streamed else counts["written_bytes"]
        write_bytes = unit * max(1, round(written_bytes / fences / unit))
        op = "ntstore" if streamed else "clwb"
        op = op if isinstance(profile, PmemProfile) else "fdatasync"
        total_ns += fences * probe_ns_per_op(profile, op, write_bytes, threads=1)
    # A disk's file is read from the page cache, as in the measurement.
    if isinstance(profile, PmemProfile) and (loads := counts["loads"]):
        total_ns += loads * Pmem(profile).load_ns(counts["loaded_bytes"] // loads)
    return total_ns


def cells(profile: Profile, run: Measured) -> dict[str, str]:
    """The added columns of one row."""
    # How much its unmeasured writer writes depends on the device, so the counts say nothing.
    if run.name == "readwhilewriting":
        return dict.fromkeys(COLUMNS, "")
    counts = run.counts
    added_ns = device_ns(profile, counts)
    slowdown = 1 + added_ns / run.wall_ns
    lines = counts["flushed_lines"] + counts["streamed_lines"]
    values = (
        *(f"{count / run.ops:.3f}" for count in (counts["loads"], lines, counts["fences"])),
        profile.name,
        f"{added_ns / run.ops / 1e3:.3f}",
        f"{run.thread_ns * slowdown / run.ops / 1e3:.3f}",
        f"{run.ops * 1e9 / (run.wall_ns * slowdown):.1f}",
    )
    return dict(zip(COLUMNS, values, strict=True))
