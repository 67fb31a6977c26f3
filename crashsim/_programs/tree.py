"""An image as files in memory, and how to make a path hold it."""

import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

_CHUNK_BYTES = 256 << 10
_GARBAGE = hashlib.shake_128(b"ruined").digest(64 << 10)

#: A user and a group.
Owner = tuple[int, int]


@dataclass(frozen=True, eq=False)
class File:
    """`base`, cut or padded with zeros to its size, then patched. Hard links share one object."""

    mode: int
    base: bytes
    size_bytes: int
    #: By their offsets. Each lies within the size, and within one sector.
    patches: dict[int, bytes] = field(default_factory=dict)

    def chunks(self) -> Iterator[tuple[int, bytes | bytearray]]:
        patched = defaultdict(list)
        for at in self.patches:
            patched[at - at % _CHUNK_BYTES].append(at)
        for start in range(0, self.size_bytes, _CHUNK_BYTES):
            end = min(start + _CHUNK_BYTES, self.size_bytes)
            chunk: bytes | bytearray = self.base[start:end].ljust(end - start, b"\0")
            if start in patched:
                chunk = bytearray(chunk)
                for at in patched[start]:
                    chunk[at - start : at - start + len(self.patches[at])] = self.patches[at]
            yield start, chunk

    @cached_property
    def digest(self) -> bytes:
        digest = hashlib.sha256()
        for _, chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()


@dataclass(frozen=True)
class Symlink:
    target: str


@dataclass(frozen=True)
class Folder:
    mode: int
    children: dict[str, "Node"]


Node = File | Symlink | Folder


def digest_of(root: Node) -> bytes:
    """Equal for trees with equal names, modes, contents and hard links."""
    first_seen: dict[File, int] = {}

    def described(node: Node) -> object:
        if isinstance(node, File):
            return node.mode, node.digest, first_seen.setdefault(node, len(first_seen))
        if isinstance(node, Symlink):
            return node.target
        return node.mode, [(name, described(node.children[name])) for name in sorted(node.children)]

    return hashlib.sha256(ascii(described(root)).encode()).digest()


def ruined(node: Node) -> Node:
    """The same names and sizes, with garbage at the start of each file and zeros after it."""
    if isinstance(node, File):
        return File(node.mode, _GARBAGE, node.size_bytes)
    if isinstance(node, Folder):
        return Folder(node.mode, {name: ruined(child) for name, child in node.children.items()})
    return node


def restore(path: str, root: Node, owner: Owner | None = None) -> None:
    """Make `path` hold `root`, writing only what differs from whatever a checker left there.

    Contents are compared, since a store through a mapping may leave a file's times as they were.
    """
    _restore(path, root, owner, {})


def differing_modes(path: str, node: Node) -> Iterator[str]:
    """The paths at and below `path` whose mode is not that in `node`."""
    with suppress(OSError):
        if not isinstance(node, Symlink) and stat.S_IMODE(os.stat(path).st_mode ^ node.mode):
            yield path
    if isinstance(node, Folder):
        for name, child in node.children.items():
            yield from differing_modes(os.path.join(path, name), child)


def remove(path: str) -> None:
    """Remove whatever is at `path`, even a folder that a checker has made read-only."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(path).st_mode):
            restore(path, Folder(0o700, {}))
            os.rmdir(path)
        else:
            os.unlink(path)


def _restore(path: str, node: Node, owner: Owner | None, written: dict[File, str]) -> None:
    found = _reusable(path, node, written)
    if isinstance(node, Symlink):
        os.symlink(node.target, path)
        return
    if isinstance(node, Folder):
        if not found:
            os.mkdir(path, 0o700)
        elif ~found.st_mode & 0o700:
            os.chmod(path, 0o700)
            found = None
        for name in set(os.listdir(path)) - node.children.keys():
            remove(os.path.join(path, name))
        for name, child in node.children.items():
            _restore(os.path.join(path, name), child, owner, written)
    elif node in written:
        os.link(written[node], path)
    else:
        _write(path, node)
        written[node] = path
    if owner and not (found and (found.st_uid, found.st_gid) == owner):
        os.chown(path, *owner)
    if not found or stat.S_IMODE(found.st_mode) != stat.S_IMODE(node.mode):
        os.chmod(path, stat.S_IMODE(node.mode))


def _reusable(path: str, node: Node, written: dict[File, str]) -> os.stat_result | None:
    """What is at `path` if it can be changed into `node`. Anything else is removed."""
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return None
    if isinstance(node, Folder) and stat.S_ISDIR(found.st_mode):
        return found
    # Writing to a file with a second name would change that one too.
    is_plain = stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and not ~found.st_mode & 0o600
    if isinstance(node, File) and node not in written and is_plain:
        return found
    remove(path)
    return None


def _write(path: str, file: File) -> None:
    with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as stream:
        descriptor = stream.fileno()
        if os.fstat(descriptor).st_size != file.size_bytes:
            stream.truncate(file.size_bytes)
        for start, chunk in file.chunks():
            if os.pread(descriptor, len(chunk), start) != chunk:
                stream.seek(start)
                stream.write(chunk)
