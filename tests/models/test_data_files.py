"""Data files against closed forms, a brute-force buffer pool, and real scans."""

import re
from collections import OrderedDict
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

import sim
from models import accuracy
from models.data.layout import Table, layout_of, pool_share, residency
from models.devices import Block, BlockProfile, load_profile
from models.params import ConfigError, key_of
from models.settings.config import GIB, KIB, MIB, PAGE_BYTES, Workload
from models.simulate import settings_used, simulate
from sim.common.workers import open_workers
from sim.inputs.waldump import read_waldump
from sim.validation.cold_scans import compare

ROOT = Path(__file__).parents[2]
LATENCY_NS = 500_000
#: Only its latency counts.
DISK = BlockProfile(
    read_latency_ns=LATENCY_NS,
    write_latency_ns=LATENCY_NS,
    read_bandwidth_bytes_per_s=1e15,
    write_bandwidth_bytes_per_s=1e15,
    queue_depth=64,
    read_queue_depth=64,
    contention=0,
    read_contention=0,
    p99_ratio=1,
    p999_ratio=1,
)
SCATTERED = Workload(records=1, table_size_bytes=512 * MIB, cpu_per_txn_ns=20_000)


@pytest.fixture
def run(config):
    """`data.device` is `same` unless told, and names without a section are of `data`."""

    def simulated(device="nvme", workload="tpcb", clients=8, **settings):
        named = {k if "__" in k else f"data__{k}": v for k, v in settings.items()}
        length = {"run__transactions": 40} if workload in ("scan", "prewarm", "checkpoint") else {}
        named = {"data__device": "same", **length, **named}
        return simulate(config("stock", device, workload, clients, **named), 1)

    return simulated


