from array import array
from dataclasses import replace
from itertools import accumulate, islice
from pathlib import Path
from random import Random

import pytest

from models.devices import BlockProfile, load_profile
from models.replay.records import (
    endless_records,
    records_after_checkpoint,
    starts_between_checkpoints,
)
from models.replay.recovery import PARTS, recover
from models.server.transactions import Source
from models.settings.config import MIB, PAGE_BYTES, Config, Host, Run, Wal, Workload
from models.settings.replay import Replay
from models.settings.workloads import WORKLOADS
from models.trace import COMMIT, HAS_IMAGE, WILL_INIT, Totals, Trace
from sim.inputs.waldump import read_waldump

LISTING = Path(__file__).parents[1] / "data" / "inputs" / "waldump-pg15-tpcb.txt"
LOGGED = {name: workload for name, workload in WORKLOADS.items() if not workload.is_pass}
LATENCY_NS, RECORD_NS = 100_000, 1_000
DISK = BlockProfile(
    read_latency_ns=LATENCY_NS,
    read_bandwidth_bytes_per_s=1e18,
    read_queue_depth=1000,
    read_contention=0,
    p99_ratio=1,
)
HOST = Host(
    wake_ns=0, switch_ns=0, wake_call_ns=0, copy_bytes_per_s=1e18, checksum_bytes_per_s=1e18
)
#: Only records and the disk take time.
BARE = Replay(
    prefetch="none",
    read_ahead_bytes=0,
    record_ns=RECORD_NS,
    **dict.fromkeys(("submit_ns", "read_ns", "write_ns", "advise_ns", "scan_ns"), 0),
)
SCATTERED = [100 * n for n in range(1200)]


def listing(references, size_bytes=100):
    """One record for each block, or pair of block and flags."""
    pairs = [each if isinstance(each, tuple) else (each, 0) for each in references]
    count = len(pairs)
    return Trace(
        "listing",
        Totals(commits=count, records=count),
        "",
        record_bytes=array("I", [size_bytes] * count),
        image_bytes=array("I", [0] * count),
        record_flags=array("B", [COMMIT] * count),
        reference_ends=array("I", range(1, count + 1)),
        reference_blocks=array("Q", [block for block, _ in pairs]),
        reference_flags=array("B", [flags for _, flags in pairs]),
        transaction_records=array("I", range(count)),
        transaction_ends=array("I", range(1, count + 1)),
    )


def replay(log, device=DISK, host=HOST, **settings):
    trace = log if isinstance(log, Trace) else listing(log)
    config = Config(
        "stock", device, Workload(trace=trace), 1, host, replay=replace(BARE, **settings)
    )
    return recover(config, 0)


def time_ns(row):
    return round(row["replay_s"] * 1e9)


def built_in(name="tpcb", transactions=1000, images=False, scale=50, **settings):
    return Config(
        "stock",
        load_profile("nvme"),
        replace(WORKLOADS[name], scale=scale),
        1,
        wal=Wal(full_page_writes=images),
        run=Run(transactions=transactions),
        replay=Replay(**settings),
    )


def test_the_distance_follows_the_reads_in_flight_unless_it_is_set():
    def replay_s(**settings):
        return recover(built_in(transactions=100, in_flight=30, **settings), 1)["replay_s"]

    assert replay_s() == replay_s(distance=120) != replay_s(distance=40)


def lru_hits(blocks, capacity):
    """By stack distance: a hit has fewer distinct blocks than that since its last use."""
    last, hits = {}, 0
    for index, block in enumerate(blocks):
        hits += block in last and len(set(blocks[last[block] + 1 : index])) < capacity
        last[block] = index
    return hits


@pytest.mark.parametrize("prefetch", ["none", "pread", "fadvise"])
@pytest.mark.parametrize("capacity", [1, 5, 64])
def test_buffer_hits_of_a_real_listing_are_those_of_lru(capacity, prefetch):
    trace, _ = read_waldump(LISTING)
    row = replay(trace, buffer_pool_bytes=capacity * PAGE_BYTES, prefetch=prefetch)
    assert row["buffer_hits"] == lru_hits(list(trace.reference_blocks), capacity)
    assert row["references"] == LISTING.read_text().count("blkref #")
    assert (row["records"], row["wal_bytes"]) == (trace.totals.records, trace.totals.wal_bytes)


def test_a_loop_one_block_longer_than_the_pool_never_hits():
    loop = SCATTERED[:9] * 10
    assert replay(loop, buffer_pool_bytes=8 * PAGE_BYTES)["buffer_hits"] == 0
    assert replay(loop, buffer_pool_bytes=9 * PAGE_BYTES)["buffer_hits"] == 81


