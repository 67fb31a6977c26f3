import csv
import io
import re
from pathlib import Path

import pytest

import sim
from rust_core import Kv, Wal
from sim.common.command import run
from sim.studies.kvbench.measure import Measured

# As pmemkv-bench prints it, misspelling and all.
HEADER = (
    "sequence_id,Benchmark,CPU,CPU model,CPUCache,Date,Engine,Entries,Keys [bytes each],"
    "Median [micros/op],Open [millis/op],Path,Percentile P50.000000 [micros/op],"
    "Percentile P75.000000 [micros/op],Percentile P90.000000 [micros/op],"
    "Percentile P99.900000 [micros/op],Percentile P99.990000 [micros/op],"
    "RawSize [MB (estimated)],Values [bytes each],extra_data,micros/op (avarage),ops/sec,"
    "throughput [MB/s]"
)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "bench.kv"


@pytest.fixture
def bench(db, capsys):
    def call(*flags, code=0):
        with pytest.raises(SystemExit) as ended:
            run("sim.cli.app", "sim", ["kv-bench", f"--db={db}", "--num=300", *flags])
        out, call.err = capsys.readouterr()
        assert ended.value.code == code, call.err
        call.out = out
        return list(csv.DictReader(io.StringIO(out.split("\r\n\n")[0])))

    return call


def keys_in(db):
    with Kv.open(db) as kv:
        return {int.from_bytes(key[:8], "little") for key in kv}


def device_us(row):
    return float(row["Estimated device time [micros/op]"] or 0)


def park_miller(seed, count):
    return [seed * pow(16807, n, 2**31 - 1) % (2**31 - 1) for n in range(1, count + 1)]


def test_the_default_run_prints_pmemkv_benchs_csv_and_no_benchmark_runs_on_nothing(bench):
    rows = bench("--engine=cmap")
    assert bench.out.startswith(HEADER + "\r\n")
    assert [(row["sequence_id"], row["Benchmark"], row["extra_data"]) for row in rows] == [
        ("1", "fillseq", ""),
        ("2", "fillrandom", ""),
        ("3", "readseq", "(300 of 300 found)"),
        ("4", "readrandom", "(300 of 300 found)"),
        ("5", "readmissing", "(0 of 300 found)"),
        ("6", "deleteseq", ""),
        ("7", "deleterandom", ""),
        ("8", "readwhilewriting", "(300 of 300 found)"),
        ("9", "readrandomwriterandom", "(270 of 270 found)"),
    ]
    assert [bool(row["Open [millis/op]"]) for row in rows] == [True] + [False] * 8
    assert {row["Engine"] for row in rows} == {"pmwal"}
    fill = rows[0]
    megabytes_per_op = float(fill["throughput [MB/s]"]) / float(fill["ops/sec"])
    assert megabytes_per_op * 2**20 == pytest.approx(108, rel=1e-3)
    # A thread's time lies within the run's.
    assert 0 < float(fill["micros/op (avarage)"]) * float(fill["ops/sec"]) <= 1.001e6


def test_keys_and_values_are_pmemkv_benchs(bench, db):
    bench("--benchmarks=fillseq", "--num=2", "--key_size=10", "--value_size", "3")
    with Kv.open(db) as kv:
        assert kv == {bytes(8) + b"00": b"XXX", b"\1" + bytes(7) + b"00": b"XXX"}


@pytest.mark.parametrize("name", ["fillrandom", "txfillrandom"])
def test_each_thread_draws_its_own_random_keys(bench, db, name):
    bench(f"--benchmarks={name}", "--threads=2", "--tx_size=7")
    assert keys_in(db) == {n % 300 for seed in (1000, 1001) for n in park_miller(seed, 300)}


def test_deletes_remove_their_keys(bench, db):
    bench("--benchmarks=fillseq,deleterandom")
    assert keys_in(db) == set(range(300)) - {n % 300 for n in park_miller(1000, 300)}
    bench("--benchmarks=deleteseq")
    assert not keys_in(db)


def test_disjoint_threads_share_all_the_keys_and_every_thread_reads_beside_a_writer(bench):
    flags = ("--benchmarks=fillseq,readseq,readwhilewriting", "--threads=7")
    found = [row["extra_data"] for row in bench(*flags, "--disjoint=1")]
    assert found == ["", "(300 of 300 found)", "(300 of 300 found)"]
    assert bench(*flags, "--reads=10")[2]["extra_data"] == "(70 of 70 found)"


def test_the_histogram_follows_the_csv_and_counts_a_transaction_as_one_operation(bench):
    bench("--benchmarks=txfillrandom", "--tx_size=7", "--histogram=1")
    counts = re.findall(r"^\[.*\) +(\d+)", bench.out, re.MULTILINE)
    assert sum(map(int, counts)) == 43


def test_a_percentile_is_the_lowest_latency_that_covers_its_share():
    measured = Measured("", 1000, 0, 0, 0, 0, 0, [(10, 500), (20, 498), (30, 1), (40, 1)], {})
    assert [measured.percentile_ns(p) for p in (50, 75, 99.9, 99.99)] == [10, 20, 30, 40]