@pytest.mark.parametrize(("write_share", "cycle"), [(1, 10_000), (0.3, 10_000), (1, 500), (1, 100)])
def test_the_long_run_state_is_that_of_a_real_pool(write_share, cycle):
    hot, cold, capacity, length = Table(100, 1, changed=False), Table(1000, 1), 300, 40_000
    random, pool = Random(1), OrderedDict()
    misses = dirty_victims = checkpointed = 0
    for number in range(1, length + 1):
        uses = {
            -1 - random.randrange(100): False,
            random.randrange(1000): random.random() < write_share,
        }
        for page, changes in uses.items():
            misses += page >= 0 and page not in pool
            pool[page] = pool.pop(page, False) or changes
            if len(pool) > capacity:
                dirty_victims += pool.popitem(last=False)[1]
        if number % cycle == 0:
            checkpointed += sum(pool.values())
            pool = OrderedDict.fromkeys(pool, False)
    share = pool_share(cold, residency([hot, cold], 0, capacity), write_share, cycle)
    assert 1 - share.blocks / cold.blocks == pytest.approx(misses / length, abs=0.01)
    assert share.dirty_victims == pytest.approx(dirty_victims / misses, abs=0.03)
    assert share.checkpointed == pytest.approx(checkpointed / (length // cycle), rel=0.1)


def test_a_miss_costs_a_read_and_the_write_of_its_victim(run):
    columns = run(DISK, SCATTERED, 1, direct=True, bgwriter_rate=0).columns
    misses = columns["misses_per_txn"]
    assert misses == pytest.approx(1 - 128 / 512, abs=0.05)
    assert columns["backend_writes_per_txn"] == pytest.approx(misses, rel=0.02)
    assert columns["data_read_bytes_per_txn"] == pytest.approx(misses * PAGE_BYTES, rel=0.01)
    assert columns["data_us"] == pytest.approx(2 * misses * LATENCY_NS / 1e3, rel=0.03)


@pytest.mark.parametrize("method", ["worker", "io_uring"])
def test_aio_hides_the_victims_write_but_not_in_postgres_18(run, method):
    def waits(**settings):
        columns = run(
            DISK, SCATTERED, 1, direct=True, io_method=method, bgwriter_rate=0, **settings
        ).columns
        return columns["data_us"] * 1e3 / LATENCY_NS / columns["misses_per_txn"]

    assert waits() == pytest.approx(1, abs=0.05)
    assert waits(async_writes=False) == pytest.approx(2, abs=0.05)


def test_the_page_cache_serves_the_misses_that_fit_in_it(run):
    def reads(size_bytes):
        columns = run("nvme", SCATTERED, page_cache=size_bytes, read_ahead=0).columns
        return columns["data_read_bytes_per_txn"] / PAGE_BYTES

    assert reads(GIB) == 0
    assert reads(256 * MIB) == pytest.approx(0.5, abs=0.06)


def test_the_background_writer_takes_what_its_rate_allows(run):
    result = run("nvme", SCATTERED, bgwriter_rate=10_000)
    columns = result.columns
    assert columns["bgwriter_writes_per_txn"] * result.tps == pytest.approx(10_000, rel=0.1)
    written = columns["bgwriter_writes_per_txn"] + columns["backend_writes_per_txn"]
    assert written == pytest.approx(columns["misses_per_txn"], rel=0.02)


def test_the_checkpointer_writes_each_page_that_had_an_image_and_syncs(config):
    point = config(
        "stock",
        "nvme",
        SCATTERED,
        data__device="nvme",
        data__buffer_pool=GIB,
        wal__checkpoint_size=MIB,
    )
    spans = []
    result = simulate(point, 1, lambda *span: spans.append(span))
    images = result.wal_bytes / result.transactions / PAGE_BYTES
    assert result.columns["misses_per_txn"] == 0
    assert result.columns["checkpoint_writes_per_txn"] == pytest.approx(images, rel=0.06)
    syncs = sum(span[:2] == ("data device", "sync") for span in spans)
    assert syncs == pytest.approx(result.wal_bytes / MIB, abs=1.5)


def test_a_checkpointer_that_falls_behind_says_so(run):
    settings = {"buffer_pool": GIB, "wal__checkpoint_size": 64 * MIB, "direct": True}
    assert (
        run("nvme", SCATTERED, data__device="ebs-gp3", **settings).columns["checkpoint_shortfall"]
        > 0.2
    )
    assert run("nvme", SCATTERED, 1, **settings).columns["checkpoint_shortfall"] == 0


def test_read_only_transactions_dirty_nothing(run):
    columns = run(workload__read_only_share=1.0).columns
    assert columns["misses_per_txn"] > 1
    assert columns["data_write_bytes_per_txn"] == columns["backend_writes_per_txn"] == 0


def test_a_bulk_load_halves_a_drive_that_it_shares_with_the_wal(run):
    slow = replace(load_profile("nvme"), write_bandwidth_bytes_per_s=2e8)
    settings = {"run__transactions": 48, "workload__cpu_per_txn": 1e5}
    apart = run(slow, "bulk-load", 4, data__device="nvme", **settings)
    assert apart.tps * MIB == pytest.approx(2e8, rel=0.1)
    assert run(slow, "bulk-load", 4, **settings).tps * MIB == pytest.approx(1e8, rel=0.1)


def test_a_short_run_is_lengthened_until_the_tables_device_holds_it_back(run):
    settings = {"direct": True, "io_method": "io_uring", "preallocate": True}
    result = run(
        "nvme",
        Workload(record_size_bytes=8000),
        4,
        data__device="hdd",
        run__transactions=20,
        **settings,
    )
    # Unhindered it would run at 15,000 tps. The disk takes 82 writes a second, of 16 pages at most.
    assert result.transactions > 20
    assert result.tps < 82 * 16 * 1.5


def test_a_table_that_fits_in_dirty_memory_never_waits_for_write_back(run):
    assert run(data__device="hdd").tps == pytest.approx(run(data__device="nvme").tps, rel=0.02)


@pytest.mark.parametrize("shared", [False, True])
def test_reads_hold_up_writes_only_in_a_shared_queue(shared):
    disk = Block(replace(DISK, queue_depth=1, read_queue_depth=1, shared_queue=shared), 0)
    disk.write_direct(0, 0, 4096)
    disk.write_direct(0, 4096, 4096)
    assert disk.read(0, 4096) // LATENCY_NS == (3 if shared else 1)
    assert disk.write_direct(0, 8192, 4096)[1] // LATENCY_NS == (4 if shared else 2)


@pytest.mark.parametrize(
    ("settings", "pages_in_flight"),
    [
        ({"merge_size": 8 * KIB}, 1),
        ({}, 16),
        ({"io_method": "worker"}, 3 * 16),
        ({"io_method": "io_uring", "in_flight": 4}, 4 * 16),
        # The default pool lets a stream pin 94 pages.
        ({"io_method": "io_uring"}, 5 * 16),
        ({"io_method": "io_uring", "buffer_pool": GIB}, 16 * 16),
    ],
)
def test_a_direct_pass_follows_littles_law(run, settings, pages_in_flight):
    result = run(DISK, "prewarm", 1, direct=True, prewarm="read", **settings)
    assert result.tps * 128 == pytest.approx(pages_in_flight * 1e9 / LATENCY_NS, rel=0.06)


def test_the_kernel_reads_ahead_only_for_buffered_scans(run):
    def tps(**settings):
        return run(DISK, "scan", 1, read_ahead=2 * MIB, **settings).tps

    warm = tps(workload__table_size=GIB)
    assert warm > tps() > 0.8 * warm > 4 * tps(direct=True)
    assert tps(workload__table_size=GIB, warm=False) == tps()
    assert tps(workload__table_size=MIB) == pytest.approx(1e9 / 500_000)


def test_a_mapping_that_must_grow_is_slower_than_calls_and_a_preallocated_one_faster(run):
    def data_us(**settings):
        return run("optane-100", "insert-1k", 1, bgwriter_rate=0, **settings).columns["data_us"]

    assert data_us(access="mapped") > data_us()
    assert data_us(access="mapped", preallocate=True) < data_us(preallocate=True)


def test_reading_in_place_is_slower_than_a_pool_that_fits_and_faster_than_one_that_misses(run):
    def columns(**settings):
        return run("optane-100", workload__read_only_share=1.0, **settings).columns

    in_place = columns(access="in-place")
    assert in_place["misses_per_txn"] == 0
    assert columns(buffer_pool=GIB)["data_us"] == 0 < in_place["data_us"] < columns()["data_us"]


def test_a_listing_gives_its_tables():
    trace = read_waldump(ROOT / "tests/data/inputs/waldump-pg15-tpcb.txt")[0]
    uses, born, numbers = set(), set(), iter(trace.transaction_records)
    for transaction in range(trace.transaction_count):
        for _ in trace.transaction(transaction).record_bytes:
            for block, flags in trace.references(next(numbers)):
                uses.add((transaction, block))
                born |= {block} if flags & 8 else set()
    layout, old = layout_of(Workload(trace=trace)), [b for _, b in uses if b not in born]
    assert sum(t.uses_per_txn for t in layout.tables) * trace.totals.commits == pytest.approx(
        len(old)
    )
    assert max(t.blocks for t in layout.tables) == max(block % (1 << 32) for block in old) + 1


def test_any_combination_runs_and_repeats(config):
    random = Random(3)
    choices = {
        "data__device": ["same", "hdd", "optane-100"],
        "data__io_method": ["sync", "worker", "io_uring"],
        "data__direct": [False, True],
        "data__buffer_pool": [128 * KIB, 16 * GIB],
        "data__page_cache": [MIB, 8 * GIB],
        "data__in_flight": [1, 16],
        "data__merge_size": [8 * KIB, 24 * KIB],
        "host__cores": [1, 18],
        "workload__read_only_share": [0.0, 0.5],
        "workload__records": [1, 5],
        "wal__checkpoint_size": [MIB, GIB],
    }
    for _ in range(40):
        settings = {key: random.choice(values) for key, values in choices.items()}
        workload = random.choice(["tpcb", "bulk-load", "scan", "prewarm", "checkpoint"])
        point = config("aio", "nvme", workload, 3, run__transactions=20, **settings)
        # A run that records spans is never lengthened.
        first, second = (simulate(point, 1, lambda *span: None) for _ in range(2))
        assert first == second
        assert sum(first.parts_ns.values()) == first.latency_ns > 0
        assert min(first.columns.values()) >= 0


@pytest.mark.parametrize(
    "base", [{"data__device": "none"}, {"data__direct": True}, {"data__device": "cxl"}]
)
def test_a_setting_that_is_said_to_be_unused_changes_nothing(config, base):
    base = {"data__device": "nvme", "run__transactions": 50, **base}
    point = config(**base)
    changed = {
        f"data__{key_of(field)}": 2 * value + 8192
        for field, value in vars(point.data).items()
        if type(value) in (int, float) and f"data.{key_of(field)}" not in settings_used(point)
    }
    assert changed
    assert simulate(config(**base, **changed), 1) == simulate(point, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"workload": "scan", "data__device": "none"}, "set data.device"),
        ({"workload": "scan", "workload__records": 0}, "workload.records"),
        ({"access": "mapped"}, "nvme, a block device"),
        ({"merge_size": 10_000}, "multiple of 8KiB"),
    ],
)
def test_what_cannot_be_simulated_is_refused(run, settings, message):
    with pytest.raises(ConfigError, match=message):
        run(**settings)