def test_an_evicted_block_is_written_and_comes_back_from_the_page_cache_if_that_has_room():
    loop, pool = SCATTERED[:50] * 4, {"buffer_pool_bytes": 8 * PAGE_BYTES}
    roomy = replay(loop, **pool, write_ns=7)
    assert (roomy["stalls"], roomy["cache_hits"]) == (50, 150)
    assert roomy["write_s"] * 1e9 == pytest.approx(7 * (200 - 8))
    assert replay(loop, **pool, page_cache_bytes=20 * PAGE_BYTES)["stalls"] == 200


def test_serial_reads_take_the_sum_of_their_times():
    row = replay(SCATTERED, submit_ns=30, read_ns=5)
    assert time_ns(row) == len(SCATTERED) * (RECORD_NS + 30 + LATENCY_NS + 5)
    assert row["stalls"] == row["device_reads"] == len(SCATTERED)


@pytest.mark.parametrize(
    "settings", [{"prefetch": "fadvise"}, {"prefetch": "fadvise", "helpers": 1}]
)
def test_fully_overlapped_reads_cost_one_latency_in_all(settings):
    row = replay(SCATTERED, in_flight=200, distance=200, **settings)
    assert time_ns(row) == LATENCY_NS + len(SCATTERED) * RECORD_NS
    assert row["stalls"] == 1


@pytest.mark.parametrize(
    ("settings", "depth"),
    [
        ({"prefetch": "fadvise", "in_flight": 4}, 1000),
        ({"prefetch": "fadvise", "distance": 4}, 1000),
        ({"prefetch": "fadvise", "decode_buffer_bytes": 400}, 1000),
        ({"prefetch": "fadvise"}, 4),
        ({"prefetch": "pread", "helpers": 4}, 1000),
    ],
    ids=["in flight", "distance", "decode buffer", "queue depth", "helpers"],
)
def test_each_limit_of_four_lets_four_reads_overlap(settings, depth):
    row = replay(SCATTERED, replace(DISK, read_queue_depth=depth), **settings)
    assert time_ns(row) == pytest.approx(len(SCATTERED) * LATENCY_NS / 4, rel=0.015)


def test_a_helper_takes_the_cost_of_advice_off_redo_only_if_it_has_a_core():
    settings = {"prefetch": "fadvise", "in_flight": 500, "distance": 500, "advise_ns": 800}
    fast = replace(DISK, read_latency_ns=1000)
    count = len(SCATTERED)
    assert time_ns(replay(SCATTERED, fast, **settings)) == count * 1800
    helped = replay(SCATTERED, fast, helpers=1, **settings)
    assert time_ns(helped) == pytest.approx(count * RECORD_NS, rel=0.01)
    assert helped["helper_cpu_s"] * 1e9 == pytest.approx(helped["prefetches"] * 800)
    crowded = replay(SCATTERED, fast, replace(HOST, cores=1), helpers=1, **settings)
    assert crowded["replay_s"] >= crowded["apply_s"] + crowded["helper_cpu_s"] - 1e-9
    assert time_ns(crowded) > 1.5 * time_ns(helped)


@pytest.mark.parametrize("prefetch", ["none", "pread", "fadvise"])
@pytest.mark.parametrize("flag", [HAS_IMAGE, WILL_INIT])
def test_images_and_new_pages_are_never_read(flag, prefetch):
    row = replay([(block, flag) for block in SCATTERED], prefetch=prefetch)
    assert (row["unread_pages"], row["device_reads"]) == (len(SCATTERED), 0)
    assert time_ns(row) == len(SCATTERED) * RECORD_NS


@pytest.mark.parametrize(
    ("log", "prefetches"),
    [
        ([7, 7, 8, 7], 2),
        ([1, 2, 3, 4, 5, 1], 6),
        ([(7, 1), (8, 2)], 0),
        ([(7, WILL_INIT), 7], 0),
        ([(7, HAS_IMAGE), 7], 1),
    ],
    ids=["recent", "no longer recent", "other forks", "not yet created", "after an image"],
)
def test_prefetch_skips_what_postgresql_skips(log, prefetches):
    assert replay(log, prefetch="fadvise")["prefetches"] == prefetches


def test_the_kernel_reads_ahead_of_a_sequential_scan_and_not_of_scattered_reads():
    scan = replay(range(1600), read_ahead_bytes=16 * PAGE_BYTES)
    assert scan["device_reads"] == pytest.approx(1600 / 16, abs=6)
    assert scan["device_read_bytes"] / PAGE_BYTES == pytest.approx(1600 + 16, abs=16)
    assert replay(range(1600))["device_reads"] == 1600
    scattered = replay(SCATTERED, read_ahead_bytes=16 * PAGE_BYTES)
    assert scattered["device_read_bytes"] == len(SCATTERED) * PAGE_BYTES


