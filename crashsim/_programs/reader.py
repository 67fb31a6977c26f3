"""Reads a pmemcheck store log into stores, flushes, fences and markers at offsets in one file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from crashsim._programs.pool_crashes import LINE_BYTES, Operation
from crashsim._programs.text import printable
from sim.common.errors import InputError
from sim.common.text import quote, read_text

_MAX_STORE_BYTES = 8
_MAX_LABEL_CHARS = 160
#: Linux refuses to start a program with a variable of 128 KiB.
MAX_MARKERS_BYTES = 120 << 10

#: What Valgrind itself prints, up to the end of the line, unless the log starts on that line.
_VALGRIND = re.compile(
    r"(?:==|^--|^\*\*)(?:[\d:.]+ )?\d+(?:==|--|\*\*)(?: *(?=START\|)|(?: .*)?$)", re.MULTILINE
)
_START = re.compile(r"(?:^|\|)[^\S\n]*(START)[^\S\n]*(?=\||$)", re.MULTILINE)
_NUMBER = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
#: A field that is a bare number, or a fence in pieces or run together. No marker looks like this.
_DAMAGED = re.compile(
    r"(^|;)\s*0x[0-9a-f]+\s*(;|$)|^(fence(;|fence|stop|$)|(fen|fenc|ence|nce)$)", re.IGNORECASE
)
_IGNORED = {"DEEP_SYNC", "COMMIT", "FREORDER", "PREORDER", "FAULT_ONLY", "NO_REORDER_FAULT"}
_MISSED_STORE = re.compile(r"==\s*Unable\s+to\s+trace\s+store")


@dataclass
class StoreLog:
    operations: list[Operation] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Mapping:
    file: str
    base: int
    size_bytes: int
    file_offset: int


class _BadRecord(Exception):
    pass


def read_storelog(path: Path, image_bytes: int, file: str | None = None) -> StoreLog:
    """The log's operations on `file`, which need be named only if the log stores to several."""
    log = StoreLog()
    text = read_text(path, log.notes)
    if missed := _MISSED_STORE.search(text):
        line = text.count("\n", 0, missed.start()) + 1
        raise InputError(
            f"no verdict: pmemcheck was unable to trace a store ({path}, line {line}), so the "
            "images could be wrong. `python -m crashsim run --pool` needs no pmemcheck"
        )
    reader = _Reader(image_bytes, file, log.operations)
    stopped, number, position = False, 0, 0
    for number, (position, record) in enumerate(_records(path, text), 1):
        try:
            if stopped and (record == "START" or _DAMAGED.search(record)):
                raise _BadRecord("the log goes on after STOP; give each run its own file")
            if record == "START" and number > 1:
                raise _BadRecord("a second START; give each process its own log file")
            stopped |= record == "STOP"
            if number > 1 and not stopped:
                reader.read(number, record)
        except _BadRecord as error:
            is_cut = not stopped and "STOP" not in text[position:]
            hint = ". The log has no STOP, so it was probably cut short" if is_cut else ""
            where = _where(path, text, number, position)
            raise InputError(f"{where}: {error}: {quote(record)}{hint}") from None
    if not stopped:
        where = _where(path, text, number, position)
        raise InputError(f"{where}: the log is truncated: it ends here, with no STOP")
    reader.finish(path, log.notes)
    return log


def marker_variables(acked: bytes) -> dict[str, str]:
    """The markers before a crash as pmreorder gives them to its checker: the latest that fit."""
    if len(acked) > MAX_MARKERS_BYTES:
        acked = acked[-MAX_MARKERS_BYTES:].partition(b"\n")[2]
    return {"PMREORDER_MARKERS": "|".join(acked.decode().splitlines())}


def _records(path: Path, text: str) -> Iterator[tuple[int, str]]:
    """Each record from START on, with its position in the text."""
    # Blanked and not removed, so that positions stay true.
    text = _VALGRIND.sub(lambda match: "\n" * len(match[0]), text)
    start = _START.search(text)
    if start is None:
        raise InputError(
            f"{path} is not a store log: it has no START record. "
            "Record one with valgrind --tool=pmemcheck --log-stores=yes"
        )
    # pmemcheck writes one line. If the separators remain, a line end only wraps it; if a reader
    # has put line ends in their place, it separates.
    has_separators = text[start.end() :].lstrip().startswith("|")
    pattern = re.compile(r"\s*(STOP(?=[^\S\n]*\n)|[^|]+)" if has_separators else r"\s*([^\n]+)")
    for match in pattern.finditer(text, start.start(1)):
        if record := match[1].replace("\n", "").strip():
            yield match.start(1), record


def _where(path: Path, text: str, number: int, position: int) -> str:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return f"{path}, record {number} (line {line}, column {column})"