def test_a_device_adds_labelled_estimates_after_the_measured_columns(bench):
    flags = ("--benchmarks=fillseq,readseq,readmissing,readwhilewriting", "--device=optane-100")
    fill, read, missing, mixed = bench(*flags)
    assert bench.out.startswith(HEADER + ",Loads/op,")
    assert (fill["Loads/op"], fill["Fences/op"], read["Loads/op"]) == ("0.000", "1.000", "1.000")
    # Yang et al. measured 169 ns for each of a chain of loads in order. A record spans two lines.
    assert 0.169 < device_us(read) < 3 * 0.169
    assert device_us(missing) == 0
    assert float(read["Estimated ops/sec"]) < float(read["ops/sec"])
    assert mixed["Estimated ops/sec"] == ""


@pytest.mark.parametrize("value_size", [100, 40_000])
def test_the_estimate_of_a_scale_model_is_the_price_of_the_whole_run(bench, value_size):
    count = 1500 if value_size == 100 else 30

    def program(mem):
        with Kv.create(mem) as kv:
            mem.ack()
            for key in range(count):
                kv.put(key.to_bytes(8, "little"), bytes(value_size))
            mem.ack()

    whole_ns = sim.cost(program, size=4 << 20, by="ack")["time_ns"][1]
    flags = (f"--num={count}", f"--value_size={value_size}", "--device=optane-100")
    (fill,) = bench("--benchmarks=fillseq", *flags)
    assert device_us(fill) == pytest.approx(whole_ns / count / 1e3, rel=0.1)


def test_a_disk_costs_a_sync_for_each_fence_and_nothing_for_a_load(bench):
    fill, read, delete = bench("--benchmarks=fillseq,readrandom,deleteseq", "--device=hdd")
    assert [device_us(fill), device_us(delete)] == pytest.approx([12_200] * 2, rel=0.05)
    assert device_us(read) == 0


def test_a_store_that_was_filled_earlier_is_estimated_as_full(bench):
    (first,) = bench("--benchmarks=fillseq,readrandom", "--device=optane-100")[1:]
    (later,) = bench("--benchmarks=readrandom", "--device=optane-100")
    assert device_us(later) == pytest.approx(device_us(first), rel=0.02)
    assert device_us(later) > 0.305


def test_every_benchmark_gets_an_estimate_with_threads_and_compaction(bench):
    flags = ("--threads=3", "--db_size_in_gb=0.0001", "--policy=streaming", "--device=optane-100")
    rows = bench(*flags)
    free = [row["Benchmark"] for row in rows if not device_us(row)]
    assert (len(rows), free) == (9, ["readmissing", "readwhilewriting"])
    assert float(rows[1]["Loads/op"]) > 0


@pytest.mark.parametrize("kind", ["log", "text", "empty"])
def test_a_file_that_is_no_store_is_never_overwritten(bench, db, kind):
    if kind == "log":
        Wal.create(db, 4096).close()
    else:
        db.write_text("my thesis\n" * 100 * (kind == "text"))
    before = db.read_bytes()
    assert bench("--db_size_in_gb=0.001", code=2) == []
    assert "not a pmwal key-value store" in bench.err
    assert db.read_bytes() == before


def test_a_store_that_fills_up_fails_and_keeps_the_earlier_rows(bench):
    rows = bench("--benchmarks=readseq,fillseq", "--db_size_in_gb=0.00001", code=1)
    assert [row["Benchmark"] for row in rows] == ["readseq"]
    assert "larger --db_size_in_gb" in bench.err


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--benchmarks=fillseq,filrandom", "Did you mean 'fillrandom'"),
        ("--engine=rocksdb", "unknown engine"),
        ("--policy=fast", "unknown policy"),
        ("--device=floppy", "unknown device"),
        ("--key_size=1", "allows 256 distinct keys"),
        ("--threads=0", "--threads is 0"),
        ("--reads=-2", "--reads is -2"),
        ("--readwritepercent=101", "expected 0 to 100"),
        ("--db_size_in_gb=nan", "--db_size_in_gb is nan"),
        ("--disjoint=2", "expected 0 or 1"),
    ],
)
def test_a_bad_flag_is_named_before_any_file_is_made(bench, db, flag, cause):
    bench(flag, code=2)
    assert cause in bench.err
    assert not list(db.parent.iterdir())


def test_the_manuals_example_runs_and_each_added_column_is_described(bench, db, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "kv.md").read_text("utf-8")
    monkeypatch.chdir(db.parent)
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    (row,) = bench("--benchmarks=fillseq", "--device=cxl")
    assert not [name for name in row if name not in HEADER and f"`{name}`" not in page]


def test_reads_of_an_empty_store_get_a_warning(bench):
    bench("--benchmarks=readrandom")
    assert "readrandom found no key" in bench.err
    bench("--benchmarks=fillseq,readrandom,readmissing")
    assert "warning" not in bench.err