def test_pmem_has_no_page_cache_to_prefetch_into():
    pmem = load_profile("optane-100")
    plain, advised = (replay(SCATTERED, pmem, prefetch=how) for how in ("none", "fadvise"))
    assert plain["replay_s"] == advised["replay_s"]
    assert (advised["cache_hits"], advised["device_reads"]) == (0, len(SCATTERED))


def test_warm_caches_hit_in_proportion_to_their_size_however_long_the_run():
    workload = Workload(records=100, table_size_bytes=64 * MIB)
    settings = replace(BARE, warm=True, buffer_pool_bytes=16 * MIB, page_cache_bytes=64 * MIB)
    for transactions in (20, 200):
        config = replace(built_in(transactions=transactions), workload=workload, replay=settings)
        row = recover(config, 0)
        assert row["buffer_hits"] / row["references"] == pytest.approx(0.25, abs=0.03)
        assert row["stalls"] == 0


def test_the_parts_add_up_and_a_seed_repeats_under_any_settings():
    random = Random(5)
    for _ in range(40):
        config = built_in(
            random.choice(list(LOGGED)),
            transactions=12,
            images=random.random() < 0.3,
            scale=1,
            prefetch=random.choice(["none", "pread", "fadvise"]),
            helpers=random.choice([0, 1, 5]),
            distance=random.choice([1, 40]),
            in_flight=random.choice([1, 10]),
            buffer_pool_bytes=random.choice([1, 9, 999]) * PAGE_BYTES,
            page_cache_bytes=random.choice([1, 9, 9999]) * PAGE_BYTES,
            warm=random.random() < 0.5,
            fresh_tables=random.random() < 0.5,
        )
        device = load_profile(random.choice(["nvme", "hdd", "cxl"]))
        config = replace(config, device=device, host=Host(cores=random.choice([1, 2, 18])))
        row = recover(config, 1)
        assert sum(row[f"{part}_s"] for part in PARTS) == pytest.approx(row["replay_s"]), config
        assert row["transactions"] == 12
        assert row == recover(config, 1)


def test_the_log_of_newly_loaded_tables_is_like_that_of_postgresql():
    """Counted in pg_waldump's listing of 4,000 transactions at scale 10, on PostgreSQL 15."""
    row = recover(built_in(transactions=4000, scale=10, fresh_tables=True, prefetch="none"), 0)
    distinct = row["references"] - row["buffer_hits"]
    counts = (row["records"], row["references"], distinct)
    assert counts == pytest.approx((27_981, 27_523, 5_716), rel=0.03)


def test_a_page_has_an_image_at_its_first_change_after_each_checkpoint():
    config = replace(built_in(images=True, scale=1), wal=Wal(checkpoint_size_bytes=MIB))
    records = list(islice(records_after_checkpoint(config, 0), 3000))
    ends = list(accumulate(size_bytes for size_bytes, _, _ in records))
    first_cycle = next(n for n, end in enumerate(ends, 1) if end >= MIB)
    for cycle in (records[:first_cycle], records[first_cycle : first_cycle + 300]):
        seen = set()
        for block, flags in (reference for _, references, _ in cycle for reference in references):
            assert bool(flags & (HAS_IMAGE | WILL_INIT)) == (block not in seen)
            seen.add(block)


@pytest.mark.parametrize(
    "workload", [*LOGGED.values(), Workload(records=3, table_size_bytes=512 * MIB)]
)
def test_a_standby_replays_as_many_records_and_bytes_as_its_primary_logs(workload):
    config = replace(built_in(), workload=workload, wal=Wal(checkpoint_size_bytes=1024 * MIB))
    source = Source(config)
    records = endless_records(config, 0, source.mean_images)
    replayed = list(islice(records, 300 * source.mean_records))
    assert sum(commit for _, _, commit in replayed) == 300
    assert sum(size for size, _, _ in replayed) / 300 == pytest.approx(source.mean_bytes, rel=0.01)


def test_a_standby_samples_all_of_a_listing_and_not_only_its_start():
    trace = listing([(n, HAS_IMAGE * (n < 10_000)) for n in range(50_000)])
    stream = endless_records(Config("stock", DISK, Workload(trace=trace), 1), 0, 0)
    references = [record[1][0] for record in islice(stream, 50_000)]
    assert sorted(block for block, _ in references) == list(range(50_000))
    assert 1000 < sum(bool(flags) for _, flags in references[:10_000]) < 3500


@pytest.mark.parametrize(
    ("first_flags", "between"),
    [([HAS_IMAGE] * 8 + [WILL_INIT], False), ([HAS_IMAGE, 0] * 4, True), ([0] * 8, False)],
)
def test_first_changes_with_and_without_images_show_a_start_between_checkpoints(
    first_flags, between
):
    trace = listing([*enumerate(first_flags), *range(8)])
    assert starts_between_checkpoints(trace) == between
