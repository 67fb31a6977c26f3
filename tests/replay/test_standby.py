from bisect import bisect_right
from dataclasses import replace
from typing import get_args

import pytest

from models.designs import DESIGNS
from models.devices import PROFILE_NAMES, Block, Pmem, fixed_sync_profile, load_profile
from models.machine.accounts import PARTS
from models.machine.engine import DesignError
from models.replay.redo import Redo
from models.replay.standby import Replicated
from models.server.result import pool
from models.settings.config import MIB, Config, Host, Run, Workload
from models.settings.replay import NamedDevice, Replay, Standby
from models.settings.workloads import WORKLOADS
from models.simulate import settings_used, simulate

DELAY_NS = 50_000
DURABLE = [name for name, design in DESIGNS.items() if design.durable]
COLD = Replay(page_cache_bytes=MIB, prefetch="none")


def point(design="stock", device="optane-100", clients=8, transactions=200, replay=None, **standby):
    return Config(
        design,
        load_profile(device),
        WORKLOADS["tpcb"],
        clients,
        run=Run(transactions=transactions),
        standby=Standby(**standby),
        replay=replay or Replay(),
    )


def row(config):
    return pool([simulate(config, 0)])


class Witness:
    """Notes, outside the standby's own bookkeeping, what its device and its redo have done."""

    def __init__(self, monkeypatch, config):
        self.acknowledged, self.record_ends, self.applied_ns = [], [], []
        self.reached = {"write": [], "flush": []}
        standby_device = config.standby.wal_device

        def after(owner, name, note):
            real = getattr(owner, name)

            def call(device, *arguments):
                result = real(device, *arguments)
                if device.profile.name == standby_device:
                    note(result, *arguments)
                return result

            monkeypatch.setattr(owner, name, call)

        def after_steps(owner, name, note):
            real = getattr(owner, name)

            def call(this, ctx, *arguments):
                result = yield from real(this, ctx, *arguments)
                note(ctx.now, result, *arguments)
                return result

            monkeypatch.setattr(owner, name, call)

        written, flushed = self.reached.values()
        after(Block, "write", lambda done, _, start, size: written.append((done[1], start + size)))
        after(Block, "sync", lambda done, _: flushed.append((done[1], written[-1][1])))
        after(Pmem, "ntstore", lambda done, _, start, size: flushed.append((done, start + size)))
        after_steps(Replicated, "insert", lambda _, end, __: self.record_ends.append(end))
        after_steps(Replicated, "commit", lambda now, _, end: self.acknowledged.append((now, end)))
        after_steps(Redo, "apply_next", lambda now, _: self.applied_ns.append(now))
        simulate(config, 0)
        self.reached["apply"] = list(zip(self.applied_ns, sorted(self.record_ends), strict=False))

    def early(self, stage):
        """Commits that returned before news of that stage could have come back."""
        assert len(self.acknowledged) >= 200
        times, ends = zip((0, 0), *self.reached[stage], strict=True)
        return sum(
            ends[max(0, bisect_right(times, now_ns - DELAY_NS) - 1)] < end
            for now_ns, end in self.acknowledged
        )


@pytest.mark.parametrize("wait", ["write", "flush", "apply"])
@pytest.mark.parametrize("design", DURABLE)
def test_no_commit_is_acknowledged_before_the_standby_has_its_bytes(design, wait, monkeypatch):
    config = point(design, wait=wait, wal_device="sata-ssd", replay=COLD)
    witness = Witness(monkeypatch, config)
    stages = ["write", "flush", "apply"]
    for stage in stages:
        # The later stages show that the witness can tell.
        assert (witness.early(stage) > 0) == (stages.index(stage) > stages.index(wait))


def test_no_commit_is_acknowledged_before_a_mapped_receiver_has_fenced_it(monkeypatch):
    config = point(device="nvme", wait="flush", receiver="mapped", wal_device="optane-200")
    assert Witness(monkeypatch, config).early("flush") == 0