def test_a_verdict_is_told_the_misses_of_data_files():
    def misses(base, **settings):
        named = {f"data.{key}": value for key, value in settings.items()}
        return accuracy.known_misses("stock", "block", base, 8, named)

    assert misses("hdd", device="none") == []
    assert misses("hdd", device="nvme") == [accuracy.MISSES["C3"], accuracy.DATA_FILES_MISS]
    assert misses("hdd", device="same", direct=True)[1:] == [accuracy.HARD_DISK_MISS]


def test_a_sweep_that_logs_nothing_has_charts_and_no_word_of_page_images():
    results = sim.sweep(
        design="stock",
        workload="scan",
        clients=1,
        settings={"data.device": "nvme"},
        jobs=1,
        resume=False,
    )
    assert sim.plot_write_amplification(results).axes
    assert "checkpoint_size" not in sim.summary(results)


def test_a_pass_cannot_be_replayed():
    with pytest.raises(ValueError, match="nothing to replay"):
        sim.replay(workload="scan")


def test_real_cold_scans_are_predicted_as_documented():
    with open_workers(1) as workers:
        *scans, _ = compare(workers, ROOT / "sim/validation/cold-scans/4")
    errors = [abs(scan.error) for scan in scans if scan.status != "fitted"]
    assert len(errors) == 12
    assert sum(errors) / 12 < 0.14
    assert sum(error > 0.25 for error in errors) <= 2


def test_the_example_of_the_manual_runs(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    page = (ROOT / "docs/data-files.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    assert "data files" in capsys.readouterr().out
