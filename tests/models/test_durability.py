"""No commit is acknowledged early, judged from the device's calls and not by the ledger."""

from bisect import bisect_right

import pytest

from models.designs import DESIGNS
from models.machine import context, ledger
from models.simulate import simulate
from models.wal.log import Log


def no_rerun(*span):
    """A run that records spans is never repeated over a whole segment."""


class Witness:
    """Notes when each record was copied, what reached the device when, and each commit."""

    def __init__(self, monkeypatch, design):
        self.records, self.commits, self.durable, self.unsynced = [], [], [], []
        copies = {}

        def after(owner, name, note):
            original = getattr(owner, name)

            def spy(*args, **options):
                result = original(*args, **options)
                note(result, *args)
                return result

            monkeypatch.setattr(owner, name, spy)

        after(Log, "reserve", lambda _, log, ctx, size: copies.update({ctx: []}))
        for name in ("copy", "stage", "store"):
            after(context.Context, name, lambda _, ctx, *args: copies[ctx].append(ctx.now))
        start_device = context.start_device

        def watched_device(profile, seed):
            device = start_device(profile, seed)
            if design.needs_pmem:
                after(device, "flush", self.reached)
                after(device, "ntstore", self.reached)
            else:
                after(device, "write_direct", lambda done, *args: self.reached(done[1], *args))
                after(device, "write", lambda _, *args: self.unsynced.append(args))
                after(device, "sync", self.synced)
            return device

        witness = self

        class Watched(design):
            def insert(self, ctx, size_bytes):
                end = yield from super().insert(ctx, size_bytes)
                witness.records.append((end - (size_bytes + 7 & -8), end, copies[ctx]))
                return end

            def commit(self, ctx, position):
                yield from super().commit(ctx, position)
                witness.commits.append((position, ctx.now))

        monkeypatch.setattr(context, "start_device", watched_device)
        monkeypatch.setitem(DESIGNS, "watched", Watched)
        monkeypatch.setattr(ledger.Ledger, "durable", lambda self, now, position: float("inf"))

    def reached(self, done_ns, issued_ns, offset, size_bytes):
        self.durable.append((offset, offset + size_bytes, issued_ns, done_ns))

    def synced(self, times, now_ns):
        while self.unsynced:
            self.reached(times[1], *self.unsynced.pop())

    def early_commits(self):
        ends, durable_by, latest_ns = [], [], 0
        for start, end, copies in sorted(self.records):
            near = [op for op in self.durable if op[0] < end and start < op[1]]
            for byte, copied_ns in ((start, copies[0]), (end - 1, copies[-1])):
                times = [done for a, b, at, done in near if a <= byte < b and at >= copied_ns]
                latest_ns = max(latest_ns, min(times, default=float("inf")))
            ends.append(end)
            durable_by.append(latest_ns)
        assert len(self.commits) > 100
        return sum(durable_by[bisect_right(ends, end) - 1] > now for end, now in self.commits)


BUSY = {"clients": 24, "workload__cpu_per_txn": 5000, "host__round_trip": 0, "host__cores": 16}
BUSY |= {"run__transactions": 130, "run__warmup": 1}
SMALL_BUFFER = {"workload": "insert-1k", "workload__records": 5, "wal__buffer_size": 65536}
CASES = [(name, {}) for name, design in DESIGNS.items() if design.durable] + [
    ("stock", {"device": "nvme", "wal__commit_delay": 20_000}),
    ("stock", {"device": "nvme", **SMALL_BUFFER}),
    ("mapped-files", SMALL_BUFFER),
    ("flush-per-insert", {"wal__flush_in_lock": False}),
    ("mapped-file-switch", {"device__page_size": 4096}),
    ("aio", {"device": "nvme", "aio__pad_partial": True, "aio__max_in_flight": 3}),
    ("aio", {"device": "nvme", "aio__backend": "worker", "aio__direct": False}),
    ("aio", {"device": "nvme", "aio__backend": "posix", "aio__pad_partial": True}),
    ("aio", {"device": "nvme", **SMALL_BUFFER}),
    ("aio", {"device": "nvme", "aio__direct": False, **SMALL_BUFFER}),
    ("aio", {"device": "nvme", "aio__direct": False, "aio__pad_partial": True}),
]


@pytest.mark.parametrize(("name", "settings"), CASES)
def test_no_commit_is_acknowledged_before_its_bytes_are_durable(
    config, monkeypatch, name, settings
):
    witness = Witness(monkeypatch, DESIGNS[name])
    simulate(config("watched", **BUSY | settings), 1, no_rerun)
    assert witness.early_commits() == 0


@pytest.mark.parametrize("name", ["stock", "flush-per-commit", "flush-per-insert"])
def test_the_witness_catches_a_commit_that_does_not_wait_for_inserts(config, monkeypatch, name):
    def careless(log, ctx, target):
        yield from ()
        return log.end

    monkeypatch.setattr(Log, "wait_for_inserts", careless)
    witness = Witness(monkeypatch, DESIGNS[name])
    simulate(
        config("watched", **BUSY, workload="insert-1k", workload__record_size=30_000), 1, no_rerun
    )
    assert witness.early_commits() > 0