@pytest.mark.parametrize(("wait", "added_us"), [("write", 100), ("flush", 400), ("apply", 414)])
def test_one_client_waits_for_two_trips_the_sync_and_its_records(wait, added_us):
    disk = replace(fixed_sync_profile(300_000), open_ns=0)
    config = Config(
        "stock",
        disk,
        Workload(cpu_per_txn_ns=2e6),
        1,
        Host(
            wake_ns=0, switch_ns=0, wake_call_ns=0, copy_bytes_per_s=1e18, checksum_bytes_per_s=1e18
        ),
        run=Run(transactions=50),
        replay=Replay(prefetch="none", record_ns=7000, write_ns=0),
    )
    standby = Standby(wait=wait, message_ns=0, network_bandwidth_bytes_per_s=1e18)
    alone, replicated = row(config), row(replace(config, standby=standby))
    assert replicated["standby_wait_us"] == pytest.approx(added_us)
    assert replicated["latency_mean_us"] - alone["latency_mean_us"] == pytest.approx(added_us)
    assert replicated["other_us"] - alone["other_us"] == pytest.approx(added_us)
    assert replicated["standby_lag_us"] == pytest.approx(50 + 300 + 14)


@pytest.mark.parametrize("design", DURABLE)
def test_the_time_split_adds_up_and_littles_law_holds(design):
    config = replace(point(design, clients=24, transactions=600, wait="apply"), host=Host(cores=3))
    found = row(config)
    parts = [found[f"{part}_us"] for part in PARTS]
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(found["latency_mean_us"])
    assert 100 < found["standby_wait_us"] < found["other_us"]
    assert found["tps"] * found["latency_mean_us"] / 1e6 == pytest.approx(24, rel=0.05)


def test_slow_replay_limits_throughput_under_apply_and_grows_the_lag_under_flush():
    slow = Replay(prefetch="none", record_ns=50_000, read_ns=0, write_ns=0)
    limit_tps = 1e9 / (6 * 50_000)
    applied = row(point(wait="apply", replay=slow))
    assert applied["tps"] == pytest.approx(limit_tps, rel=0.03)
    assert applied["standby_replay_load"] == pytest.approx(1, abs=0.05)
    short, long = (row(point(wait="flush", replay=slow, transactions=n)) for n in (200, 1000))
    fast = row(point(wait="flush", transactions=1000))
    assert long["tps"] == pytest.approx(fast["tps"], rel=0.005)
    assert long["standby_replay_load"] == pytest.approx(long["tps"] / limit_tps, rel=0.03)
    assert long["standby_lag_us"] > 2 * short["standby_lag_us"]
    assert long["standby_lag_bytes"] > 2 * short["standby_lag_bytes"]


def test_prefetch_on_the_standby_speeds_up_the_primary():
    off, on = (
        row(point(clients=32, wait="apply", replay=replace(COLD, prefetch=how)))
        for how in ("none", "fadvise")
    )
    assert on["tps"] > 1.5 * off["tps"]


def test_a_slow_network_limits_the_bytes_that_are_logged():
    found = row(point(clients=32, wait="write", network_bandwidth_bytes_per_s=1e6))
    assert found["tps"] * found["wal_bytes_per_txn"] == pytest.approx(1e6, rel=0.12)


def test_a_mapped_receiver_saves_the_two_system_calls():
    calls, mapped = (
        row(point(clients=1, transactions=50, wait="flush", receiver=how))["standby_wait_us"]
        for how in ("file", "mapped")
    )
    profile = load_profile("optane-100")
    saved_us = (profile.write_call_ns + profile.sync_call_ns) / 1e3
    assert calls - mapped == pytest.approx(saved_us, rel=0.02)


def test_without_a_standby_its_settings_change_nothing():
    plain = point()
    other = replace(plain, standby=Standby(network_delay_ns=1e6), replay=COLD)
    assert simulate(plain, 0) == simulate(other, 0)
    assert not [column for column in row(plain) if "standby" in column]
    assert "standby.network_delay" not in settings_used(plain)
    assert {"standby.network_delay", "replay.read"} <= settings_used(point(wait="apply"))


def test_an_asynchronous_commit_waits_for_no_standby():
    assert simulate(point("no-wal", wait="apply"), 0) == simulate(point("no-wal"), 0)


def test_waiting_for_the_standby_does_not_hide_a_missing_flush(monkeypatch):
    monkeypatch.setattr(DESIGNS["flush-per-commit"], "commit", DESIGNS["no-wal"].commit)
    with pytest.raises(DesignError, match="not all durable"):
        simulate(point("flush-per-commit", wait="flush"), 0)


def test_a_standby_can_use_every_profile():
    assert get_args(NamedDevice) == ("same", *PROFILE_NAMES)
