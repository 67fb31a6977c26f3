"""Takes each flush, fence, sync and wait out of the built-in designs, and checks what is left."""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path

import pytest

import crashsim
import sim
from models.designs import DESIGNS
from models.designs.aio import Aio
from models.designs.flush_per_commit import FlushPerCommit
from models.designs.flush_per_insert import FlushPerInsert
from models.designs.mapped_file_switch import MappedFileSwitch
from models.designs.mapped_files import MappedFiles
from models.designs.stock import Stock
from models.designs.streaming import Streaming
from models.wal.buffers import NvBuffer
from models.wal.group_commit import GroupCommit
from models.wal.io_queue import IoQueue
from models.wal.log import Log

ROOT = Path(__file__).parents[2]
#: The calls that a mutant must exist for. Waits for a lock are left out: they cannot be skipped.
GUARDS = re.compile(
    r"_?(flush|fence|sync|persist|finished|watch|sleep_until|wait(?!_for_release)\w*|sync_and_wait)"
)
BUFFERED = {"aio.direct": False}
OUTSIDE = {"wal.flush_in_lock": False}
DELAY = {"wal.commit_delay": "10us"}
WORKER = {"aio.backend": "worker"}

# The method, the call and which of several in it, a design that uses it, its settings, the advice.
NEEDED = [
    (Stock.flush, "self.sync", 0, "stock", {}, "missing sync"),
    (Stock.sync, "ctx.sync", 0, "stock", {}, "missing sync"),
    (Stock.evict, "self.log.wait_for_inserts", 0, "stock", {}, "missing wait"),
    (GroupCommit.commit, "log.wait_for_inserts", 0, "stock", {}, "missing wait"),
    (GroupCommit.commit, "log.wait_for_inserts", 0, "mapped-files", {}, "missing wait"),
    (GroupCommit.commit, "log.wait_for_inserts", 0, "mapped-file-switch", {}, "missing wait"),
    (GroupCommit.commit, "self._flush", 0, "stock", {}, "missing store"),
    (MappedFiles.sync, "ctx.fence", 0, "mapped-files", {}, "missing fence"),
    (MappedFiles.evict, "self.log.wait_for_inserts", 0, "mapped-files", {}, "missing wait"),
    (MappedFiles.evict, "ctx.fence", 0, "mapped-files", {}, "missing fence"),
    (MappedFileSwitch.flush, "ctx.flush", 0, "mapped-file-switch", {}, "missing flush"),
    (MappedFileSwitch.flush, "ctx.fence", 0, "mapped-file-switch", {}, "missing fence"),
    (FlushPerCommit.commit, "self.log.wait_for_inserts", 0, "flush-per-commit", {}, "missing wait"),
    (FlushPerCommit.commit, "ctx.flush", 0, "flush-per-commit", {}, "missing flush"),
    (FlushPerCommit.commit, "ctx.fence", 0, "flush-per-commit", {}, "missing fence"),
    (FlushPerInsert.insert, "ctx.persist", 0, "flush-per-insert", {}, "missing flush"),
    (FlushPerInsert.insert, "ctx.persist", 1, "flush-per-insert", OUTSIDE, "missing flush"),
    (FlushPerInsert.insert, "log.finished", 0, "flush-per-insert", OUTSIDE, "early"),
    (FlushPerInsert.commit, "self.log.wait_for_inserts", 0, "flush-per-insert", {}, "early"),
    (Log.wait_for_inserts, "self._wait_for_insert", 0, "stock", {}, "missing wait"),
    (Log.wait_for_inserts, "ctx.wait_until", 0, "flush-per-insert", OUTSIDE, "early"),
    (Log._wait_for_insert, "ctx.watch", 0, "stock", {}, "missing wait"),
    (Log._wait_for_insert, "ctx.watch", 1, "stock", {}, "missing wait"),
    (NvBuffer.prepare, "ctx.wait", 0, "flush-per-commit", {}, "overwritten"),
    (NvBuffer._zero, "ctx.wait", 0, "flush-per-commit", {}, "?"),
    (Streaming.commit, "ctx.cpu", 0, "streaming", {}, "missing wait"),
    (Streaming.commit, "ctx.fence", 0, "streaming", {}, "missing fence"),
    (Streaming.commit, "ctx.sleep_until", 0, "streaming", {}, "early"),
    (Aio.commit, "self.queue.wait_durable", 0, "aio", {}, "early"),
    (Aio.evict, "self.queue.wait_written", 0, "aio", {}, "overwritten"),
    (Aio.write, "log.wait_for_inserts", 0, "aio", {}, "missing wait"),
    (Aio.write, "queue.wait_written", 0, "aio", {}, "?"),
    (IoQueue.wait_written, "self._wait", 0, "aio", {}, "overwritten"),
    (IoQueue.wait_written, "ctx.wait_until", 0, "aio", BUFFERED | WORKER, "overwritten"),
    (IoQueue.wait_durable, "self._sync_and_wait", 0, "aio", BUFFERED, "missing sync"),
    (IoQueue.wait_durable, "self._wait", 0, "aio", {}, "early"),
    (IoQueue._sync_and_wait, "self._wait", 0, "aio", BUFFERED, "?"),
    (IoQueue._sync_and_wait, "self._sync", 0, "aio", BUFFERED, "missing sync"),
    (IoQueue._sync_and_wait, "self._wait", 1, "aio", BUFFERED, "early"),
    (IoQueue._wait, "ctx.wait_for_io", 0, "aio", {}, "early"),
    (IoQueue._wait, "ctx.sleep_until", 0, "aio", WORKER, "early"),
    (Stock.write, "self.sync", 0, "stock", {}, "?"),
    (GroupCommit.commit, "log.wait_for_inserts", 1, "stock", DELAY, "?"),
    (FlushPerInsert.commit, "ctx.fence", 0, "flush-per-insert", {}, "?"),
    (Streaming.commit, "ctx.cpu", 1, "streaming", {}, "?"),
]


def calls(tree, name):
    found = [n for n in ast.walk(tree) if isinstance(n, ast.Call) and ast.unparse(n.func) == name]
    return sorted(found, key=lambda node: node.lineno)


def skipped(result=None):
    yield from ()
    return result


def remove(monkeypatch, method, name, nth):
    """Replaces the method by one without that call. A loop that waited with it goes too."""
    tree = ast.parse(textwrap.dedent(inspect.getsource(method)))
    ast.increment_lineno(tree, method.__code__.co_firstlineno - 1)
    call = calls(tree, name)[nth]
    for loop in ast.walk(tree):
        if isinstance(loop, ast.While) and any(call in ast.walk(s) for s in loop.body[-1:]):
            if isinstance(loop.body[-1], ast.Expr):
                loop.test = ast.Constant(False)
    stub = "skipped()"
    if "wait_for_insert" in name:
        stub = f"skipped({ast.unparse(call.args[-1])})"
    elif name == "self._sync":
        stub = "int(ctx.now)"
    vars(call).update(vars(ast.parse(stub, mode="eval").body) | {"lineno": call.lineno, "end_lineno": call.lineno})
    module, scope = sys.modules[method.__module__], {}
    code = compile(ast.fix_missing_locations(tree), module.__file__, "exec")
    exec(code, vars(module) | {"skipped": skipped}, scope)
    owner = getattr(module, method.__qualname__.partition(".")[0])
    monkeypatch.setattr(owner, method.__name__, scope[method.__name__])
