"""Carries a design's class, such as one from a notebook's cell, to the workers."""

import inspect
import io
import linecache
import pickle
import sys
from contextlib import ExitStack
from types import CodeType
from typing import Any

import cloudpickle

from models.designs import Design
from models.designs.user import own_classes, source_files
from sim.common.digest import digest
from sim.common.errors import InputError

#: By the digest of their packed form. Unpacking a class in the process that defined it would cut
#: its methods off from their cell's globals, so that process uses the class itself.
_CLASSES: dict[str, type[Design]] = {}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps each function's file name, which cloudpickle drops and a crash report needs."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, CodeType):
            return _code, (*self.dispatch_table[CodeType](value), value.co_filename)
        return super().reducer_override(value)


def _code(make: type[CodeType], arguments: tuple[Any, ...], file: str) -> CodeType:
    return make(*arguments).replace(co_filename=file)


def pack(design: type) -> bytes:
    """The class with the globals that it uses, and its source lines for reports."""
    if not issubclass(design, Design):
        raise InputError(f"{design.__name__} is no subclass of sim.Design")
    if inspect.isabstract(design):
        missing = " and ".join(sorted(design.__abstractmethods__))
        raise InputError(f"{design.__name__} must define {missing}")
    # Python adds `__annotations__` to a class at its first use, which would change the digest.
    for each in own_classes(design):
        inspect.getmembers(each)
    names = {each.__module__ for each in own_classes(design)} & sys.modules.keys()
    sources = {file: linecache.getlines(file) for file in sorted(source_files(design))}
    stream = io.BytesIO()
    with ExitStack() as stack:
        # By value, since a worker may lack the module, or hold it as it was before a reload.
        for name in names - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        try:
            _Pickler(stream).dump((design, sources))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"{design.__name__} uses a global or a class attribute that cannot be sent to "
                f"workers ({error}): make that in __init__"
            ) from None
    _CLASSES[digest(stream.getvalue())] = design
    return stream.getvalue()


def unpack(packed: bytes) -> type[Design]:
    key = digest(packed)
    if key in _CLASSES:
        return _CLASSES[key]
    loaded: tuple[type[Design], dict[str, list[str]]] = pickle.loads(packed)
    design, sources = loaded
    for file, lines in sources.items():
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return design


def swept_class(key: str, name: str) -> type[Design]:
    """The class that this process packed with that digest."""
    if key not in _CLASSES:
        raise InputError(f"the {name} exists only in the Python session that swept it")
    return _CLASSES[key]
