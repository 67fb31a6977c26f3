"""Finished simulations, kept in the user's cache folder so that an interrupted run resumes.

A result is filed under a digest of all that it depends on, so it can be missing but never stale.
SQLite makes each entry atomic under a kill and under several runs at once.
"""

import dataclasses
import functools
import hashlib
import json
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from sim.common.install import version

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


def digest(value: object, known: dict[int, str] | None = None) -> str:
    """A hash of plain data and dataclasses that is the same in every process.

    `known` remembers digests by identity, so that a trace shared by many points is hashed once.
    The caller keeps those objects alive.
    """

    def plain(item: Any) -> object:
        if dataclasses.is_dataclass(item) and not isinstance(item, type):
            if known is not None and id(item) in known:
                return known[id(item)]
            fields = [getattr(item, field.name) for field in dataclasses.fields(item)]
            found = digest([type(item).__qualname__, fields], known)
            if known is not None:
                known[id(item)] = found
            return found
        if isinstance(item, Mapping):
            return dict(item)
        if hasattr(item, "tobytes"):
            return [str(getattr(item, "dtype", "")), hashlib.sha256(item.tobytes()).hexdigest()]
        if isinstance(item, bytes):
            return hashlib.sha256(item).hexdigest()
        if callable(item) and "<" not in item.__qualname__:
            return f"{item.__module__}.{item.__qualname__}"
        raise TypeError(f"no digest for a {type(item).__name__}")

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()


def _digest_source() -> str:
    root = Path(__file__).resolve().parents[2]
    files = sorted(
        path
        for package in ("models", "sim")
        for pattern in ("*.py", "*.toml")
        for path in (root / package).rglob(pattern)
    )
    return digest([version(), [(p.relative_to(root).as_posix(), p.read_bytes()) for p in files]])


#: Changes with any edit to the models, their profiles or the code that drives them. It is taken at
#: import, so that it describes the code which this process has loaded.
SOURCE_DIGEST = _digest_source()


@functools.cache
def code_digest() -> str:
    """`SOURCE_DIGEST`, and the libraries that order events and draw random numbers."""
    libraries = [metadata.version(name) for name in ("numpy", "simpy")]
    return digest([SOURCE_DIGEST, libraries, sys.version_info[:2]])
