"""Finished simulations, kept in the user's cache folder so that an interrupted run resumes.

A result is filed under a digest of all that it depends on, so it can be missing but never stale.
"""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import diskcache

from sim.common.digest import digest

_KEEP_S = 30 * 24 * 3600


def cache_folder() -> Path:
    """The format's version is in the name, so that releases never meet each other's files."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache) / "pmwal" / "results-v2"


class Cache:
    """Texts by key. A cache that cannot be used says so once, and the run goes on without it."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self.usable = False
        with self._guarded():
            # SQLite's WAL mode, which is the default here, fails in a home folder on NFS.
            self._texts = diskcache.Cache(
                cache_folder(), sqlite_journal_mode="delete", sqlite_synchronous=0
            )
            self.usable = True

    def get(self, key: str) -> str | None:
        with self._guarded():
            text, checksum = self._texts.get(key, tag=True) if self.usable else (None, None)
            if checksum == digest((key, text)):
                return str(text)
        return None

    def put(self, key: str, text: str) -> None:
        with self._guarded():
            if self.usable:
                self._texts.set(key, text, expire=_KEEP_S, tag=digest((key, text)))

    def close(self) -> None:
        if self.usable:
            self.usable = False
            self._texts.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            self.close()
            # SQLite raises the base class for a damaged file. The next run starts a new one.
            if type(error) is sqlite3.DatabaseError:
                shutil.rmtree(cache_folder(), ignore_errors=True)
            self._warn(
                f"cannot save finished points in {cache_folder()} ({error}), so this run will not "
                "resume if it is interrupted. XDG_CACHE_HOME chooses another folder."
            )
