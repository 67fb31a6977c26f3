"""`sim.cost` on programs for the emulator."""

import inspect
import math
import re
from pathlib import Path

import pytest

import crashsim
import sim
from rust_core import InvalidArgument, Kv, Wal

TOTALS = ["device", "time_ns", "acks", "flushed_lines", "streamed_lines", "fences", "media_bytes"]


def tail_counter(entry_bytes, counters=1):
    def program(mem):
        for count in range(40):
            start, counter = 4096 + count * entry_bytes, count % counters * 256
            mem.store(start, bytes(entry_bytes))
            mem.persist(start, entry_bytes)
            mem.store(counter, bytes(8))  # rewrites
            mem.persist(counter, 8)
            mem.clwb(start)  # does nothing
            mem.ack()

    return program


def line_of(function, comment):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(n for n, line in enumerate(lines) if comment in line)}"


# Kalia, Andersen and Kaminsky, SoCC 2020, figure 9. No profile was fitted to it.
@pytest.mark.parametrize(
    ("entry_bytes", "published_ns"), [(64, 775), (128, 781), (256, 781), (512, 787), (1024, 806)]
)
def test_a_log_with_one_tail_counter_costs_what_was_measured_on_optane(entry_bytes, published_ns):
    table = sim.cost(tail_counter(entry_bytes), "optane-100", size=1 << 16)
    assert table["time_ns_per_ack"][0] == pytest.approx(published_ns, rel=0.2)


def test_rotating_the_counter_cures_its_wait():
    one, rotating = (sim.cost(tail_counter(64, n), size=1 << 16).iloc[0] for n in (1, 8))
    assert (one["rewrites"], rotating["rewrites"]) == (39, 0)
    assert rotating["time_ns"] < one["time_ns"] / 2


def test_the_breakdown_names_the_lines_that_waste_work():
    table = sim.cost(tail_counter(64), size=1 << 16, by="source")
    notes = dict(zip(table["source"], table["note"], strict=True))
    assert table["source"][0] == line_of(tail_counter, "# rewrites")
    assert "waits for a just-flushed line 39 times" in notes.pop(table["source"][0])
    assert notes.pop(line_of(tail_counter, "# does nothing")) == "40 of 40 line flushes did nothing"
    assert not any(notes.values())


def test_a_load_from_python_is_charged_to_its_python_line_alone():
    def program(mem):
        mem.load(0, 8)  # reads
        mem.cas(1024, 1, 2)  # fails

    sources = sim.cost(program, by="source")["source"].tolist()
    assert sources == [line_of(program, "# reads"), line_of(program, "# fails")]


@pytest.mark.parametrize("by", ["ack", "source"])
def test_each_breakdown_adds_up_to_the_totals(by):
    options = {"device": ["optane-100", "nvme"], "size": 1 << 16}
    totals = sim.cost(tail_counter(100), **options)
    assert list(totals.columns[:7]) == TOTALS
    sums = sim.cost(tail_counter(100), by=by, **options).groupby("device", sort=False)[TOTALS[1:]]
    assert sums.sum().reset_index().equals(totals[TOTALS])


def test_setup_is_free_and_work_after_the_last_ack_is_not():
    def program(mem):
        mem.compute(1000)
        mem.ack()
        mem.load(0, 8)

    def setup(mem):
        mem.store(0, bytes(4096))

    table = sim.cost(program, setup=setup, by="ack")
    # Yang et al. measured 305 ns for a load.
    assert table[["acks", "time_ns", "computing_ns"]].to_numpy().tolist() == [
        [1, 1000, 1000],
        [0, 305, 0],
    ]


def test_a_program_that_does_nothing_costs_nothing():
    (row,) = sim.cost(lambda mem: None).to_dict("records")
    assert row["time_ns"] == row["acks"] == 0
    assert math.isnan(row["time_ns_per_ack"])
    assert "note" in sim.cost(lambda mem: None, by="source")


@pytest.mark.parametrize("policy", ["flush-per-insert", "flush-per-commit", "streaming"])
def test_the_real_log_is_charged_for_the_lines_and_fences_that_it_counts_itself(policy):
    stats = {}

    def program(mem):
        with Wal.open(mem, policy) as wal:
            mem.ack()
            for size in range(0, 900, 37):
                wal.append(bytes(size))
                wal.commit(wal.append(bytes(50)))
            stats.update(wal.stats())
            mem.ack()

    commits = sim.cost(program, size=1 << 16, setup=Wal.create, by="ack").iloc[1]
    names = ["flushed_lines", "streamed_lines", "fences"]
    assert commits[names].tolist() == [stats[name] for name in names]
    assert commits["useless_flushes"] == 0
    assert (commits["rewrites"] == 0) == (policy == "streaming")


def test_the_real_store_pays_for_its_reads():
    def setup(mem):
        with Kv.create(mem) as kv:
            kv.put(b"key", bytes(1000))

    def program(mem):
        with Kv.open(mem) as kv:
            mem.ack()
            mem.ack(kv.put(b"other", bytes(1000)))
            mem.ack(kv.get(b"other"))

    _, put, get = sim.cost(program, size=1 << 16, setup=setup, by="ack").iloc[:3].itertuples()
    assert (put.fences, put.loaded_lines, get.fences) == (1, 0, 0)
    assert get.loaded_lines == put.flushed_lines >= 16


def test_threads_are_charged_one_after_another():
    def program(mem):
        def write(offset):
            mem.store(offset, bytes(64))
            mem.compute(1000)

        crashsim.run_threads(mem, lambda: write(0), lambda: write(64))

    assert 2000 < sim.cost(program)["time_ns"][0] < 2100


def test_settings_get_a_column_and_change_the_price():
    table = sim.cost(tail_counter(64), size=1 << 16, settings={"device.eadr": [False, True]})
    assert table["device.eadr"].tolist() == [False, True]
    assert table["time_ns"][1] < table["time_ns"][0] / 5


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"device": "optane"}, sim.InputError, "unknown device"),
        ({"by": "line"}, sim.InputError, "Choose from: device, ack, source"),
        ({"size": 0}, InvalidArgument, "from 1 byte"),
        ({"program": "main"}, InvalidArgument, "must be a function"),
        ({"program": lambda mem: mem.compute(-1)}, InvalidArgument, "-1"),
        ({"program": lambda mem: 1 / 0}, ZeroDivisionError, "division"),
    ],
)
def test_a_mistake_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        sim.cost(**{"program": lambda mem: None, **options})


def test_the_manuals_examples_print_what_it_says_and_each_column_is_described(capsys):
    page = (Path(__file__).parents[2] / "docs" / "cost.md").read_text("utf-8")
    names = {}
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for example in examples:
        exec(example, names)
        assert capsys.readouterr().out in example
    assert examples
    columns = sim.cost(tail_counter(64), size=1 << 16, by="source").columns
    assert not [name for name in columns if f"`{name}`" not in page]
