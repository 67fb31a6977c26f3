"""Faults that no missing flush or fence shows, and their sound twins."""

import pytest

import crashsim
import sim
from models.devices import load_profile
from models.machine.context import Machine
from models.machine.engine import Scheduler
from models.settings.config import Config, Workload


class TwoLogs(sim.Design):
    """A transaction's changes are in one log, and its commit record is in another."""

    needs_pmem = True
    waits = sim.setting(True, "Whether a commit waits for its dependencies.")

    def __init__(self, log):
        super().__init__(log)
        self.logs, self.lock, self.ends = [log], sim.Lock("append"), {}
        self.logs += [log.add_log() for _ in range(3)]

    def insert(self, ctx, size_bytes):
        ends = self.ends.setdefault(ctx.client, [])
        yield from ctx.lock(self.lock)
        start, end = self.logs[(len(ends) - ctx.client) % 4].reserve(ctx, size_bytes)
        ctx.store(start, end)
        ctx.unlock(self.lock)
        ends.append(end)
        return end

    def commit(self, ctx, position):
        ctx.release_rows()
        for end in self.ends.pop(ctx.client) + (ctx.depends_on if self.waits else []):
            ctx.flush(self.log.log_of(end).start, end)
        yield from ctx.fence()


class Daemon(sim.Design):
    """Inserters write, and a daemon syncs."""

    short_bytes = sim.setting(0, "How far before the record's end `insert` points.")
    sleep_ns = sim.setting(0, "How long a commit sleeps, in place of waiting.")

    def __init__(self, log):
        super().__init__(log)
        self.lock, self.work, self.synced = sim.Lock("append"), sim.Signal(), sim.Signal()
        self.written = self.durable = log.end
        log.spawn("syncer", self.sync)

    def insert(self, ctx, size_bytes):
        yield from ctx.lock(self.lock)
        start, end = self.log.reserve(ctx, size_bytes)
        ctx.write(start, end)
        yield from ctx.catch_up()
        self.written = end
        ctx.notify(self.work)
        ctx.unlock(self.lock)
        return end - int(self.short_bytes)

    def commit(self, ctx, position):
        if self.sleep_ns:
            yield from ctx.sleep(self.sleep_ns)
        while not self.sleep_ns and self.durable < position:
            yield from ctx.wait(self.synced)

    def sync(self, ctx):
        while True:
            while (end := self.written) == self.durable:
                yield from ctx.wait(self.work)
            yield from ctx.sync()
            self.durable = end
            ctx.notify(self.synced)


def test_dependencies_include_a_transactions_records_in_other_logs():
    with pytest.raises(crashsim.CrashViolation, match="missing wait for a dependency"):
        sim.check_design(TwoLogs, settings={"design.waits": False})
    assert sim.check_design(TwoLogs, runs=24).all_states


def test_a_long_sleep_is_no_wait():
    assert sim.check_design(Daemon, device="block", runs=8).all_states
    with pytest.raises(crashsim.CrashViolation, match="early acknowledgement"):
        sim.check_design(Daemon, device="block", settings={"design.sleep": "20ms"})


def test_an_insert_that_points_into_its_record_is_refused():
    with pytest.raises(crashsim.CheckError, match="must return the end of its record"):
        sim.check_design(Daemon, device="block", settings={"design.short": 8})


def test_leaving_out_a_fence_does_not_slow_the_store_to_a_tail():
    def time_ns(fences):
        config = Config("mine", load_profile("optane-100"), Workload(), 1)
        ctx = Machine(Scheduler(config.host, 0), config.device, 0, 0).new_process("client")
        for start in range(0, 10_240, 1024):
            ctx.cpu(2000)
            ctx.ntstore(start, start + 1024)
            if fences == 2:
                list(ctx.fence())
            ctx.store(-64, -56)
            ctx.flush(-64, -56)
            list(ctx.fence())
        return ctx.now

    assert time_ns(fences=1) <= time_ns(fences=2)
