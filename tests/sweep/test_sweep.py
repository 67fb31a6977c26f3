"""What a sweep computes and writes."""

import csv
import json
import math
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sim
from sim.common import output
from sim.running.study import ci95

DATA = Path(__file__).parents[1] / "data"
SHORT = "--set run.transactions=40 --set run.warmup=4 --replications 2 --jobs 1"
PARTS = ["cpu", "row_lock", "insert", "insert_lock", "write_lock", "write", "flush", "map", "other"]


def test_a_row_for_each_point_and_a_line_for_each_skip(cli):
    code, out, err = cli(
        f"sweep --design stock,streaming,no-wal --device nvme,optane-100 --clients 1,3 {SHORT}",
        *("--set", "wal.commit_delay=0,20us", "--out", "r.csv"),
    )
    rows = pd.read_csv("r.csv")
    assert code == 0
    assert "skipped streaming on nvme" in err
    assert len(rows) == 5 * 2 * 2
    assert set(rows["wal.commit_delay"]) == {0, 20_000}
    assert (rows["transactions"] == 80).all()
    assert rows[[f"{p}_us" for p in PARTS]].sum(axis=1).to_numpy() == pytest.approx(
        rows["latency_mean_us"].to_numpy()
    )
    assert "tpcb, wal.commit_delay = 20us, 3 clients" in out
    assert sorted(path.name for path in Path().iterdir()) == ["r.csv"]


def test_a_listing_keeps_its_records_and_bytes(quick):
    listing = next(DATA.rglob("waldump-pg15-tpcb.txt"))
    lengths = [int(n) for n in re.findall(r"\(rec/tot\): +\d+/ *(\d+)", listing.read_text())]
    commits = listing.read_text().count("desc: COMMIT")
    row = quick(workload=listing, settings={"run.transactions": 600}).iloc[0]
    assert row["records_per_txn"] == pytest.approx(len(lengths) / commits, rel=0.03)
    assert row["wal_bytes_per_txn"] == pytest.approx(sum(lengths) / commits, rel=0.05)


def test_a_swept_setting_that_does_nothing_is_pointed_out(quick, capsys):
    quick(workload="insert-1k", settings={"workload.scale": "1,9", "workload.records": "1,2"})
    warnings = capsys.readouterr().err
    assert "workload.scale changed no result" in warnings
    assert "workload.records" not in warnings


def test_a_single_value_that_no_workload_reads_is_pointed_out(quick, capsys):
    quick(settings={"workload.hot_rows": 1, "workload.scale": 2})
    assert capsys.readouterr().err == "warning: workload.hot_rows has no effect on tpcb\n"
    quick(workload="tpcb,insert-1k", settings={"workload.hot_rows": 1, "workload.scale": 2})
    assert not capsys.readouterr().err


def test_a_point_does_not_depend_on_its_neighbours(quick):
    alone = quick(design="aio", clients=3, resume=False)
    among = quick(design=["stock", "aio"], clients=np.array([5, 3]), resume=False)
    assert among["tps"].iloc[-1] == alone["tps"].iloc[0]
    assert quick(design="aio", clients=3, seed=1)["tps"].iloc[0] != alone["tps"].iloc[0]


def test_intervals_cover_the_true_mean_95_times_in_100():
    samples = np.random.default_rng(0).normal(size=(2000, 4))
    covered = sum(abs(each.mean()) <= ci95(each.tolist()) for each in samples)
    assert covered / len(samples) == pytest.approx(0.95, abs=0.015)
    assert math.isnan(ci95([1.0]))


def test_a_failed_point_is_reported_and_the_rest_go_on(cli, design_file):
    mine = design_file(first="assert self.clients != 2, 'two is bad'")
    code, out, err = cli(f"sweep --design stock,{mine} --clients 1,2 --out r.csv {SHORT}")
    rows = sim.read_results("r.csv")
    assert code == 1
    assert rows["tps"].isna().tolist() == [False, False, False, True]
    assert "two is bad" in rows["error"][3]
    assert "failed: design=mine" in err
    assert "mine" in out


@pytest.mark.parametrize("name", ["r.csv", "r.json", "r.parquet"])
def test_each_format_reads_back_exactly(quick, name):
    Path("d.toml").write_text('base = "nvme"\nname = "=1+1, \\"NA\\""')
    frame = quick(
        device=["d.toml"], settings={"aio.direct": [True, False]}, seed=2**62 + 1, out=name
    )
    pd.testing.assert_frame_equal(sim.read_results(name), frame, check_exact=True)
    assert json.loads(frame["settings"][0])["wal.segment_size"] == "16MiB"


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_the_first_results_format_still_reads(suffix):
    rows = sim.read_results(DATA / "sweep" / f"results-v1.{suffix}")
    assert rows["design"].tolist() == ["stock", "aio"]
    assert sim.rank(rows)["tps"].round().tolist() == [12266, 12045]
    sim.report(rows, "report.html", sensitivity=False)


def test_a_newer_results_format_is_refused(quick):
    output.write(quick().assign(format=2), "r.csv")
    with pytest.raises(sim.InputError, match=r"r\.csv.*upgrade pmwal"):
        sim.read_results("r.csv")


def test_results_that_a_spreadsheet_saved_read_the_same(quick):
    frame = quick(clients=[1, 2])
    text = frame.rename(columns=str.title).to_csv(sep=";", decimal=",", index=False)
    Path("r.csv").write_text(f"My sweep;;\n\n{text}\n;;;\n", "utf-16", newline="\r\n")
    pd.testing.assert_frame_equal(sim.read_results("r.csv"), frame)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("tps", "6,123", "tps is 6,123 in line 2.*thousands separators"),
        ("run.warmup", "#DIV/0!", "row 1: run.warmup is #DIV/0!, expected a number"),
    ],
)
def test_results_that_a_spreadsheet_spoilt_are_refused(quick, column, cell, message):
    quick().assign(**{column: cell}).to_csv("r.csv", index=False)
    with pytest.raises(sim.InputError, match=message):
        sim.read_results("r.csv")


def test_no_cell_runs_as_a_formula():
    texts = ["=cmd()", "+a", "-a", "@a", "\t=a", " =a", "'=a", "plain", "-1.5"]
    output.write(pd.DataFrame({"=name": texts, "number": -1}), "r.csv")
    with open("r.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[0] == "'=name"
    assert [row[0][0] for row in rows] == [*"'''''''", "p", "-"]
    assert [output.from_cell(row[0]) for row in rows] == texts
    assert rows[0][1] == "-1"


def test_the_timeline_has_clients_locks_and_the_device_in_well_nested_tracks(quick):
    quick(design="stock,aio", device="nvme", clients=4, timeline="t.json")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert {"client", "lock", "device"} <= {name.split()[0] for name in tracks.values()}
    assert {event["pid"] for event in events} == {1, 2}
    for thread in tracks:
        spans = [e for e in events if e["ph"] == "X" and e["tid"] == thread]
        ends = [(round(e["ts"] * 1e3), round((e["ts"] + e["dur"]) * 1e3)) for e in spans]
        assert all(a[0] <= b[0] for a, b in pairwise(ends))
        for a, b in pairwise(spans):
            assert 0 <= a["dur"] < b["ts"] - a["ts"]
            for whole in (int, round):
                assert whole(a["ts"] * 1e3) + whole(a["dur"] * 1e3) <= whole(b["ts"] * 1e3)
