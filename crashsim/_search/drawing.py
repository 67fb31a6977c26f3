"""The cache lines of a failure over time, as SVG for Jupyter."""

from collections.abc import Iterator
from html import escape
from typing import NamedTuple

LINE_BYTES = 64
WORD_BYTES = 8

MAX_COLUMNS = 48
MAX_ROWS = 20

_LEFT, _TOP, _COLUMN, _ROW, _CELL = 96, 128, 44, 34, 4.5
_INK, _FAINT = "#24292f", "#d0d7de"
_FILLS = {"lost": "#d55e00", "survived": "#0072b2", "durable or unchanged": "#9aa4ae"}
_STORES, _FLUSHES = ("store", "ntstore"), ("flush", "clflush")


class Event(NamedTuple):
    """An operation before a crash. The words are offsets of 8-byte words that were in flight."""

    kind: str
    thread: int
    offset: int
    size: int
    source: str
    crashes_before: int
    lost_words: list[int]
    survived_words: list[int]


def page(text: str, events: list[Event], power_cuts: list[bool]) -> str:
    """The picture above the text report."""
    report = f'<pre style="white-space:pre-wrap">{escape(text)}</pre>'
    return f"<div>{picture(events, power_cuts)}{report}</div>"


def picture(events: list[Event], power_cuts: list[bool]) -> str:
    """One row for each cache line, and one column for each operation or crash."""
    shown = _choose_events(events)
    lines = _choose_lines(shown)
    columns: list[Event | bool] = []
    for crash, is_power in enumerate(power_cuts):
        columns += [event for event in shown if event.crashes_before == crash]
        columns.append(is_power)
    rows = {line: _TOP + _ROW * (index + 0.5) for index, line in enumerate(lines)}
    right, bottom = _LEFT + _COLUMN * len(columns), _TOP + _ROW * max(len(lines), 1)

    parts = []
    for line, y in rows.items():
        parts.append(f'<path d="M{_LEFT} {y}H{right}" stroke="{_FAINT}"/>')
        parts.append(_text(_LEFT - 8, y + 4, f"offset {line}", 'text-anchor="end"'))
    for index, column in enumerate(columns):
        x = _LEFT + _COLUMN * (index + 0.5)
        if isinstance(column, bool):
            parts.append(_heading(x, "power cut" if column else "process crash", "bold"))
            parts.append(f'<path d="M{x} {_TOP}V{bottom}" stroke="{_INK}" stroke-width="4"/>')
        else:
            marks = "".join(_marks(column, x, rows, bottom))
            tip = escape(f"{column.kind} by thread {column.thread} at {column.source}")
            parts.append(f"<g><title>{tip}</title>{_heading(x, _label(column))}{marks}</g>")
    parts += _legend(bottom + 24, len(events) - len(shown))
    return (
        '<div style="overflow-x:auto"><svg xmlns="http://www.w3.org/2000/svg" role="img" '
        f'width="{max(right + 110, 560)}" height="{bottom + 56}" font-family="sans-serif" '
        f'font-size="12" fill="{_INK}" style="background:#fff;max-width:none" '
        'aria-label="Cache lines over time">'
        f"{''.join(parts)}</svg></div>"
    )


def _choose_events(events: list[Event]) -> list[Event]:
    """The stores that were in flight, then the latest of the rest."""

    def importance(index: int) -> tuple[bool, bool, int]:
        return bool(events[index].lost_words), bool(events[index].survived_words), index

    return [events[i] for i in sorted(sorted(range(len(events)), key=importance)[-MAX_COLUMNS:])]


def _choose_lines(events: list[Event]) -> list[int]:
    words = [word for event in events for word in event.lost_words]
    words += [word for event in events for word in event.survived_words]
    for event in reversed(events):
        if event.kind in _STORES:
            words += _lines(event)[:MAX_ROWS]
    return sorted(list(dict.fromkeys(word - word % LINE_BYTES for word in words))[:MAX_ROWS])


def _lines(event: Event) -> range:
    return range(event.offset - event.offset % LINE_BYTES, event.offset + event.size, LINE_BYTES)


def _label(event: Event) -> str:
    thread = f"T{event.thread} " if event.thread else ""
    line = event.source.rstrip(")").rpartition(":")[2]
    return f"{thread}{event.kind}" + (f", line {line}" if line.isdigit() else "")


def _marks(event: Event, x: float, rows: dict[int, float], bottom: float) -> Iterator[str]:
    touched = [(line, y) for line, y in rows.items() if line in _lines(event)]
    if event.kind in _STORES:
        for line, y in touched:
            yield from _words(event, line, x - 4 * _CELL, y)
    elif event.kind in _FLUSHES:
        for _, y in touched:
            yield f'<path d="M{x - 7} {y - 6}h14l-7 13z" fill="#fff" stroke="{_INK}"/>'
    else:
        dashes = ' stroke-dasharray="2 4"' if event.kind == "ack" else ""
        yield f'<path d="M{x} {_TOP}V{bottom}" stroke="{_INK}" stroke-width="1.5"{dashes}/>'


def _words(event: Event, line: int, left: float, y: float) -> Iterator[str]:
    """The eight words of a line, filled where the store wrote."""
    fates = dict.fromkeys(event.survived_words, "survived") | dict.fromkeys(
        event.lost_words, "lost"
    )
    box = f'x="{left}" y="{y - 10}" width="{8 * _CELL}" height="20"'
    yield f'<rect {box} fill="#fff" stroke="#8c959f"/>'
    for index, word in enumerate(range(line, line + LINE_BYTES, WORD_BYTES)):
        if event.offset - WORD_BYTES < word < event.offset + event.size:
            fill = _FILLS[fates.get(word, "durable or unchanged")]
            at = f'x="{left + index * _CELL}" y="{y - 10}"'
            yield f'<rect {at} width="{_CELL}" height="20" fill="{fill}"/>'


def _heading(x: float, label: str, weight: str = "normal") -> str:
    turn = f'transform="rotate(-50 {x} {_TOP - 6})" font-weight="{weight}"'
    return _text(x, _TOP - 6, label, turn)


def _legend(y: float, hidden_events: int) -> Iterator[str]:
    x = _LEFT
    for fate, fill in _FILLS.items():
        yield f'<rect x="{x}" y="{y - 10}" width="12" height="12" fill="{fill}"/>'
        yield _text(x + 17, y, fate)
        x += 40 + 6 * len(fate)
    hidden = f" {hidden_events} earlier operations are not drawn." if hidden_events else ""
    yield _text(_LEFT, y + 20, f"A box is the eight words of a cache line; ▽ is a flush.{hidden}")


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
