"""pmemkv-bench's CSV, and histograms."""

import csv
import io
import os
import platform
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from sim.studies.kvbench.measure import Measured
from sim.studies.kvbench.settings import ENGINE, Settings

_MIB = 1 << 20
_PERCENTILES = (50, 75, 90, 99.9, 99.99)
_BAR_WIDTH = 40


def row(run: Measured, settings: Settings, open_ms: float | None) -> dict[str, str]:
    """pmemkv-bench's columns after `sequence_id`, in its order and with its spelling."""
    wall_s = run.wall_ns / 1e9
    entry_bytes = settings.key_size + settings.value_size
    cells = {
        **_machine(),
        "Benchmark": run.name,
        "Date": time.ctime(),
        "Engine": ENGINE,
        "Entries": str(settings.num),
        "Keys [bytes each]": str(settings.key_size),
        "Median [micros/op]": _micros(run.percentile_ns(50)),
        "Open [millis/op]": "" if open_ms is None else f"{open_ms:f}",
        "Path": os.fsencode(settings.db).decode(errors="backslashreplace"),
        **{f"Percentile P{p:f} [micros/op]": _micros(run.percentile_ns(p)) for p in _PERCENTILES},
        "RawSize [MB (estimated)]": f"{entry_bytes * settings.num / _MIB:f}",
        "Values [bytes each]": str(settings.value_size),
        "extra_data": f"({run.found} of {run.gets} found)" if run.gets else "",
        "micros/op (avarage)": _micros(run.thread_ns / run.ops),
        "ops/sec": f"{run.ops / wall_s:f}",
        "throughput [MB/s]": f"{run.bytes / _MIB / wall_s:f}",
    }
    return dict(sorted(cells.items()))


def to_csv(rows: Sequence[Mapping[str, str]]) -> str:
    """With CRLF line ends. Only a cell that would break its row, such as a path, is quoted."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["sequence_id", *rows[0]])
    writer.writerows([number, *cells.values()] for number, cells in enumerate(rows, 1))
    return text.getvalue()


def histogram(run: Measured) -> str:
    """The latencies, in buckets that double."""
    buckets: Counter[int] = Counter()
    for latency_ns, count in run.latencies_ns:
        buckets[latency_ns.bit_length()] += count
    lines, seen = [f"{run.name}: microseconds per operation"], 0
    for bits, count in sorted(buckets.items()):
        seen += count
        low_us, high_us = (1 << bits >> 1) / 1e3, (1 << bits) / 1e3
        bar = "#" * round(_BAR_WIDTH * count / run.ops)
        line = f"[{low_us:10.3f}, {high_us:10.3f}) {count:10} {seen / run.ops:8.3%} {bar}"
        lines.append(line.rstrip())
    return "\n".join(lines)


def _micros(time_ns: float) -> str:
    return f"{time_ns / 1e3:f}"


def _machine() -> dict[str, str]:
    try:
        lines = Path("/proc/cpuinfo").read_text("utf-8", "replace").splitlines()
    except OSError:
        lines = []
    facts = {key.strip(): value.strip() for key, _, value in (x.partition(":") for x in lines)}
    return {
        "CPU": str(os.cpu_count() or ""),
        "CPU model": facts.get("model name", platform.machine()),
        "CPUCache": facts.get("cache size", ""),
    }