class _Reader:
    def __init__(self, image_bytes: int, file: str | None, into: list[Operation]) -> None:
        self._image_bytes, self._wanted, self._operations = image_bytes, file, into
        #: The latest comes last. There is no record of an unmapping, so it wins.
        self._mappings: list[_Mapping] = []
        self._markers: list[str] = []
        #: The file that the image is of, once a store has gone to it.
        self._file: str | None = None
        self._other_stores = 0

    def read(self, number: int, record: str) -> None:
        name, *fields = (part.strip() for part in record.split(";"))
        if name == "STORE":
            address, value, size_bytes = _numbers(fields[:3], "an address", "a value", "a size")
            # Taken for frames, the numbers of a record that has lost its separator would vanish.
            if any(map(_NUMBER.fullmatch, fields[3:])):
                raise _BadRecord("another record has run into this store's stack frames")
            self._store(address, value, size_bytes, self._label(number, fields[3:]))
        elif name == "FLUSH":
            address, size_bytes = _numbers(fields, "an address", "a size")
            self._flush(address, size_bytes, self._label(number))
        elif record == "FENCE":
            self._operations.append(Operation("sfence", self._label(number)))
        elif name == "REGISTER_FILE":
            # The path may hold semicolons itself.
            numbers = _numbers(fields[1:][-3:], "a base", "a size", "a file offset")
            mapping = _Mapping(";".join(fields[:-3]), *numbers)
            self._mappings = [*(old for old in self._mappings if old != mapping), mapping]
        elif name in _IGNORED:
            pass
        elif _DAMAGED.search(record):
            # Taken for a marker, a damaged store would be left out of every image in silence.
            raise _BadRecord("this is neither a known record nor a marker")
        else:
            self._mark(number, printable(record))

    def _mark(self, number: int, marker: str) -> None:
        """A marker tells the checker how far the program had come, as an acknowledgement does."""
        label = f"record {number}, {marker}"[:_MAX_LABEL_CHARS]
        self._operations.append(Operation("ack", label, data=f"{marker}\n".encode()))
        if marker.endswith(".BEGIN"):
            self._markers.append(marker.removesuffix(".BEGIN"))
        elif self._markers and marker == f"{self._markers[-1]}.END":
            self._markers.pop()

    def finish(self, path: Path, notes: list[str]) -> None:
        if self._file is None:
            files = ", ".join(sorted({quote(mapping.file) for mapping in self._mappings}))
            target = f" to {quote(self._wanted)}; it maps {files}" if self._wanted else ""
            raise InputError(f"{path} has nothing to check: no store{target}")
        if self._other_stores:
            notes.append(f"{self._other_stores:,} stores to other files were left out")

    def _store(self, address: int, value: int, size_bytes: int, label: str) -> None:
        if not 1 <= size_bytes <= _MAX_STORE_BYTES:
            raise _BadRecord(f"a store of {size_bytes} bytes, but a value holds 1 to 8")
        data = value.to_bytes(_MAX_STORE_BYTES, "little")[:size_bytes]
        parts = list(self._locate(address, size_bytes))
        if sum(length for *_, length in parts) < size_bytes:
            raise _BadRecord("the store lies outside every file that REGISTER_FILE has mapped")
        for mapping, start, length in parts:
            if not self._is_wanted(mapping.file):
                self._other_stores += 1
                continue
            self._file = self._file or mapping.file
            if mapping.file != self._file:
                raise _BadRecord(
                    f"the log stores to both {quote(self._file)} and {quote(mapping.file)}; "
                    "say with --file which one the image is of"
                )
            offset = start - mapping.base + mapping.file_offset
            if offset + length > self._image_bytes:
                raise _BadRecord(
                    f"the store is at offset {offset}, and the image has {self._image_bytes} bytes"
                )
            part = data[start - address :][:length]
            self._operations.append(Operation("store", label, offset, length, part))

    def _flush(self, address: int, size_bytes: int, label: str) -> None:
        # One instruction is logged as its raw address and the line's size, and flushes one line.
        if size_bytes == LINE_BYTES:
            address -= address % LINE_BYTES
        for mapping, start, length in self._locate(address, size_bytes):
            offset = start - mapping.base + mapping.file_offset
            length = min(length, self._image_bytes - offset)
            if mapping.file == self._file and length > 0:
                self._operations.append(Operation("flush", label, offset, length))

    def _locate(self, address: int, size_bytes: int) -> Iterator[tuple[_Mapping, int, int]]:
        """The mapped parts of a range, each as its latest mapping, its address and its length."""
        gaps = [(address, address + size_bytes)]
        for mapping in reversed(self._mappings):
            low, high, remaining = mapping.base, mapping.base + mapping.size_bytes, []
            for start, end in gaps:
                if (length := min(end, high) - max(start, low)) > 0:
                    yield mapping, max(start, low), length
                remaining += [(start, min(end, low)), (max(start, high), end)]
            if not (gaps := [(start, end) for start, end in remaining if start < end]):
                return

    def _is_wanted(self, file: str) -> bool:
        return self._wanted in (None, file) or self._wanted == PurePosixPath(file).name

    def _label(self, number: int, frames: list[str] | None = None) -> str:
        places = [frame.partition(": ")[2] or frame for frame in (frames or [])[:2] if frame]
        label = f"record {number}"
        if places:
            label += f", {' from '.join(places)}"
        if self._markers:
            label += f", in {self._markers[-1]}"
        return printable(label[:_MAX_LABEL_CHARS])


def _numbers(fields: list[str], *names: str) -> list[int]:
    if len(fields) != len(names):
        raise _BadRecord(f"expected {', '.join(names[:-1])} and {names[-1]}")
    for text, name in zip(fields, names, strict=True):
        if not _NUMBER.fullmatch(text):
            raise _BadRecord(f"{quote(text)} is not {name} in hexadecimal, such as 0x40")
    return [int(text, 16) for text in fields]
