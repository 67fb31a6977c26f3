"""Answers stay tied to the real server: its rate, a fit's doubts, and the checkpoint distance."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest

import sim
from sim.config.evidence import Evidence, Observed
from sim.config.read_toml import read_plan
from sim.config.write_toml import document

LISTING = Path(__file__).parents[1] / "data" / "inputs" / "waldump-pg15-tpcb.txt"


def config(tps, more=""):
    text = f'device = "nvme"\n{more}\n[observed]\ntps = {tps}\nclients = 2\nsource = "<my> eyes"\n'
    Path("server.toml").write_text(text)
    return "server.toml"


def page(results):
    sim.report(results, "report.html", sensitivity=False, jobs=1)
    body = Path("report.html").read_text().partition("<h1>")[2]
    return html.unescape(re.sub(r"<[^>]*>", "", body))


@pytest.mark.parametrize(
    ("ratio", "warns"), [(1.15, False), (0.85, False), (1.25, True), (0.7, True)]
)
def test_a_baseline_over_a_fifth_off_the_observed_rate_leads_with_a_warning(quick, ratio, warns):
    tps = quick(device="nvme")["tps"][0]
    first = sim.summary(quick(config(tps / ratio), device="cxl,nvme")).split("\n")[0]
    assert first.startswith(f"Warning: the simulated baseline is {ratio:.2f}x") == warns
    assert "stock on nvme has" in first
    assert f"the real server had {float(f'{tps / ratio:.3g}'):,.0f} with 2 clients" in first


def test_the_warning_comes_first_in_the_terminal_and_in_a_later_report(cli):
    flags = "--design stock --clients 2,4 --set run.transactions=40 --jobs 1 --out out.csv"
    assert cli(f"sweep {config(100)} {flags}").out.startswith("Warning: the simulated baseline")
    text = page("out.csv")
    assert text.index("the real server had 100 with 2 clients (<my> eyes)") < text.index("tpcb")


def test_a_sweep_without_the_observed_device_is_not_held_against_its_rate(quick, capsys):
    results = quick(config(100), device="cxl", quiet=False)
    assert "real server" not in sim.summary(results)
    assert "nothing is held against the observed rate" in capsys.readouterr().err


def test_of_several_scenarios_the_one_like_the_server_is_compared(quick):
    tps = quick(device="nvme")["tps"][0]
    results = quick(config(tps), settings={"workload.cpu_per_txn": ["2ms", "180us"]})
    assert "Warning" not in sim.summary(results)
    other = quick(config(tps), settings={"workload.cpu_per_txn": "2ms"})
    assert "if the server had other values of workload.cpu_per_txn" in sim.summary(other)


def test_a_listing_brings_the_rate_of_its_timestamps(quick):
    times = pd.to_datetime(re.findall(r"COMMIT (\S+ \S+)", LISTING.read_text()))
    tps = (len(times) - 1) / (times.max() - times.min()).total_seconds()
    text = sim.summary(quick(workload=LISTING, device="hdd,cxl"))
    assert text.startswith("Warning")
    assert "stock on hdd has" in text
    assert f"had {float(f'{tps:.3g}'):,.0f} (the listing's timestamps)" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("observed = 5", "a table with a tps"),
        ("[observed]\ntps = 0", "more than 0"),
        ("[observed]\ntps = 5\nclient = 2", "clients"),
        ("warnings = [1]", "a list of sentences"),
    ],
)
def test_bad_evidence_is_refused(quick, text, message):
    Path("bad.toml").write_text(text)
    with pytest.raises(sim.InputError, match=f"bad.toml.*{message}"):
        quick("bad.toml")


def test_evidence_reads_back_as_it_was_written():
    evidence = Evidence(Observed(1043.5, 8, 'a "b"'), ("one\ntwo", "three"))
    Path("a.toml").write_text(document({}, {"seed": 1}, evidence=evidence))
    assert read_plan("a.toml", (), ()).evidence == evidence


def test_show_keeps_the_evidence():
    Path("shown.toml").write_text(sim.show(config(100, 'warnings = ["doubt"]')))
    assert sim.show("shown.toml").count("doubt") == 1
    assert "[observed]\ntps = 100" in sim.show("shown.toml")


def test_a_poor_fit_travels_into_the_report_with_its_ranges(quick):
    runs = {"workload": "insert-1k", "scale": None, "cores": 4, "commit_delay_us": 0, "clients": 1}
    runs = pd.DataFrame(runs | {"sync_us": [8000], "tps": 5000, "note": "007"}, index=["first"])
    filled = sim.predict(runs, save="fit.toml", jobs=1)
    assert filled.loc["first", ["tps", "commits_per_sync", "note"]].tolist() == [5000, 1, "007"]
    results = quick("fit.toml")
    assert sim.summary(results).startswith("Warning")
    text = page(results)
    assert text.index("poor fit") < text.index("Ranking")
    varied = set(sim.sensitivity(results, jobs=1)["setting"])
    assert {"host.wake", "host.cold", "host.round_trip", "workload.cpu_per_txn"} <= varied


def test_the_verdict_first_says_what_the_device_alone_buys_and_marks_patches(quick):
    results = quick(design="stock,streaming", device="hdd,optane-100")
    tps = results.set_index(["design", "device"])["tps"]["stock"]
    _, first, second, *_ = sim.summary(results).split("\n")
    assert first.startswith("A change of device alone")
    ratio = float(re.search(r"([\d.]+)x on optane-100", first)[1])
    assert ratio == pytest.approx(tps["optane-100"] / tps["hdd"], rel=0.01)
    assert "a patched PostgreSQL" in second
    assert "patched" not in sim.summary(quick(device="hdd,optane-100"))


def test_the_checkpoint_distance_is_named_and_varied_unless_it_is_set(quick):
    results = quick(device=[{"base": "nvme", "write_bandwidth": "50MB/s"}, "cxl"], clients=8)
    assert "Checkpoints are taken to be 47GiB of WAL apart" in sim.summary(results)
    varied = sim.sensitivity(results, jobs=1).set_index("setting").loc["wal.checkpoint_size"]
    assert varied["low"] == 540 * 2**20
    assert varied["speedup_at_low"] > 1.1 * varied["speedup_at_high"]
    for other in ({"settings": {"wal.checkpoint_size": "1GiB"}}, {"workload": LISTING}):
        assert "Checkpoints" not in sim.summary(quick(**other))
