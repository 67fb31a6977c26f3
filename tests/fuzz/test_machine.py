"""`CrashMachine` and the strategies, as a user would use them."""

import pytest
from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidDefinition
from hypothesis.stateful import rule, run_state_machine_as_test

import crashsim
from crashsim.strategies import Crash, crashes, models, payloads
from rust_core import Region

QUICK = settings(
    max_examples=20,
    stateful_step_count=12,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


class Stack(crashsim.CrashMachine):
    """A count at 0, and one byte for each item from 64 on."""

    fault = None

    def create(self, mem):
        return mem

    def open(self, mem):
        if self.fault != "recovery trusts the cache":
            mem.persist(0, 1)
        if self.fault == "recovery is not atomic":
            count = mem.load(0, 1)
            mem.store(0, b"\0")
            mem.store(0, count)
            mem.persist(0, 1)
        return mem

    def read(self, mem):
        return list(mem.load(64, mem.load(0, 1)[0]))

    @rule(item=st.integers(1, 255))
    def push(self, item):
        mem, count = self.structure, len(self.state)
        durable = self.fault != "lazy, and says so"
        with self.operation([*self.state, item], durable=durable):
            mem.store(64 + count, bytes([item]))
            if self.fault != "count before item":
                mem.persist(64 + count, 1)
            mem.store(0, bytes([count + (self.fault != "wrong with no crash")]))
            if durable and self.fault != "count not flushed":
                mem.persist(0, 1)


def run(**attributes):
    run_state_machine_as_test(type("Variant", (Stack,), attributes), settings=QUICK)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"fault": "lazy, and says so"},
        {"fault": "count before item", "model": "eadr"},
        {"fault": "recovery trusts the cache", "process_crashes": False},
    ],
    ids=str,
)
def test_a_correct_structure_passes(attributes):
    run(**attributes)


@pytest.mark.parametrize(
    ("fault", "note"),
    [
        ("count before item", "power fails at step"),
        ("count not flushed", "power fails"),
        ("recovery is not atomic", "in that recovery"),
        ("recovery trusts the cache", "the process dies"),
    ],
)
def test_a_fault_is_caught_and_its_crash_is_named(fault, note):
    with pytest.raises(AssertionError, match="recovery found") as caught:
        run(fault=fault)
    assert note in "\n".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("count before item", "missing flush.*: the store at .* line at offset 64"),
        ("count not flushed", "missing flush and fence: the store at .* before the ack"),
        ("recovery trusts the cache", "must persist what it reads"),
    ],
)
def test_a_failure_gets_the_report_of_check(fault, advice):
    with pytest.raises(crashsim.CrashViolation, match=advice) as caught:
        run(fault=fault)
    (lost,) = caught.value.lost
    assert "test_machine.py:" in lost.source
    assert "mem.store(" in str(caught.value)


class Transactions(crashsim.CrashMachine):
    """Two copies of 40 lines, and a root. The last line is flushed, but not fenced in time."""

    size = 8192

    def create(self, mem):
        return mem

    def open(self, mem):
        mem.persist(0, 1)
        return mem

    def read(self, mem):
        start = 64 + 2560 * mem.load(0, 1)[0]
        return [mem.load(start + 64 * line, 64) for line in range(40)]

    @rule(value=st.integers(1, 255))
    def write(self, value):
        mem, lines = self.structure, [bytes([value]) * 64] * 40
        root = 1 - mem.load(0, 1)[0]
        with self.operation(lines):
            for line, data in enumerate(lines):
                mem.sfence()
                mem.store(64 + 2560 * root + 64 * line, data)
                mem.clwb(64 + 2560 * root + 64 * line)
            mem.store(0, bytes([root]))
            mem.persist(0, 1)


@pytest.mark.parametrize("seed", range(4))
def test_one_long_transaction_shows_its_missing_fence_in_a_short_report(seed):
    machine = Transactions()
    machine._tell = print
    machine.seed_trials(seed)
    machine.write(7)
    with pytest.raises(crashsim.CrashViolation, match="missing fence") as caught:
        machine._survives_crashes_in_the_step()
    assert max(map(len, str(caught.value).splitlines())) < 450


def test_shrinking_ends_when_its_time_is_up(monkeypatch):
    def examples(seconds):
        monkeypatch.setattr("crashsim._shrinking.SHRINK_SECONDS", seconds)
        created = []
        create = {"create": lambda _, mem: created.append(1) or mem, "fault": "count before item"}
        shrinking = settings(QUICK, phases=[Phase.generate, Phase.shrink])
        with pytest.raises(crashsim.CrashViolation, match="missing flush"):
            run_state_machine_as_test(type("Variant", (Stack,), create), settings=shrinking)
        return len(created)

    assert examples(-1) < examples(3600)


class Pages(crashsim.CrashMachine):
    """Shadow paging with a root of two words, which a crash can tear."""

    size = 16384

    def create(self, mem):
        return mem

    open = create

    def read(self, mem):
        return mem.load(0, 1) == mem.load(8, 1)

    @rule(page=payloads(min_size=8192, max_size=8192))
    def write(self, page):
        mem = self.structure
        root = bytes([1 - mem.load(0, 1)[0]])
        with self.operation(True):
            mem.store(4096, page)
            mem.persist(4096, len(page))
            mem.store(0, root)
            mem.store(8, root)
            mem.persist(0, 16)


def test_a_fault_in_the_short_commit_of_a_long_operation_is_caught():
    with pytest.raises(AssertionError, match="recovery found False"):
        run_state_machine_as_test(Pages, settings=QUICK)


def test_some_crash_comes_at_each_step_of_long_work():
    mem = Region(4096)
    mem.store(0, b"\1" * 2800)
    drawn = (Crash(percent, seed) for percent in range(101) for seed in range(4))
    assert {crash.apply(mem, since=0).clock for crash in drawn} == set(range(351))
    assert Crash(100, seed=3).apply(mem, since=0, until=300).clock == 300


def test_a_machine_that_ignores_the_crashed_memory_does_not_pass():
    with pytest.raises(AssertionError, match="only their argument"):
        run(open=lambda self, mem: self.structure)


def test_a_wrong_result_needs_no_crash():
    with pytest.raises(AssertionError, match="with no crash"):
        run(fault="wrong with no crash")


def test_an_operation_that_raises_has_no_effect():
    machine = Stack()
    with pytest.raises(KeyError), machine.operation([1]):
        raise KeyError
    assert machine.state == []


def test_a_machine_without_rules_is_refused():
    with pytest.raises(InvalidDefinition, match="no rule"):
        run(push=None)


@QUICK
@given(crashes(), models(), payloads(min_size=1, max_size=24))
def test_a_drawn_crash_leaves_a_possible_image(crash, model, data):
    mem = Region(64, model)
    mem.store(0, data)
    crashed = crash.apply(mem, since=0)
    assert crashed.load(0, 64) in set(mem.rewind(crashed.clock).crash_images())
    assert 1 <= len(data) <= 24


def test_a_crash_shrinks_to_a_power_cut_after_the_work():
    assert find(crashes(), lambda _: True, settings=settings(database=None)) == Crash(100, 0, False)
