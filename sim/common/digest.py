"""Hashes that are the same in every process: of settings, and of the code that uses them."""

import dataclasses
import functools
import hashlib
import json
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from sim.common.install import version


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


def digest_files(folder: Path) -> str:
    """Of the code and the device profiles under a folder."""
    files = sorted([*folder.rglob("*.py"), *folder.rglob("*.toml")])
    return digest([(file.relative_to(folder).as_posix(), file.read_bytes()) for file in files])


#: Changes with any edit to the models or their profiles. Nothing else computes a replication. It
#: is taken at import, so that it describes the code which this process has loaded.
SOURCE_DIGEST = digest([version(), digest_files(Path(__file__).resolve().parents[2] / "models")])


@functools.cache
def code_digest() -> str:
    """`SOURCE_DIGEST`, and the libraries that order events and draw random numbers."""
    libraries = [metadata.version(name) for name in ("numpy", "simpy")]
    return digest([SOURCE_DIGEST, libraries, sys.version_info[:2]])
