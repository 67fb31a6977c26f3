"""Every sweep crash-checks its designs, which may be classes with settings of their own."""

import html
import json
import linecache
from pathlib import Path

import pytest

import sim

DATA = Path(__file__).parents[1] / "data" / "sweep"
SOURCE = """
import sim

TAIL, PAUSE_NS = -64, 0


class Tail(sim.Design):
    needs_pmem = True
    flush_tail = sim.setting(True)
    work_ns = sim.setting(0)

    def __init__(self, log):
        super().__init__(log)
        self.lock = sim.Lock("tail")
        self.tail = 0

    def insert(self, ctx, size_bytes):
        start, end = yield from self.log.begin_insert(ctx, size_bytes)
        ctx.store(start, end)
        ctx.persist(start, end)
        yield from ctx.fence()
        self.log.end_insert(ctx)
        return end

    def commit(self, ctx, position):
        ctx.now += int(self.work_ns + PAUSE_NS)
        yield from self.log.wait_for_inserts(ctx, position)
        yield from ctx.lock(self.lock)
        self.tail = max(self.tail, position)
        ctx.store(TAIL, TAIL + 8, value=self.tail)  # the tail
        if self.flush_tail:
            ctx.persist(TAIL, TAIL + 8)
            yield from ctx.fence()
        ctx.unlock(self.lock)

    def recover(self, image):
        return image.word(TAIL)
"""
TAIL_LINE = SOURCE[: SOURCE.index("# the tail")].count("\n") + 1
BUSY = {"workload.cpu_per_txn": "1us", "host.round_trip": 0}


def cell(source=SOURCE, name="<cell 1>"):
    """Runs code as a notebook does: in no file, and in no module that can be imported."""
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), names := {"__name__": "__main__"})
    return names


def test_every_row_has_a_status_and_a_second_sweep_checks_nothing(cli):
    flags = "--design stock,no-wal --device nvme,cxl,nvdimm --jobs 1 --set run.transactions=20"
    first = cli(f"sweep {flags} --clients 1,2 --out out.csv")
    statuses = sim.read_results("out.csv").groupby("design")["crash_check"].unique()
    assert statuses.map(list).to_dict() == {"stock": ["safe"], "no-wal": ["not durable"]}
    assert "crash check: 4 simulations\n" in first.err
    assert "crash check: 4 simulations, 4 of them saved" in cli(f"sweep {flags} --clients 3").err


def test_an_unsafe_design_keeps_its_row_never_wins_and_is_explained(cli):
    Path("tail.py").write_text(SOURCE.replace("setting(True)", "setting(False)"))
    flags = "--clients 1 --jobs 1 --set run.transactions=40 --set workload.records=1"
    done = cli(f"sweep --design tail.py,stock --workload insert-1k {flags} --out out.csv")
    results = sim.read_results("out.csv").set_index("design")
    assert done.code == 0
    assert results["crash_check"].to_dict() == {"tail": "unsafe", "stock": "safe"}
    assert results["tps"]["tail"] > results["tps"]["stock"]
    assert "stock on optane-100 is the only contender" in done.out
    assert f"tail.py:{TAIL_LINE}" in done.out
    ranks = sim.rank(results.reset_index()).set_index("design")["rank"]
    assert ranks["stock"] == 1
    assert ranks.isna()["tail"]
    sim.report("out.csv", "report.html", sensitivity=False)
    assert f"tail.py:{TAIL_LINE}" in html.unescape(Path("report.html").read_text())


def test_a_class_runs_on_workers_and_each_value_of_its_setting_is_checked(quick):
    settings = {"design.flush_tail": [True, False]}
    results = quick(design=cell()["Tail"], settings=settings, jobs=2)
    assert results["design"].tolist() == ["Tail", "Tail"]
    assert results["crash_check"].tolist() == ["safe", "unsafe"]
    text = sim.summary(results)
    assert "Tail is unsafe on optane-100, at design.flush_tail = False" in text
    assert "There is no winner" in text
    assert f"<cell 1>:{TAIL_LINE}" in text
    Path("tail.py").write_text(SOURCE)
    assert quick(design="tail.py")["tps"][0] == results["tps"][0]


