"""Finished simulations, kept in the user's cache folder so that an interrupted run resumes.

A result is filed under a digest of all that it depends on, so it can be missing but never stale.
SQLite makes each entry atomic under a kill and under several runs at once.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from sim.common.digest import digest

_KEEP_S = 30 * 24 * 3600
_KEEP_RESULTS = 100_000
_BUSY_TIMEOUT_S = 20


def store_path() -> Path:
    """The format's version is in the name, so that releases never meet each other's files."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache) / "pmwal" / "results-v1.sqlite"


class Store:
    """A store that cannot be used says so once, and the run goes on without it."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._path = store_path()
        self._db: sqlite3.Connection | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            self._give_up(error)
        self._execute("PRAGMA synchronous = OFF")
        self._execute("CREATE TABLE IF NOT EXISTS results (key PRIMARY KEY, saved_s, text, sum)")
        self._execute("CREATE INDEX IF NOT EXISTS by_age ON results (saved_s)")
        self._execute("DELETE FROM results WHERE saved_s < ?", time.time() - _KEEP_S)
        oldest = "DELETE FROM results WHERE rowid < (SELECT max(rowid) FROM results) - ?"
        self._execute(oldest, _KEEP_RESULTS)

    def get(self, key: str) -> str | None:
        row = self._execute("SELECT text, sum FROM results WHERE key = ?", key)
        if row is None or row[1] != digest((key, row[0])):
            return None
        return str(row[0])

    def put(self, key: str, text: str) -> None:
        insert = "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?)"
        self._execute(insert, key, time.time(), text, digest((key, text)))

    @property
    def usable(self) -> bool:
        return self._db is not None

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def _execute(self, statement: str, *values: object) -> Any:
        if self._db is None:
            return None
        try:
            return self._db.execute(statement, values).fetchone()
        except sqlite3.Error as error:
            self._give_up(error)
            if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
                # It holds nothing that cannot be computed again, and the next run starts afresh.
                with suppress(OSError):
                    self._path.unlink()
            return None

    def _give_up(self, error: Exception) -> None:
        self.close()
        self._warn(
            f"cannot save finished points in {self._path} ({error}), so this run will not resume "
            "if it is interrupted. XDG_CACHE_HOME chooses another folder."
        )
