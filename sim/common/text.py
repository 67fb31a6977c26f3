"""Users' files as text, however they were saved: compressed, in UTF-16, with any line ends."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sim.common.errors import InputError

#: The most that `read_text` takes. `read_lines` has no limit on the file, only on one line.
MAX_TEXT_BYTES = 64 << 20
MAX_LINE_CHARS = 32 << 20
_BLOCK_CHARS = 1 << 20

#: A few accented letters cannot tell one code page from another, so only one is a candidate.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
#: The control characters of a recorded terminal, and DOS's end-of-file mark.
_CONTROLS_AS_SPACES = bytes.maketrans(b"\a\b\n\f\x0e\x0f\x1a\x1b", b" " * 8)
#: What users give by mistake, by its first bytes.
_MISTAKES = {
    b"PK\x03\x04": "a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document; save it as CSV or plain text",
    b"\x04\x22\x4d\x18": "compressed with lz4; unpack it, or use gzip",
    b"{\\rtf": "rich text; save it as plain text",
    b"%PDF": "a PDF; save it as plain text",
}
_BOM = "\N{ZERO WIDTH NO-BREAK SPACE}"


def line_error(path: Path, number: int, cause: str) -> InputError:
    return InputError(f"{path}, line {number}: {cause}")


def quote(line: str) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    line = line.strip()
    return repr(line if len(line) <= 70 else line[:67] + "...")


def read_text(path: Path, notes: list[str] | None = None, max_bytes: int | None = None) -> str:
    """A whole small file, with `\\n` for every line end. `notes` is told if it is not Unicode."""
    max_bytes = max_bytes or MAX_TEXT_BYTES
    with _open(path, max_bytes + 1) as (data, stream):
        if len(data) > max_bytes:
            raise InputError(f"{path} holds more than {max_bytes >> 20} MiB, the limit here")
        text = _refuse_zeros(path, data.decode(stream.encoding, "replace"))
    if notes is not None and not stream.encoding.lower().startswith("utf"):
        notes.append(
            f"warning: {path} is not Unicode and was read as {stream.encoding}. "
            "If letters come out wrong, save it as UTF-8."
        )
    # The byte 0x1A is how DOS tools, such as `copy a+b`, end a file.
    text = text.replace(_BOM, "").removesuffix("\x1a")
    if "\r" not in text:
        return text
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_head(path: Path) -> str:
    """The first megabyte of a file of any size."""
    with _open(path, _BLOCK_CHARS) as (_, stream):
        return _plain(_refuse_zeros(path, stream.read(_BLOCK_CHARS)))


def read_lines(path: Path) -> Iterator[list[str]]:
    """The lines of a file of any size, in batches and without their ends."""
    with _open(path, _BLOCK_CHARS) as (_, stream):
        rest = ""
        while block := stream.read(_BLOCK_CHARS):
            lines = (rest + _plain(block)).split("\n")
            rest = lines.pop()
            if len(rest) > MAX_LINE_CHARS:
                raise InputError(f"{path} has a line of over {MAX_LINE_CHARS >> 20} MiB, the limit")
            yield lines
        if rest:
            yield [rest]


def _refuse_zeros(path: Path, text: str) -> str:
    if (zero := text.find("\0")) >= 0:
        cause = "a zero byte; this is a binary or damaged file, not text"
        raise line_error(path, text.count("\n", 0, zero) + 1, cause)
    return text


def _plain(text: str) -> str:
    """Without the byte-order marks of joined files, or the no-break spaces of a web page."""
    return text.replace(_BOM, "").replace("\N{NO-BREAK SPACE}", " ")


@contextmanager
def _open(path: Path, head_bytes: int) -> Iterator[tuple[bytes, io.TextIOWrapper]]:
    """The first bytes after decompression, and the whole text in the encoding that they have."""
    # Imported late, so that a command that reads no file starts quickly.
    import chardet
    from xopen import xopen

    try:
        if path.exists() and not path.is_file():
            # A file is read once to recognise it and again to parse it, which a pipe cannot do.
            kind = "a folder" if path.is_dir() else "a pipe or a device; save it first"
            raise InputError(f"{path} is not a file but {kind}")
        # A descriptor has no name, so xopen goes by the content and not by the suffix.
        with open(os.open(path, os.O_RDONLY), "rb") as file, xopen(file, "rb", threads=0) as data:
            head = data.read(head_bytes)
            data.seek(0)
            encoding = chardet.detect(
                # Neither those nor a first word such as "MZ-V8P1T0" may pass for a binary format.
                head.translate(_CONTROLS_AS_SPACES).lower(),
                max_bytes=head_bytes,
                include_encodings=_ENCODINGS,
            )["encoding"]
            if not head or encoding is None or head.startswith(tuple(_MISTAKES)):
                raise InputError(f"{path} is {_describe_non_text(head)}")
            # A file that starts as ASCII may go on as UTF-8. Bytes that cannot be decoded are in
            # prose, if anywhere: the figures are ASCII.
            with io.TextIOWrapper(data, encoding.replace("ascii", "utf-8"), "replace") as stream:
                yield head, stream
    except InputError:
        raise
    except Exception as error:  # Each decompressor has error classes of its own.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: {error.strerror}") from None
        raise InputError(f"{path} is a damaged or incomplete compressed file: {error}") from None


def _describe_non_text(head: bytes) -> str:
    for magic, what in _MISTAKES.items():
        if head.startswith(magic):
            return what
    # Every WAL page starts with a magic number between 0xD000 and 0xD1FF.
    if head[1:2] in (b"\xd0", b"\xd1"):
        return "probably a WAL segment; give the output of pg_waldump for it"
    if (zero := head.find(0)) >= 0:
        line = head.count(b"\n", 0, zero) + 1
        return f"a binary file, not text (line {line}: a zero byte)"
    return "a binary file, not text" if head else "empty"
