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
    (MappedFiles.evict, "ctx.fence", 0, "mapped-files", {}, "fence"),
    (MappedFileSwitch.flush, "ctx.flush", 0, "mapped-file-switch", {}, "missing flush"),
    (MappedFileSwitch.flush, "ctx.fence", 0, "mapped-file-switch", {}, "missing fence"),
    (
        FlushPerCommit.commit,
        "self.log.wait_for_inserts",
        0,
        "flush-per-commit",
        {},
        "wait_for_inserts",
    ),
    (FlushPerCommit.commit, "ctx.flush", 0, "flush-per-commit", {}, "missing flush"),
    (FlushPerCommit.commit, "ctx.fence", 0, "flush-per-commit", {}, "missing fence"),
    (FlushPerInsert.insert, "ctx.persist", 0, "flush-per-insert", {}, "missing flush"),
    (FlushPerInsert.insert, "ctx.persist", 1, "flush-per-insert", OUTSIDE, "missing flush"),
    (FlushPerInsert.insert, "log.finished", 0, "flush-per-insert", OUTSIDE, "early"),
    (FlushPerInsert.commit, "self.log.wait_for_inserts", 0, "flush-per-insert", {}, "early"),
    (Log.wait_for_inserts, "self._wait_for_insert", 0, "stock", {}, "missing wait"),
    (Log.wait_for_inserts, "ctx.wait_until", 0, "flush-per-insert", OUTSIDE, "early"),
    (Log._wait_for_insert, "ctx.watch", 0, "stock", {}, "[Ww]ait"),
    (Log._wait_for_insert, "ctx.watch", 1, "stock", {}, "missing wait"),
    (NvBuffer.prepare, "ctx.wait", 0, "flush-per-commit", {}, "overwritten"),
    (Streaming.commit, "ctx.cpu", 0, "streaming", {}, "missing wait"),
    (Streaming.commit, "ctx.fence", 0, "streaming", {}, "missing fence"),
    (Streaming.commit, "ctx.sleep_until", 0, "streaming", {}, "early"),
    (Aio.commit, "self.queue.wait_durable", 0, "aio", {}, "early"),
    (Aio.evict, "self.queue.wait_written", 0, "aio", {}, "overwritten"),
    (Aio.write, "log.wait_for_inserts", 0, "aio", {}, "missing wait"),
    (IoQueue.wait_written, "self._wait", 0, "aio", {}, "overwritten"),
    (IoQueue.wait_written, "ctx.wait_until", 0, "aio", BUFFERED | WORKER, "overwritten"),
    (IoQueue.wait_durable, "self._sync_and_wait", 0, "aio", BUFFERED, "missing sync"),
    (IoQueue.wait_durable, "self._wait", 0, "aio", {}, "early"),
    (IoQueue._sync_and_wait, "self._sync", 0, "aio", BUFFERED, "missing sync"),
    (IoQueue._sync_and_wait, "self._wait", 1, "aio", BUFFERED, "early"),
    (IoQueue._wait, "ctx.wait_for_io", 0, "aio", {}, "early"),
    (IoQueue._wait, "ctx.sleep_until", 0, "aio", WORKER, "early"),
    (Log.publish_progress, "self.finished", 0, "stock", {}, "missing wait"),
    (IoQueue.blocker, "self._in_the_way", 0, "aio", {}, "overwritten"),
]
# docs/designs.md says why each of these is there all the same.
REDUNDANT = [
    (Stock.write, "self.sync", 0, "stock", {}),
    (GroupCommit.commit, "log.wait_for_inserts", 1, "stock", DELAY),
    (FlushPerInsert.commit, "ctx.fence", 0, "flush-per-insert", {}),
    (Streaming.commit, "ctx.cpu", 1, "streaming", {}),
    (IoQueue._sync_and_wait, "self._in_the_way", 0, "aio", BUFFERED),
]
# Without one of these its loop never ends. The first two go with `_in_the_way` above; the last
# waits for a checkpoint to free the ring, and a check knows nothing of checkpoints.
LOOPS = [
    (Aio.write, "queue.wait_written", 0),
    (IoQueue._sync_and_wait, "self._wait", 0),
    (NvBuffer._zero, "ctx.wait", 0),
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
        last = loop.body[-1] if isinstance(loop, ast.While) else None
        if isinstance(last, ast.Expr) and call in ast.walk(last):
            loop.test = ast.Constant(False)
    stub = "skipped()"
    if "wait_for_insert" in name:
        stub = f"skipped({ast.unparse(call.args[-1])})"
    stub = {"self._sync": "int(ctx.now)", "self._in_the_way": "int()"}.get(name, stub)
    vars(call).update(
        vars(ast.parse(stub, mode="eval").body) | {"lineno": call.lineno, "end_lineno": call.lineno}
    )
    module, scope = sys.modules[method.__module__], {}
    code = compile(ast.fix_missing_locations(tree), module.__file__, "exec")
    exec(code, vars(module) | {"skipped": skipped}, scope)
    owner = getattr(module, method.__qualname__.partition(".")[0])
    monkeypatch.setattr(owner, method.__name__, scope[method.__name__])


def label(case):
    return f"{case[0].__qualname__}-{case[1]}-{case[2]}-{case[3]}"


@pytest.mark.parametrize("case", NEEDED, ids=label)
def test_a_design_fails_without_a_call_that_it_needs(monkeypatch, case):
    method, name, nth, design, settings, advice = case
    remove(monkeypatch, method, name, nth)
    with pytest.raises(crashsim.CrashViolation) as caught:
        sim.check_design(design, settings=settings)
    assert re.search(advice, caught.value.advice[0])


@pytest.mark.parametrize("case", REDUNDANT, ids=label)
def test_a_design_is_safe_without_a_redundant_call(monkeypatch, case):
    method, name, nth, design, settings = case
    remove(monkeypatch, method, name, nth)
    assert sim.check_design(design, settings=settings, device="pmem").all_states


def test_every_flush_fence_sync_and_wait_is_listed():
    listed = {(m.__qualname__, name, nth) for m, name, nth, *_ in NEEDED + REDUNDANT + LOOPS}
    found = set()
    for path in [*ROOT.glob("models/designs/*.py"), *ROOT.glob("models/wal/*.py")]:
        classes = [
            n for n in ast.parse(path.read_text("utf-8")).body if isinstance(n, ast.ClassDef)
        ]
        for owner, method in ((each, member) for each in classes for member in each.body):
            for name in {ast.unparse(n.func) for n in ast.walk(method) if isinstance(n, ast.Call)}:
                if GUARDS.fullmatch(name.rpartition(".")[2]):
                    sites = range(len(calls(method, name)))
                    found |= {(f"{owner.name}.{method.name}", name, nth) for nth in sites}
    assert len(found) > 30
    assert found - listed == set()