def test_an_unchecked_lead_is_said_to_be_one(quick):
    design = cell(SOURCE.replace("def recover", "def unused"))["Tail"]
    results = quick(design=[design, "stock"], workload="insert-1k", settings=BUSY, clients=1)
    assert results["crash_check"].tolist() == ["unchecked", "safe"]
    _, winner, *rest = sim.summary(results).split("\n")
    assert winner.startswith("The winner is Tail")
    assert "Tail is unchecked" in winner
    assert any("recover" in line for line in rest)


def test_own_settings_have_units_and_a_class_follows_its_globals(quick):
    names = cell(SOURCE.replace("    needs_pmem", "    durable = False\n    needs_pmem"))
    arguments = {"design": [names["Tail"], "stock"], "clients": 1}
    results = quick(settings={"design.work": [0, "1ms"]}, **arguments)
    assert results["design.work"].tolist() == [0, 0, 1e6, 1e6]
    latency_us = results["latency_mean_us"]
    assert latency_us[2] - latency_us[0] == pytest.approx(1000, rel=0.05)
    assert latency_us[1] == latency_us[3]
    assert json.loads(results["settings"][2])["design.work"] == "1ms"
    assert "design.work = 1ms" in sim.summary(results)
    sim.plot_throughput(results, x="design.work")

    names["PAUSE_NS"] = 1e6
    assert quick(**arguments)["latency_mean_us"][0] == latency_us[2]
    with pytest.raises(sim.InputError, match=r"Did you mean design.work.*design.flush_tail"):
        quick(settings={"design.wrok": "1us"}, **arguments)


def test_a_class_is_varied_with_its_settings_until_it_changes(quick):
    names = cell(SOURCE.replace("def recover", "def unused"))
    results = quick(design=[names["Tail"], "stock"], settings={"design.work": "1ms"}, clients=1)
    assert len(sim.sensitivity(results, jobs=1))
    names["PAUSE_NS"] = 5
    with pytest.raises(sim.InputError, match="has changed since the sweep"):
        sim.sensitivity(results, jobs=1)


def test_show_prints_a_design_as_a_config_with_its_own_settings(quick):
    Path("tail.py").write_text(
        SOURCE.replace("    needs_pmem", "    durable = False\n    needs_pmem")
    )
    Path("my.toml").write_text(sim.show("tail.py").replace("true", "[true, false]"))
    assert quick("my.toml", design=None)["design.flush_tail"].tolist() == [True, False]
    assert "design.flush_tail" in sim.show("my.toml")


def test_an_error_in_a_class_names_its_line(quick):
    design = cell(SOURCE.replace("value=self.tail", "value=1 // 0"))["Tail"]
    assert f"<cell 1>, line {TAIL_LINE}: ZeroDivisionError" in quick(design=design)["error"][0]


def test_classes_that_cannot_be_swept_are_refused(quick):
    locked = SOURCE.replace(
        "    needs_pmem", "    x = __import__('threading').Lock()\n    needs_pmem"
    )
    for design, message in [
        (int, "no subclass of sim.Design"),
        (sim.Design, "must define commit and insert"),
        ([cell()["Tail"], cell()["Tail"]], "two designs are called Tail"),
        (cell(locked)["Tail"], "cannot be sent to workers"),
    ]:
        with pytest.raises(sim.InputError, match=message):
            quick(design=design)


def test_results_from_before_the_check_still_rank():
    results = sim.read_results(DATA / "results-v1.csv")
    assert "crash_check" not in results
    assert sim.rank(results)["rank"].notna().any()
    assert "unchecked" not in sim.summary(results)


def test_the_columns_of_the_first_release_keep_their_places(quick):
    released = [name for name in sim.read_results(DATA / "results-v1.csv") if "." not in name]
    assert [name for name in quick() if "." not in name] == [*released, "crash_check"]
