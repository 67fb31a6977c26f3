"""The reduced search of threads, and what threads can share."""

import random

import pytest

from crashsim import (
    Atomic,
    CheckError,
    Condition,
    CrashViolation,
    Lock,
    check,
    replay,
    run_threads,
)
from rust_core import Region

UNTIMED = {"max_seconds": None, "timeout": None}
WORDS = (0, 8, 64)


def random_script(rng):
    kinds = ["store"] * 3 + ["ntstore", "clwb", "clflush", "sfence", "ack", "ack", "load", "add"]
    script = [(rng.choice(kinds), rng.choice(WORDS)) for _ in range(rng.choice([2, 3, 3]))]
    if rng.random() < 0.4:
        start = rng.randrange(len(script))
        script.insert(rng.randint(start + 1, len(script)), ("release", 0))
        script.insert(start, ("acquire", 0))
    return script


def perform(mem, cell, lock, thread, seen, kind, at):
    """What a thread stores and acknowledges depends on all that it has `seen`."""
    if kind in ("store", "ntstore"):
        getattr(mem, kind)(at, bytes([thread * 16 + sum(seen) % 16]) * (16 if at == 0 else 8))
    elif kind in ("clwb", "clflush"):
        getattr(mem, kind)(at)
    elif kind == "sfence":
        mem.sfence()
    elif kind == "ack":
        mem.ack((thread, *seen))
    elif kind == "load":
        seen.append(mem.load(at, 1)[0] // 16)
    elif kind == "add":
        seen.append(cell.fetch_add(1))
    elif lock:
        getattr(lock, kind)()


def interleavings(scripts, is_held=False):
    if not any(scripts):
        yield []
    for index, script in enumerate(scripts):
        if script and not (script[0][0] == "acquire" and is_held):
            # A release takes no turn of its own.
            count = 2 if script[1:2] == [("release", 0)] else 1
            rest = [*scripts[:index], script[count:], *scripts[index + 1 :]]
            held = count == 1 and (is_held or script[0][0] == "acquire")
            for order in interleavings(rest, held):
                yield [(index + 1, script[0]), *order]


def compare(seed):
    """Returns whether the search was a reduced one."""
    rng = random.Random(seed)
    scripts = [random_script(rng) for _ in range(3)]
    options = {"model": ("word", "line", "eadr")[seed % 3], "size": 128, **UNTIMED}
    found, expected = set(), set()

    def program(mem):
        cell, lock = Atomic(0), Lock()

        def thread(number):
            seen = []
            for step in scripts[number - 1]:
                perform(mem, cell, lock, number, seen, *step)

        mem.store(72, b"before")
        run_threads(mem, *[lambda n=n: thread(n) for n in (1, 2, 3)])
        mem.ack("joined")

    def in_order(mem, order):
        cell, seen = Atomic(0), {1: [], 2: [], 3: []}
        mem.store(72, b"before")
        for number, step in order:
            perform(mem.thread(number), cell, None, number, seen[number], *step)
        mem.ack("joined")

    def into(sightings):
        return lambda mem, acked: sightings.add((tuple(acked), mem.load(0, 128)))

    report = check(program, into(found), **options)
    for order in interleavings(scripts):
        check(lambda mem, order=order: in_order(mem, order), into(expected), **options)
    assert report.exhaustive, scripts
    assert found == expected, scripts
    return "that cover all" in str(report)


@pytest.mark.parametrize("seed", [1, 2, 3, 5])
def test_the_reduced_search_sees_what_every_interleaving_shows(seed):
    assert compare(seed)


def appenders():
    """Each reserves a line under a lock, and fills it outside."""

    def program(mem):
        lock, order = Lock(), []

        def append(name):
            for _ in range(2):
                with lock:
                    order.append(name)
                    slot = len(order)
                mem.store(64 * slot, name.encode())
                mem.persist(64 * slot, 1)
                mem.ack((slot, name))

        run_threads(mem, *[lambda name=name: append(name) for name in "abc"])

    return program


def holds_what_was_acked(mem, acked):
    for slot, name in acked:
        assert mem.load(64 * slot, 1) == name.encode()


def test_three_appenders_of_two_records_are_searched_completely():
    report = check(appenders(), holds_what_was_acked, **UNTIMED)
    # The classes are the orders in which they take the lock.
    assert (report.exhaustive, report.schedules) == (True, 100 + 90)
    assert "not explored: races between threads through ordinary variables" in str(report)


def test_a_rare_order_of_acknowledgements_is_found_and_replays(tmp_path):
    def recover(mem, acked):
        assert acked != [(3, "c"), (2, "b"), (1, "a"), (6, "c"), (5, "b"), (4, "a")]

    assert not check(appenders(), recover, schedules=100).exhaustive
    with pytest.raises(CrashViolation):
        check(appenders(), recover, save=tmp_path / "rare.json", **UNTIMED)
    with pytest.raises(CrashViolation):
        replay(tmp_path / "rare.json", program=appenders(), recover=recover)


def test_an_order_that_a_plain_variable_rules_out_is_no_violation():
    def program(mem):
        done = []

        def writer():
            for line in range(5):
                mem.store(64 * line, b"\1")
            mem.persist(0, 1)
            done.append(True)

        def follower():
            for _ in range(5):
                mem.sfence()
            if done:
                mem.ack((0, "\1"))

        run_threads(mem, writer, follower)

    assert not check(program, holds_what_was_acked).exhaustive


def test_threads_that_spin_stay_a_sample():
    def program(mem):
        flag = Atomic(False)

        def waiter():
            while not flag.load():
                pass
            mem.ack((0, "a"))

        run_threads(mem, waiter, lambda: (mem.store(0, b"a"), mem.persist(0, 1), flag.store(True)))

    assert not check(program, holds_what_was_acked).all_schedules


def test_a_race_through_an_atomic_is_explored():
    def check_with(reserve):
        def program(mem):
            tail = Atomic(0)

            def append(name):
                slot = reserve(tail)
                mem.store(64 * slot, name.encode())
                mem.persist(64 * slot, 1)
                mem.ack((slot, name))

            run_threads(mem, lambda: append("a"), lambda: append("b"))

        return check(program, holds_what_was_acked)

    def racy(tail):
        tail.store((slot := tail.load()) + 1)
        return slot

    assert check_with(lambda tail: tail.fetch_add(1)).exhaustive
    assert check_with(lambda tail: 0 if tail.cas(0, 1) else 1).exhaustive
    with pytest.raises(CrashViolation):
        check_with(racy)


@pytest.mark.parametrize(
    ("fault", "error"), [(None, None), ("early", CrashViolation), ("blind", CheckError)]
)
def test_followers_wait_for_a_leader_on_a_condition(fault, error):
    def program(mem):
        condition, durable = Condition(), []

        def leader():
            mem.store(0, b"a")
            if fault != "early":
                mem.persist(0, 1)
            with condition:
                durable.append(True)
                condition.notify_all()

        def follower():
            with condition:
                condition.wait() if fault == "blind" else condition.wait_for(lambda: durable)
            mem.ack((0, "a"))

        run_threads(mem, leader, follower, follower)

    if error:
        with pytest.raises(error):
            check(program, holds_what_was_acked)
    else:
        assert check(program, holds_what_was_acked).exhaustive


def test_a_condition_needs_its_lock():
    with pytest.raises(RuntimeError, match="inside `with`"):
        Condition().wait()


@pytest.mark.parametrize("where", ["program", "thread", "recover", "nowhere"])
def test_a_store_to_another_region_gets_a_warning(where):
    other = Region(64)
    other.store(0, b"before the check")

    def stray(place):
        if place == where:
            other.store(0, b"x")

    def program(mem):
        mem.store(0, b"a")
        stray("program")
        run_threads(mem, lambda: stray("thread"))

    report = check(program, lambda mem, _: (mem.load(0, 1), stray("recover")))
    assert ["another region" in text for text in report.warnings] == [True] * (where != "nowhere")


def test_steps_without_memory_at_the_end_of_threads_keep_their_order():
    orders = set()

    def program(mem):
        lock, order = Lock(), []

        def enter(number):
            with lock:
                order.append(number)

        mem.store(0, b"a")
        run_threads(mem, *[lambda n=n: enter(n) for n in range(5)])
        mem.ack(tuple(order))

    assert check(program, lambda mem, acked: orders.update(acked), **UNTIMED).exhaustive
    assert len(orders) == 120
