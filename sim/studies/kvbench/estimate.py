"""What a benchmark would take on another device.

A million operations are too many to record, so the same benchmarks run again on a scale model of
the store, on the emulator, and `models.cost` prices that. The store serves one call at a time, so
the device's time for all threads adds to the measured time.
"""

from collections.abc import Sequence
from dataclasses import replace

from crashsim._search.trace import operations
from models.cost import Operation, price
from models.devices import Profile
from rust_core import Kv, Region
from sim.studies.kvbench.measure import Measured, measure
from sim.studies.kvbench.settings import Settings

COLUMNS = (
    "Loads/op",
    "Written lines/op",
    "Fences/op",
    "Estimated for",
    "Estimated device time [micros/op]",
    "Estimated micros/op",
    "Estimated ops/sec",
)

#: The limits of the scale model. Past the last, a record's price is in proportion to its size.
_MAX_KEYS, _MAX_LIVE_BYTES, _MAX_PART_BYTES = 500, 1 << 20, 8 << 10
#: As in a store that is far larger than the caches, a record is cached only while it is being read.
_CACHE_BYTES = 256
#: How much its unmeasured writer writes depends on the device, so its counts say nothing.
_UNPRICED = "readwhilewriting"


def columns(
    profile: Profile | None,
    steps: Sequence[Measured],
    settings: Settings,
    keys: int,
    capacity_bytes: int,
) -> list[dict[str, str]]:
    """The added cells of each step, on a store of that capacity which began with `keys` keys."""
    if profile is None:
        return [{} for _ in steps]
    times_ns = _device_times_ns(profile, steps, settings, keys, capacity_bytes)
    return [_cells(profile, *pair) for pair in zip(steps, times_ns, strict=True)]


def _device_times_ns(
    profile: Profile, steps: Sequence[Measured], settings: Settings, keys: int, capacity_bytes: int
) -> list[float]:
    small = _scaled_down(settings)
    scale = small.num / settings.num
    most_keys = min(_MAX_LIVE_BYTES // small.record_bytes, 256 ** min(small.key_size, 8))
    keys = round(min(keys * scale, most_keys))
    # Equally full, so that it compacts as much; but never so small that rounding could fill it.
    fitting_bytes = small.record_bytes * (max(keys, small.num) + 2 * small.tx_size + 8) * 5 // 4
    size_bytes = round(capacity_bytes * scale * small.record_bytes / settings.record_bytes)
    size_bytes = min(max(size_bytes, fitting_bytes + 4096), 64 << 20)
    modelled_bytes = []

    def program(mem: Region) -> None:
        with Kv.create(mem, policy=settings.policy) as kv:
            if keys:
                measure(kv, "fillseq", replace(small, num=keys, benchmarks=("fillseq",)))
            for step in steps:
                mem.ack()
                name = "readrandom" if step.name == _UNPRICED else step.name
                # Threads that share their keys overwrite them, which makes the store compact.
                laps = 1 if settings.disjoint or step.is_refill else min(settings.threads, 4)
                modelled_bytes.append(sum(_bytes(measure(kv, name, small)) for _ in range(laps)))
            mem.ack()

    recorded = (Operation(*fields) for fields in operations(program, size_bytes))
    tallies = price(recorded, profile, cache_bytes=_CACHE_BYTES).by_ack[1:-1]
    return [
        tally["time_ns"] * _bytes(step) / (in_model or 1)
        for step, tally, in_model in zip(steps, tallies, modelled_bytes, strict=True)
    ]


def _cells(profile: Profile, run: Measured, device_ns: float) -> dict[str, str]:
    if run.name == _UNPRICED:
        return dict.fromkeys(COLUMNS, "")
    counts = run.counts
    slowdown = 1 + device_ns / run.wall_ns
    lines = counts["flushed_lines"] + counts["streamed_lines"]
    values = (
        *(f"{count / run.ops:.3f}" for count in (counts["loads"], lines, counts["fences"])),
        profile.name,
        f"{device_ns / run.ops / 1e3:.3f}",
        f"{run.thread_ns * slowdown / run.ops / 1e3:.3f}",
        f"{run.ops * 1e9 / (run.wall_ns * slowdown):.1f}",
    )
    return dict(zip(COLUMNS, values, strict=True))


def _scaled_down(settings: Settings) -> Settings:
    small = replace(
        settings,
        threads=1,
        key_size=min(settings.key_size, _MAX_PART_BYTES),
        value_size=min(settings.value_size, _MAX_PART_BYTES),
    )
    most = min(_MAX_KEYS, _MAX_LIVE_BYTES // small.record_bytes)
    num = min(settings.num, most)
    # The mixed benchmark repeats after 100 operations.
    reads = min(max(settings.reads * num // settings.num, 100), settings.reads, 4 * _MAX_KEYS)
    return replace(small, num=num, reads=reads, tx_size=min(settings.tx_size, num))


def _bytes(run: Measured) -> int:
    return run.counts["written_bytes"] + run.counts["loaded_bytes"]
