"""Advice names the real fault, and obeying it cures that."""

import random
import re
import sys
from contextlib import contextmanager
from dataclasses import replace

import pytest

from crashsim import CrashViolation, check, run_threads
from crashsim._logs import workloads
from crashsim._logs.catalog import MUTANTS
from crashsim._logs.smallest_case import WORKLOADS, hunt
from rust_core import _calling

SITE = r"at (\S+:\d+)"


def violation(program, recover, **options):
    with pytest.raises(CrashViolation) as caught:
        check(program, recover, **options)
    return caught.value


def read_advice(found):
    """The site before which the first advice asks for something, and what it asks for."""
    text = found.advice[0]
    if not text.startswith("missing"):
        return None
    source = re.search(SITE, text)[1]
    stores = [store for store in found.lost if store.source.startswith(source)]
    lines = {at for s in stores for at in range(s.offset // 64 * 64, s.offset + s.size, 64)}
    site = re.search(rf"before the \w+ (?:by thread \d+ )?{SITE}", text)[1]
    steps = [("flush", line) for line in sorted(lines)] * ("needs a clwb" in text)
    return site, steps + [("sfence", 0)] * ("an sfence" in text)


def random_steps(rng):
    """Payloads, each with a flag or an ack, and with flushes and fences left out at random."""
    steps = []
    for slot in range(3):
        data, kind = 256 * slot + rng.choice([0, 56]), rng.choice(["store", "ntstore"])
        steps.append((kind, data, 16))
        careful = [("flush", data, 1), ("flush", data + 15, 1), ("sfence", 0, 0)]
        steps += [step for step in careful if rng.random() < 0.6]
        steps.append(rng.choice([("store", 256 * slot + 128, 8), ("ack", data, 0)]))
    return steps


@pytest.mark.parametrize("seed", range(40))
def test_obeying_the_advice_cures_a_random_program(seed):
    steps = random_steps(random.Random(seed))
    payloads = [at for _, at, size in steps if size == 16]

    def program(mem):
        calls = {"flush": "clwb({})", "sfence": "sfence()", "ack": "ack({})"}
        lines = [
            "mem." + calls.get(kind, f"{kind}({{}}, bytes([1] * {size}))").format(at)
            for kind, at, size in steps
        ]
        exec(compile("\n".join(lines), "program", "exec"), {"mem": mem})

    def recover(mem, acked):
        for at in payloads:
            if at in acked or mem.load(at // 256 * 256 + 128, 1) == b"\1":
                assert mem.load(at, 16) == b"\1" * 16

    # Each payload can lack a flush of each of its lines, and a fence.
    for _ in range(3 * len(payloads) + 1):
        try:
            report = check(program, recover)
            break
        except CrashViolation as found:
            site, extra = read_advice(found)
            line = int(site.removeprefix("program:"))
            steps[line - 1 : line - 1] = [(kind, at, 0) for kind, at in extra]
    assert report.exhaustive


def test_obeying_the_advice_cures_each_mutant_that_lacks_a_flush_or_a_fence(monkeypatch):
    obeyed = []
    for name, mutant in MUTANTS.items():
        case = replace(WORKLOADS[mutant.workload], log_format=mutant.formats[0])
        with pytest.raises(CrashViolation) as caught:
            case.check(name, mutant.policies[0], "word")
        if not (advice := read_advice(caught.value)):
            continue
        with monkeypatch.context() as patch, obeying(patch, *advice):
            try:
                case.check(name, mutant.policies[0], "word")
            except CrashViolation as other:
                same = [(found.advice[0], found.lost) for found in (other, caught.value)]
                assert same[0] != same[1], name
        obeyed.append(name)
    assert {"commit-flush", "commit-fence", "streamed-without-fence"} <= set(obeyed)


@contextmanager
def obeying(patch, site, steps):
    """Runs `steps` on the current call's memory, whenever the line at `site` is about to run."""
    file, _, line = site.rpartition(":")
    current = []

    def obey():
        for kind, at in steps:
            current[-1].clwb(at) if kind == "flush" else current[-1].sfence()

    def noting(function, place):
        def call(*args):
            args = list(args)
            current[:] = [args[place]]
            if file.endswith(".rs"):
                args[place] = _calling(args[place], file, int(line), obey)
            return function(*args)

        return call

    def trace(frame, event, _):
        if event == "line" and frame.f_lineno == int(line):
            obey()
        return trace if frame.f_code.co_filename.endswith(file) else None

    patch.setattr(workloads, "_program", noting(workloads._program, 3))
    patch.setattr(workloads, "_recover", noting(workloads._recover, 2))
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


@pytest.mark.parametrize("name", ["old-page-replayed", "successor-revived"])
def test_a_revived_record_is_called_stale(name):
    (advice,) = hunt(name, "word").violation.advice
    assert advice.startswith("stale bytes came back")
    start, end = map(int, re.search(r"bytes (\d+)\.\.(\d+)", advice).groups())
    assert 0 < start < end < 512  # a record, and not the zeroing of the whole log
    assert "Clear all" in advice
    assert "epoch" in advice


@pytest.mark.parametrize("cure", [None, "writer", "reader"])
def test_only_the_reader_can_cure_a_read_before_durable(cure):
    def program(mem):
        def grow():
            mem.store(0, b"\2")
            if cure == "writer":
                mem.clflush(0)
            mem.persist(0, 1)

        def put():
            at = 128 * mem.load(0, 1)[0]
            mem.store(at + 64, b"k")
            mem.persist(at + 64, 1)
            if cure == "reader":
                mem.persist(0, 1)
            mem.ack()

        run_threads(mem, grow, put)

    def recover(mem, acked):
        assert not acked or mem.load(320, 1) != b"k" or mem.load(0, 1) == b"\2"

    if cure == "reader":
        assert check(program, recover).exhaustive
    else:
        advice = violation(program, recover).advice[0]
        assert re.match(r"read before durable: the load by thread 2 at \S+test_advice.py", advice)
        assert "a clwb of the line at offset 0, then an sfence" in advice


def test_an_expectation_from_a_variable_is_not_blamed_on_a_fence():
    expected = {}

    def program(mem):
        mem.store(0, b"\1")
        mem.persist(0, 1)
        expected["value"] = b"\1"

    def recover(mem, acked):
        assert mem.load(0, 1) == expected["value"]

    (advice,) = violation(program, recover).advice
    assert advice.startswith("not promised yet")
    assert "from a variable" in advice


def test_a_crash_and_an_error_in_resume_are_said_to_be_there():
    def recover(mem, acked):
        assert mem.load(64, 1) <= mem.load(0, 1)

    def resume(mem, _):
        mem.store(0, b"\1")
        mem.store(64, b"\1")
        mem.persist(0, 65)

    def program(mem):
        mem.store(128, b"\1")

    assert "crash 2: power cut in `resume`" in str(violation(program, recover, resume=resume))
    found = violation(program, recover, resume=lambda *_: 1 / 0)
    assert str(found).startswith("`resume` failed")
    assert "`resume` cannot go on" in found.advice[0]
