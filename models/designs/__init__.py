"""The built-in designs, and designs in users' files."""

from pathlib import Path

from models.designs.aio import Aio
from models.designs.base import Design
from models.designs.flush_per_commit import FlushPerCommit
from models.designs.flush_per_insert import FlushPerInsert
from models.designs.mapped_file_switch import MappedFileSwitch
from models.designs.mapped_files import MappedFiles
from models.designs.no_wal import NoWal
from models.designs.own_settings import setting
from models.designs.stock import Stock
from models.designs.streaming import Streaming
from models.designs.user import REGISTERED, describe_failure, run_file
from models.params import ConfigError

__all__ = ["DESIGNS", "Design", "describe_failure", "load_design", "setting"]

DESIGNS: dict[str, type[Design]] = {
    "stock": Stock,
    "mapped-files": MappedFiles,
    "flush-per-insert": FlushPerInsert,
    "flush-per-commit": FlushPerCommit,
    "mapped-file-switch": MappedFileSwitch,
    "aio": Aio,
    "streaming": Streaming,
    "no-wal": NoWal,
}


def load_design(name: str) -> type[Design]:
    """A built-in design, or the one that a Python file defines. The file is run."""
    if name in DESIGNS:
        return DESIGNS[name]
    if name in REGISTERED:
        return REGISTERED[name]
    if not name.endswith(".py"):
        raise ConfigError(f"unknown design {name!r}; expected FILE.py or {', '.join(DESIGNS)}")
    try:
        source = Path(name).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read the design {name}: {error.strerror}") from error
    return run_file(name, source)
