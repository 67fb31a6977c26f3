"""What processes cost each other: moved cache lines, wake-ups and the mapping lock."""

from dataclasses import replace
from random import Random

import pytest

from models.designs import DESIGNS
from models.machine.coherence import SharedLine
from models.machine.engine import Lock, Process, Scheduler, Signal
from models.server.result import pool
from models.settings.config import MIB, Host, Workload
from models.simulate import simulate

HOST = Host(atomic_ns=100, local_atomic_ns=5, switch_ns=1000, wake_call_ns=3000, wake_ns=7000)
SHORT = {
    "workload": Workload(cpu_per_txn_ns=5000, statements=1, records=4, record_size_bytes=72),
    "host__round_trip": 0,
}


def run(*bodies, host=HOST):
    """Runs each generator function as a process, and returns when each ended."""
    scheduler, ended = Scheduler(host, 0), {}

    def steps(process, body):
        yield from body(process)
        ended[process] = process.now
        scheduler.running = len(ended) < len(bodies)

    processes = [Process(scheduler, str(number)) for number in range(len(bodies))]
    for process, body in zip(processes, bodies, strict=True):
        process.start(steps(process, body))
    scheduler.run()
    return [ended[process] for process in processes]


def row(config):
    return pool([simulate(config, 1)])


def test_a_line_costs_a_transfer_only_if_another_core_had_it():
    scheduler, line = Scheduler(HOST, 0), SharedLine()
    a, b = Process(scheduler, "a"), Process(scheduler, "b")
    steps = [(a, "atomic"), (a, "atomic"), (a, "read"), (b, "read"), (b, "read"), (a, "atomic")]
    costs_ns = []
    for number, (process, operation) in enumerate(steps):
        process.now = number * 1000
        getattr(process, operation)(line)
        costs_ns.append(process.now - number * 1000)
    assert costs_ns == [100, 5, 0, 100, 0, 100]


def test_a_line_goes_to_one_writer_at_a_time():
    line = SharedLine()

    def write(process):
        process.atomic(line)
        yield from ()

    assert run(*[write] * 4) == [100, 200, 300, 400]


@pytest.mark.parametrize("design", DESIGNS)
def test_the_price_of_a_transfer_matters_only_between_cores(config, design):
    def slowdown(**settings):
        settings |= SHORT | {"wal__zero_pages": False, "run__transactions": 200}
        near, far = (row(config(design, **settings, host__atomic=ns))["tps"] for ns in (50, 250))
        return near / far

    assert slowdown(clients=1) == pytest.approx(1, abs=0.001)
    assert slowdown(clients=4, host__cores=1) == pytest.approx(1, abs=0.001)
    assert slowdown(clients=4) > 1.01


@pytest.mark.parametrize(
    ("slept_ns", "call_ns", "wake_ns"), [(50_000, 3000, 8000), (1, 1000, 1000)]
)
def test_a_waker_pays_for_each_sleeper_in_turn_and_less_if_they_hardly_slept(
    slept_ns, call_ns, wake_ns
):
    signal = Signal()

    def sleeper(process):
        yield from process.wait(signal)

    def waker(process):
        process.cpu(slept_ns)
        yield from process.catch_up()
        process.notify(signal)

    host = replace(HOST, idle_after_ns=50_000)
    ended_ns = [each - slept_ns for each in run(sleeper, sleeper, waker, host=host)]
    assert ended_ns == [wake_ns, call_ns + wake_ns, 2 * call_ns]


@pytest.mark.parametrize("holder_pauses", [True, False])
def test_a_release_costs_the_same_whether_or_not_its_holder_ran_ahead(holder_pauses):
    lock = Lock("lock")

    def holder(process):
        yield from process.lock(lock)
        process.cpu(50_000)
        if holder_pauses:
            yield from process.catch_up()
        process.unlock(lock)
        yield from process.catch_up()

    def waiter(process):
        process.cpu(1000)
        yield from process.lock(lock)

    # The holder takes the line twice, and the waiter takes it back.
    released_ns = 50_000 + 2 * 100
    holder_ns, waiter_ns = run(holder, waiter)
    assert holder_ns == released_ns + 3000
    assert waiter_ns == pytest.approx(released_ns + 8000 + 100, abs=100)


def test_page_faults_under_the_mapping_lock_stop_a_second_client(config):
    def speedup(page_size):
        settings = SHORT | {"device__page_size": page_size, "run__transactions": 200}
        settings["workload"] = replace(
            SHORT["workload"], record_size_bytes=8000, cpu_per_txn_ns=2e4
        )
        points = (config("mapped-file-switch", "nvdimm", clients=n, **settings) for n in (1, 2))
        one, two = (row(point)["tps"] for point in points)
        return two / one

    assert speedup(4096) < 1.3 < 1.6 < speedup(2 * MIB)


@pytest.mark.parametrize("setting", ["wal__staging", "host__commit"])
def test_streaming_pays_for_staging_and_for_its_commit(config, setting):
    points = (config("streaming", clients=1, **SHORT, **{setting: ns}) for ns in (0, 1000))
    free, costly = (row(point)["latency_mean_us"] for point in points)
    assert costly - free == pytest.approx(5 if setting == "wal__staging" else 1, abs=0.01)


def test_no_mix_of_settings_loses_a_wake_up_or_a_commit(config):
    random = Random(1)
    for _ in range(60):
        workload = Workload(
            cpu_per_txn_ns=random.choice([0, 2000, 50_000]),
            records=random.choice([0, 1, 5]),
            record_size_bytes=random.choice([24, 1000, 8192, 100_000]),
            hot_rows=random.choice([0, 0, 2]),
            statements=1,
        )
        settings = {
            "host__cores": random.choice([1, 2, 18]),
            "host__atomic": random.choice([0, 40, 300]),
            "host__round_trip": random.choice([0, 5000]),
            "wal__insert_locks": random.choice([1, 2, 8]),
            "wal__buffer_size": random.choice([65536, 16 * MIB]),
            "wal__checkpoint_size": random.choice([MIB, 1024 * MIB]),
            "device__page_size": random.choice([4096, 2 * MIB]),
            "run__from_checkpoint": random.random() < 0.3,
            "run__transactions": 40,
            "run__warmup": 1,
        }
        design, clients = random.choice(list(DESIGNS)), random.choice([2, 3, 20])
        point = config(design, "nvdimm", workload, clients, **settings)
        # The simulator raises on a deadlock or an early commit. Recording spans keeps a run short.
        assert simulate(point, 1, lambda *span: None).tps > 0
