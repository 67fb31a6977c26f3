"""What `--design` names: a built-in design, or a user's file or class with its contents."""

import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from models.designs import DESIGNS, Design, load_design
from models.designs.user import registered
from sim.common.digest import digest
from sim.common.errors import InputError
from sim.config.design_classes import pack, unpack
from sim.config.plan import Choice
from sim.config.sources import missing, path_of

CLASS_PREFIX = "class "
#: The user's modules that designs import, as this process first saw them.
_IMPORTED: dict[Path, str] = {}


@dataclass(frozen=True)
class DesignSource:
    """A design as it was when the sweep began."""

    #: A built-in name, an absolute path, or `CLASS_PREFIX` and a class's name.
    name: str
    needs_pmem: bool
    durable: bool
    #: A packed class or a file's contents, and a digest of that and of the modules that a file of
    #: the user's imports.
    text: bytes = b""
    digest: str = ""

    @property
    def label(self) -> str:
        return self.name.removeprefix(CLASS_PREFIX) if self.is_class else Path(self.name).stem

    @property
    def is_class(self) -> bool:
        return self.name.startswith(CLASS_PREFIX)

    @contextmanager
    def loadable(self) -> Iterator[str]:
        """A name under which `load_design` finds it in this process."""
        if self.is_class:
            with registered(self.name, unpack(self.text)):
                yield self.name
        elif self.digest:
            with self._file() as path:
                yield str(path)
        else:
            yield self.name

    def load(self) -> type[Design]:
        with self.loadable() as name:
            return load_design(name)

    @contextmanager
    def _file(self) -> Iterator[Path]:
        """A user's file, or a copy of it if it was edited since or is not on this machine."""
        path = Path(self.name)
        with ExitStack() as stack:
            if not path.is_file() or path.read_bytes() != self.text:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / path.name
                path.write_bytes(self.text)
            if file_digest(path) != self.digest:
                raise InputError(
                    f"this worker has other copies of the modules that {path.name} imports: make "
                    "them the same, and restart any Dask workers"
                )
            yield path


def find_design(choice: Choice) -> DesignSource:
    if isinstance(choice.inline, type):
        return class_source(choice.inline)
    if choice.name in DESIGNS:
        design = DESIGNS[choice.name]
        return DesignSource(choice.name, design.needs_pmem, design.durable)
    path = path_of(choice)
    if not os.path.isfile(path):
        raise missing("design", choice, DESIGNS)
    path = path.resolve()
    design = load_design(str(path))
    text = path.read_bytes()
    return DesignSource(str(path), design.needs_pmem, design.durable, text, file_digest(path))


def class_source(design: type[Design]) -> DesignSource:
    for name, built_in in DESIGNS.items():
        if design is built_in:
            return find_design(Choice(name))
    packed = pack(design)
    name = CLASS_PREFIX + design.__name__
    return DesignSource(name, design.needs_pmem, design.durable, packed, digest(packed))


def file_digest(path: Path) -> str:
    """Of a design file and of every module of the user's own that it imports, however deep.

    Every word on a line that imports is taken for a module's name. One too many does no harm.
    """
    installed = tuple(sysconfig.get_paths()[key] for key in ("stdlib", "purelib", "platlib"))
    files = [path]
    for file in files:
        lines = re.findall(r"(?m)^.*\bimport(?:_module)?\b.*", file.read_text("utf-8", "replace"))
        for module in set(re.findall(r"\w+", " ".join(lines))) - {"sim", "models", "crashsim"}:
            spec = PathFinder.find_spec(module, [str(path.parent), *sys.path])
            if spec is None or (spec.origin or "").startswith(installed):
                continue
            folders = spec.submodule_search_locations or ()
            found = [each for folder in folders for each in sorted(Path(folder).rglob("*.py"))]
            files += [f for f in found or map(Path, filter(None, [spec.origin])) if f not in files]
    digests = {file: digest(file.read_bytes()) for file in files}
    for helper in files[1:]:
        if _IMPORTED.setdefault(helper, digests[helper]) != digests[helper]:
            raise InputError(
                f"{helper} has changed since {path.name} imported it, and Python still holds the "
                "old one: restart Python or the notebook's kernel, and restart any Dask workers"
            )
    return digest(sorted(digests.values()))
