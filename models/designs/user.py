"""Designs in users' files: loads them, and names the mistakes that are easy to make."""

import inspect
import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from hashlib import sha256
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar

from models.designs.base import Design
from models.designs.interface import DesignContext, DesignLog
from models.machine.context import Context
from models.machine.engine import DesignError, Steps
from models.machine.ledger import log_number
from models.params import ConfigError
from models.wal.log import Log

if TYPE_CHECKING:
    # mypy fails here if the simulator stops offering what designs were promised.
    _OFFERED: tuple[type[DesignContext], type[DesignLog]] = Context, Log

T = TypeVar("T")

REGISTERED: dict[str, type[Design]] = {}


class Checked(Design):
    """A user's design, with its answers checked."""

    def __init__(self, design: Design) -> None:
        if not hasattr(design, "log"):
            raise DesignError("__init__ must call super().__init__(log)")
        super().__init__(design.log)
        self.durable, self.logs_changes = design.durable, design.logs_changes
        self._design = design
        #: Where `commit` is defined, as `file:line`.
        code = getattr(design.commit, "__code__", None)
        self.commit_source = f"{code.co_filename}:{code.co_firstlineno}" if code else "commit"

    def insert(self, ctx: Context, size_bytes: int) -> Steps[int]:
        logs = self.log.logs
        before = [log.end for log in logs]
        end = yield from _generator("insert", self._design.insert(ctx, size_bytes))
        # A design may compress a record, but its end must be one that has been reserved since.
        number = log_number(end) if isinstance(end, int) else len(before)
        if number >= len(before) or not before[number] < end <= logs[number].end:
            raise DesignError(
                f"insert must return the end of the range that it reserved, and returned {end!r}"
            )
        if len(logs) > 1:
            ctx.record_ends[number] = end
        return end

    def commit(self, ctx: Context, position: int) -> Steps[None]:
        yield from _generator("commit", self._design.commit(ctx, position))
        ctx.record_ends.clear()


def _generator(method: str, steps: Steps[T]) -> Steps[T]:
    if not isinstance(steps, Generator):
        raise DesignError(f"{method} must be a generator; if it never waits, add `yield from ()`")
    return steps


@contextmanager
def registered(name: str, design: type[Design]) -> Iterator[None]:
    """Meanwhile, `load_design` finds a class that has no file under this name."""
    REGISTERED[name] = design
    try:
        yield
    finally:
        REGISTERED.pop(name, None)


def own_classes(design: type[Design]) -> list[type]:
    """The class and those of its bases that are not built in."""
    bases = (each for each in design.__mro__ if issubclass(each, Design))
    return [each for each in bases if not each.__module__.startswith("models.designs.")]


def source_files(design: type[Design]) -> set[str]:
    """The files or notebook cells that hold its own methods."""
    members = (member for each in own_classes(design) for member in vars(each).values())
    return {member.__code__.co_filename for member in members if inspect.isfunction(member)}


def describe_failure(path: str, error: BaseException) -> str:
    """An error in one line, with the last line of a user's file that it passed through."""
    files = source_files(REGISTERED[path]) if path in REGISTERED else {path}
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename in files]
    where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else path
    kind = "" if isinstance(error, ConfigError) else f"{type(error).__name__}: "
    return f"{where}: {kind}{error}"


@lru_cache(maxsize=64)
def run_file(path: str, source: bytes) -> type[Design]:
    import chardet

    # Keyed by content, so that a file which is edited in a running notebook is read again.
    module = ModuleType(f"pmwal_design_{sha256(source).hexdigest()[:16]}")
    module.__file__ = path
    sys.modules[module.__name__] = module
    try:
        text = source.decode(chardet.detect(source)["encoding"] or "utf-8")
        exec(compile(text, path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise ConfigError(describe_failure(path, error)) from error
    own = {
        value
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Design)
        and value.__module__ == module.__name__
    }
    leaves = [design for design in own if not own & set(design.__subclasses__())]
    if len(leaves) != 1:
        raise ConfigError(f"{path} defines {len(leaves)} subclasses of sim.Design, expected one")
    if inspect.isabstract(leaves[0]):
        missing = " and ".join(sorted(leaves[0].__abstractmethods__))
        raise ConfigError(f"{path}: {leaves[0].__name__} must define {missing}")
    return leaves[0]
