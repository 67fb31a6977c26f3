"""A timeline of clients, locks and the device in the Trace Event format, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sim.common import output
from sim.common.errors import InputError
from sim.config.plan import File
from sim.config.points import Point
from sim.running.runner import replication_seed
from sim.running.study import Model

MAX_POINTS = 16
#: Transactions that are shown of each point. More would only slow the viewer.
_TRANSACTIONS = 300
_MAX_SPANS = 100_000


class _Span(NamedTuple):
    track: str
    name: str
    start_ns: int
    end_ns: int


def check_timeline(points: Sequence[Point], path: File) -> None:
    output.check_path(path, (".json",))
    if len(points) > MAX_POINTS:
        raise InputError(
            f"a timeline holds at most {MAX_POINTS} points, and this sweep has {len(points)}. "
            "Narrow it, for example with --clients 8"
        )


def write_timeline(model: Model, points: Sequence[Point], seed: int, path: File) -> None:
    """A short run of each point after its warm-up, as a process that starts at time zero."""
    events = []
    for process, point in enumerate(points, start=1):
        events.append(_name("process_name", process, process, f"{point.title} (simulated)"))
        events += _events(_record(point, seed, model), process)
    trace = {"displayTimeUnit": "ns", "traceEvents": events}
    output.write_bytes(json.dumps(trace, separators=(",", ":")).encode(), path)


def _record(point: Point, seed: int, model: Model) -> list[_Span]:
    spans: list[_Span] = []

    def keep(track: str, name: str, start_ns: float, end_ns: float) -> None:
        if round(end_ns) > round(start_ns) and len(spans) < _MAX_SPANS:
            spans.append(_Span(track, name, round(start_ns), round(end_ns)))

    config = point.job.config
    length = min(config.run.transactions or _TRANSACTIONS, max(_TRANSACTIONS, 4 * config.clients))
    with point.job.changed("run.transactions", length).loaded() as short:
        model(short, replication_seed(seed, 0), keep)
    return spans


def _events(spans: list[_Span], process: int) -> Iterator[dict[str, Any]]:
    """Perfetto drops spans of one thread that overlap, so a busy track gets several lanes."""
    zero_ns = min((span.start_ns for span in spans), default=0)
    lane_ends: dict[str, list[int]] = {}
    lanes: dict[tuple[str, int], list[_Span]] = {}
    for span in sorted(spans, key=lambda span: span.start_ns):
        ends = lane_ends.setdefault(span.track, [])
        lane = next((i for i, end in enumerate(ends) if end <= span.start_ns), len(ends))
        ends[lane : lane + 1] = [span.end_ns]
        lanes.setdefault((span.track, lane), []).append(span)

    def order(key: tuple[str, int]) -> tuple[bool, int, str, int]:
        return key[0].startswith("client"), len(key[0]), *key

    for index, (track, lane) in enumerate(sorted(lanes, key=order), start=1):
        # Thread ids are global in the viewer.
        thread = process * _MAX_SPANS + index
        yield _name("thread_name", process, thread, f"{track} ({lane + 1})" if lane else track)
        own = lanes[track, lane]
        for span, following in zip(own, [*own[1:], None], strict=True):
            # A viewer rounds a start and a length separately, so spans that touch could overlap.
            end_ns = min(span.end_ns, following.start_ns - 1) if following else span.end_ns
            times = {"ts": (span.start_ns - zero_ns) / 1e3, "dur": (end_ns - span.start_ns) / 1e3}
            yield {"ph": "X", "name": span.name, "pid": process, "tid": thread, **times}


def _name(what: str, process: int, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": what, "pid": process, "tid": thread, "args": {"name": name}}
