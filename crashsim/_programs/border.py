"""Finds changes that a recording cannot hold, since they lie on or beyond the border of its target.

The recorder sees what happens inside a pool or folder. It does not see the target itself being
renamed or replaced, nor all that happens where a symbolic link leaves it. An image would show such
a change as if it were durable, so the run gets no verdict.
"""

import ctypes
import errno
import os
import stat
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rust_core import _why_not_recordable
from sim.common.errors import InputError

if TYPE_CHECKING:
    from rust_core import _Recording

_IN_DELETE_SELF, _IN_MOVE_SELF, _IN_DONT_FOLLOW = 0x400, 0x800, 0x2000000
#: Files get their times from a clock that lags by up to one tick of the kernel's, 10 ms at most.
_CLOCK_LAG_S = 0.02
_MAX_OUTSIDE_FILES = 200_000
#: How the recorder's note on a link ends. It also notes absolute links that images keep inside.
_LINK_NOTE = "leads out of the image"


@contextmanager
def staying_in_place(target: Path) -> Iterator[None]:
    """Fails if the target, or a folder or link on the way to it, is moved, even if it returns."""
    if reason := _why_not_recordable():
        raise InputError(reason)
    libc, real, before = ctypes.CDLL(None, use_errno=True), target.resolve(), target.stat()
    given = target.absolute()

    def refuse(path: Path) -> InputError:
        return InputError(
            f"no verdict: {path} itself was renamed, removed or replaced, which no crash image "
            "would show. Give --dir a folder that holds it and stays in place"
        )

    def cannot_watch() -> InputError:
        cause = os.strerror(ctypes.get_errno())
        return InputError(f"inotify cannot watch {target}: {cause}. Raise the limits in fs.inotify")

    if (descriptor := libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)) < 0:
        raise cannot_watch()
    with open(descriptor, "rb", buffering=0) as events:
        watched, mask = {}, _IN_DELETE_SELF | _IN_MOVE_SELF | _IN_DONT_FOLLOW
        for path in (given, *given.parents, real, *real.parents):
            if (watch := libc.inotify_add_watch(descriptor, bytes(path), mask)) >= 0:
                watched[watch] = path
            elif ctypes.get_errno() != errno.EACCES:
                raise cannot_watch()
        try:
            yield
        except InputError as error:
            # This explains whatever else the recorder has found amiss.
            if event := events.read(4096):
                raise refuse(watched[struct.unpack_from("i", event)[0]]) from error
            raise
        if event := events.read(4096):
            raise refuse(watched[struct.unpack_from("i", event)[0]])
    if not (given.exists() and os.path.samestat(given.stat(), before)):
        raise refuse(given)


class Exits:
    """The symbolic links that leave a folder. Make it just before the program starts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: Each link's name in the folder, and where it leads.
        self._exits: set[tuple[str, Path]] = set()
        for directory, folders, files in os.walk(folder):
            for path in (os.path.join(directory, name) for name in folders + files):
                if os.path.islink(path):
                    self._add(os.path.relpath(path, folder), os.readlink(path))
        self._existed = {end for _, end in self._exits if os.path.exists(end)}
        self._require_unchanged(since_ns=None)
        self._start_ns = time.time_ns()
        time.sleep(_CLOCK_LAG_S)

    def check(self, recording: "_Recording") -> list[str]:
        """Fails if anything changed beyond a link. Returns the recording's notes, made exact."""
        for file in recording.files():
            if file.kind == "symlink":
                self._add(file.path, os.fsdecode(file.data))
        self._require_unchanged(self._start_ns)
        return [text for text in recording.notes if not text.endswith(_LINK_NOTE)] + [
            f"in a crash image, the symbolic link {link!r} {_LINK_NOTE}"
            for link in sorted({link for link, _ in self._exits})
        ]

    def _add(self, link: str, target: str) -> None:
        path = (self._folder / link).parent / target
        if Path(os.path.normpath(path)).is_relative_to(self._folder):
            return
        for part in (path, *(path.parents if os.path.isabs(target) else ())):
            if Path(os.path.realpath(part)).is_relative_to(self._folder):
                raise self._leads_back(link)
        self._exits.add((link, Path(os.path.realpath(path))))

    def _leads_back(self, link: str) -> InputError:
        return InputError(
            f"no verdict: the symbolic link {link!r} leaves {self._folder} and leads back into it, "
            "so the checker would get the real files and not the image. Make it a relative link "
            "that stays inside"
        )

    def _require_unchanged(self, since_ns: int | None) -> None:
        for link, end in sorted(self._exits):
            changed = [end] if end in self._existed and not os.path.exists(end) else []
            for path, found in self._beyond(link, end):
                if since_ns is not None and found.st_ctime_ns >= since_ns:
                    changed.append(path)
            if changed:
                raise InputError(
                    f"no verdict: {str(changed[0])!r} changed during the run. The symbolic link "
                    f"{link!r} leads there, outside the folder, where nothing is recorded; put "
                    "the files themselves in the folder"
                )

    def _beyond(self, link: str, end: Path) -> Iterator[tuple[Path, os.stat_result]]:
        """The files and folders that can be reached from where a link ends."""
        seen, unvisited = set[Path](), [end]
        while unvisited:
            path = Path(os.path.realpath(unvisited.pop()))
            if path.is_relative_to(self._folder) or self._folder.is_relative_to(path):
                raise self._leads_back(link)
            if path in seen or not os.path.exists(path):
                continue
            seen.add(path)
            if len(seen) > _MAX_OUTSIDE_FILES:
                raise InputError(
                    f"no verdict: the symbolic link {link!r} leads to over "
                    f"{_MAX_OUTSIDE_FILES:,} files outside the folder, too many to watch"
                )
            found = path.stat()
            if stat.S_ISDIR(found.st_mode) and os.access(path, os.R_OK):
                unvisited += path.iterdir()
            if stat.S_ISDIR(found.st_mode) or stat.S_ISREG(found.st_mode):
                yield path, found
