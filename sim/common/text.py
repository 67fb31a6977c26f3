"""Users' files as text, however they were saved: compressed, in UTF-16, with any line ends."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from sim.common.errors import InputError

#: The most that `read_text` takes. `read_lines` has no limit on the file, only on one line.
MAX_TEXT_BYTES = 64 << 20
MAX_LINE_CHARS = 32 << 20
_BLOCK_CHARS = 1 << 20
_SNIFF_BYTES = 4096

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\x00": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
_REFUSED = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV or plain text",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b"\x04\x22\x4d\x18": "compressed with lz4; unpack it, or use gzip",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF": "a PDF; save it as plain text",
}
# UTF-32 comes first, since its little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def line_error(path: Path, number: int, cause: str) -> InputError:
    return InputError(f"{path}, line {number}: {cause}")


def quote(line: str) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    line = line.strip()
    return repr(line if len(line) <= 70 else line[:67] + "...")


def read_text(path: Path, notes: list[str] | None = None) -> str:
    """A whole small file, with `\\n` for every line end.

    What is not Unicode is read as Windows-1252, and `notes` is told.
    """
    with _open(path) as (stream, encoding):
        data: bytes = stream.read(MAX_TEXT_BYTES + 1)
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{path} holds more than {MAX_TEXT_BYTES >> 20} MiB, the limit here")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(f"{path} is not valid {encoding}: {error.reason}") from None
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
        if notes is not None:
            notes.append(
                f"warning: {path} is not Unicode and was read as Windows-1252. "
                "If letters come out wrong, save it as UTF-8."
            )
    # The byte 0x1A is how DOS tools, such as `copy a+b`, end a file.
    text = text.replace(_BOM, "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_head(path: Path, chars: int = _BLOCK_CHARS) -> str:
    """The start of a file of any size."""
    with _open_text(path) as stream:
        return _plain(stream.read(chars))


def read_lines(path: Path) -> Iterator[list[str]]:
    """The lines of a file of any size, in batches and without their ends."""
    with _open_text(path) as stream:
        rest = ""
        while block := stream.read(_BLOCK_CHARS):
            lines = (rest + _plain(block)).split("\n")
            rest = lines.pop()
            if len(rest) > MAX_LINE_CHARS:
                raise InputError(f"{path} has a line of over {MAX_LINE_CHARS >> 20} MiB, the limit")
            yield lines
        if rest:
            yield [rest]


def _plain(text: str) -> str:
    """Without the marks of joined files, and the spaces that a web page or a mail puts in."""
    return text.replace(_BOM, "").replace("\N{NO-BREAK SPACE}", " ")


@contextmanager
def _open_text(path: Path) -> Iterator[io.TextIOWrapper]:
    # Undecodable bytes can only be in prose, such as a translated message: the figures are ASCII.
    with _open(path) as (stream, encoding), io.TextIOWrapper(stream, encoding, "replace") as text:
        yield text


@contextmanager
def _open(path: Path) -> Iterator[tuple[Any, str]]:
    """The decompressed bytes and their encoding. A failure to read becomes an `InputError`."""
    try:
        if path.exists() and not path.is_file():
            # A file is read once to recognise it and again to parse it, which a pipe cannot do.
            kind = "a folder" if path.is_dir() else "a pipe or a device; save it first"
            raise InputError(f"{path} is not a file but {kind}")
        with ExitStack() as stack:
            stream: Any = stack.enter_context(path.open("rb"))
            head = _peek(stream)
            for magic, decompress in _DECOMPRESSORS.items():
                if head.startswith(magic):
                    stream = stack.enter_context(decompress(stream))
            yield stream, _encoding(path, _peek(stream))
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged or incomplete compressed file: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _peek(stream: Any) -> bytes:
    head: bytes = stream.read(_SNIFF_BYTES)
    stream.seek(0)
    return head


def _encoding(path: Path, head: bytes) -> str:
    if not head:
        raise InputError(f"{path} is empty")
    for magic, what in _REFUSED.items():
        if head.startswith(magic):
            raise InputError(f"{path} is {what}")
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    if b"\0" not in head:
        return "utf-8"
    # UTF-16 without a mark: mostly ASCII, so one byte of most pairs is zero, and always the same.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    # Every WAL page starts with a magic number between 0xD000 and 0xD1FF.
    if head[1:2] in (b"\xd0", b"\xd1"):
        raise InputError(f"{path} looks like a WAL segment; give the output of pg_waldump for it")
    line = head.count(b"\n", 0, head.index(0)) + 1
    raise line_error(path, line, "a zero byte; this is a binary file, not text")
