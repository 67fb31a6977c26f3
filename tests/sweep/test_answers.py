"""Rankings, words, charts, sensitivity and the report."""

import re
from html.parser import HTMLParser
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.colors import to_hex

import sim
from sim.running.runner import Runner
from sim.studies.sweep.run import MEASURES
from sim.studies.sweep.table import ranking_table


def results(*rows, **columns):
    """Made-up results from (design, device, tps, interval)."""
    named = pd.DataFrame(rows, columns=["design", "device", "tps", "tps_ci95"])
    rest = dict.fromkeys(MEASURES[2:], 1.0) | {"latency_mean_us": 100.0, "cpu_us": 20.0}
    return named.assign(**{"workload": "tpcb", "clients": 8} | rest | columns)


CLEAR = [
    ("aio", "disk", 150, 5),
    ("stock", "disk", 100, 5),
    ("stock", "optane-100", 300, 5),
    ("streaming", "optane-100", 400, 5),
    ("no-wal", "optane-100", 500, 5),
]


def test_pairs_rank_against_stock_on_the_first_device_and_the_ceiling_never_wins():
    ranked = sim.rank(results(*CLEAR))
    assert ranked["design"].tolist() == ["streaming", "stock", "aio", "stock", "no-wal"]
    assert ranked["speedup"].tolist() == [4, 3, 1.5, 1, 5]
    assert ranked["rank"].isna().tolist() == [False] * 4 + [True]
    words = sim.summary(results(*CLEAR))
    assert "The winner is streaming on optane-100" in words
    assert "33.3% ahead of stock on optane-100" in words
    assert "4.00x the throughput of the baseline, stock on disk" in words
    assert "too close" not in words.lower()


@pytest.mark.parametrize("margin", [96, float("nan")])
def test_overlapping_or_missing_intervals_are_too_close_to_call(margin):
    words = sim.summary(results(*CLEAR[:3], ("streaming", "optane-100", 400, margin)))
    assert "too close to call" in words.lower()
    assert "winner" not in words


@pytest.mark.parametrize(
    ("columns", "bottleneck"),
    [
        ({"cores_busy": 0.99, "row_lock_us": 70}, "CPU cores"),
        ({"write_lock_busy": 0.99, "write_lock_us": 40, "flush_us": 30}, "WAL write lock"),
        ({"write_lock_busy": 0.99, "row_lock_us": 60, "flush_us": 10}, "row locks"),
        ({"flush_us": 70}, "flushes"),
        ({"cores_busy": 0.2}, "CPU time"),
        ({"write_lock_busy": 0.99, "flush_us": 70, "clients": 1}, "flushes"),
        ({"cpu_us": 35, "write_us": 25, "flush_us": 30}, "flushes"),
    ],
)
def test_the_bottleneck_is_what_is_saturated_or_else_the_largest_wait(columns, bottleneck):
    assert sim.rank(results(CLEAR[1], **columns))["bottleneck"][0] == bottleneck


def test_a_device_derived_from_cxl_keeps_its_caveat(quick):
    Path("mine.toml").write_text('base = "cxl"')
    assert "durability is assumed" in sim.summary(quick(device="mine.toml"))
    assert "durability" not in sim.summary(quick())


def test_at_a_fixed_rate_latency_decides(quick):
    frame = quick(device="ebs-gp3,optane-100", settings={"workload.rate": 100})
    assert re.search("winner is stock on optane-100 with a mean latency", sim.summary(frame))


def test_an_overloaded_pair_gets_no_speedup_and_its_true_bottleneck(quick):
    frame = quick(device="ebs-gp3,optane-100", settings={"workload.rate": 3000})
    ranked = sim.rank(frame).set_index("device")
    assert ranked["speedup"].isna().all()
    assert ranked["bottleneck"]["ebs-gp3"] == "WAL write lock"
    words = sim.summary(frame)
    assert re.search(
        r"Overloaded at this rate and client count: stock on ebs-gp3 \S+ tps\)\.", words
    )
    assert not re.search(r"\dx", words)
    assert "Nothing keeps up" in sim.summary(frame[frame["device"] == "ebs-gp3"])
    sim.report(frame, "report.html", jobs=1)
    assert "not varied: the baseline is overloaded" in Path("report.html").read_text()


def test_the_speedup_chart_agrees_with_the_ranking_at_a_fixed_rate(quick):
    frame = quick(device="ebs-gp3,optane-100", settings={"workload.rate": 100})
    drawn = [
        c[0].get_ydata()[0] for c in sim.plot_throughput(frame, relative=True).axes[0].containers
    ]
    assert sorted(drawn) == sorted(sim.rank(frame)["speedup"])
    assert max(drawn) > 2


def test_a_gain_that_more_clients_would_also_give_is_pointed_out():
    few = results(("stock", "disk", 100, 1), ("streaming", "cxl", 200, 1))
    words = sim.summary(pd.concat([few, few.assign(clients=64, tps=[190, 201])]))
    assert "from 1.06x at 64 to 2.00x at 8" in words
    assert "the gain is only 1.06x: the baseline reaches 190 tps with 64" in words


def test_noise_or_another_baseline_is_not_taken_for_an_effect_of_the_clients():
    few = results(("stock", "disk", 100, 9), ("aio", "disk", 200, 9))
    for more in (few.assign(tps=[100, 190]), few[1:]):
        assert "depends on" not in sim.summary(pd.concat([few, more.assign(clients=64)]))


def test_the_verdict_owns_up_to_a_slim_lead_and_to_failed_points():
    rows = [("stock", "disk", 1000, 1), ("aio", "disk", 1010, 1), ("mine", "disk", None, None)]
    words = sim.summary(results(*rows))
    assert re.search(r"within the model's known error of \d+%: aio and stock on disk", words)
    assert "winner" not in words
    assert "1 point failed" in words
    assert not sim.rank(results(*rows))["too_close"].any()


def test_a_winner_needs_a_larger_lead_where_logging_takes_the_time():
    rows = [("stock", "disk", 1000, 1), ("aio", "disk", 1030, 1)]
    assert "The winner is aio" in sim.summary(results(*rows, cpu_us=94.0))
    assert "Too close to call" in sim.summary(results(*rows, cpu_us=1.0, flush_us=90.0))


def test_the_terminal_has_one_grid_one_ranking_and_a_short_verdict():
    rows = [*CLEAR, ("aio", "optane-100", 399, 5)]
    frames = [results(*rows, clients=n) for n in (1, 8, 64)]
    frames[0]["tps"] /= 2
    grid, ranking, verdict, _ = ranking_table(pd.concat(frames)).split("\n\n")
    assert [line.split() for line in grid.splitlines()[1:5]] == [
        ["design", "device", "1", "8", "64"],
        ["streaming", "optane-100", "200*", "400*", "400*"],
        ["aio", "optane-100", "200*", "399*", "399*"],
        ["stock", "optane-100", "150", "300", "300"],
    ]
    assert ranking.startswith("tpcb, 8 clients")
    assert [line[2:5] for line in ranking.splitlines()[2:5]] == ["1  ", "1 =", "3  "]
    assert len(verdict.splitlines()) <= 5


def swept(key, values, mine_tps):
    return pd.concat(
        results(("stock", "disk", 100, 1), ("mine", "disk", tps, 1), **{key: value})
        for value, tps in zip(values, mine_tps, strict=True)
    )


@pytest.mark.parametrize(
    ("key", "values", "mine_tps", "sentence"),
    [
        (
            "workload.records",
            [1, 10, 1000],
            [400, 200, 50],
            "mine falls behind stock above about workload.records = 100: 4.00x as fast at 1, and "
            "0.50x at 1000.",
        ),
        (
            "device",
            ["hdd", "cxl"],
            [80, 150],
            "mine overtakes stock on cxl: 0.80x as fast on hdd, and 1.50x there.",
        ),
        (
            "device.page_size",
            [2 << 20, 4096],
            [100, 50],
            "mine ties with stock at device.page_size = 2MiB, but is 0.50x as fast at "
            "device.page_size = 4KiB.",
        ),
    ],
)
def test_a_crossover_is_named_in_words(key, values, mine_tps, sentence):
    assert sim.summary(swept(key, values, mine_tps)).endswith(f"Crossovers.\n{sentence}")


@pytest.mark.parametrize("mine_tps", [[101, 100, 99], [150, 200, 300]])
def test_a_change_of_order_within_the_error_or_a_steady_lead_is_no_crossover(mine_tps):
    assert "Crossovers" not in sim.summary(swept("workload.records", [1, 2, 3], mine_tps))


def test_tradeoffs_shows_where_the_designs_part_ways(cli):
    code, out, _ = cli(
        "sweep tradeoffs --jobs 1 --replications 3",
        *("--set", "workload.records=1,8,64", "--set", "run.transactions=128"),
    )
    text = " ".join(out.split())
    assert code == 0
    assert out.count("tps by workload.records") == 2
    assert re.search(r"flush-per-insert falls behind stock above about workload.records = \d", text)
    assert re.search(r"mapped-file-switch [^()]* device.page_size = 4KiB", text)


def test_a_known_miss_is_said_only_beside_the_results_that_it_applies_to(cli, monkeypatch):
    def known_misses(design, device_kind, device_base, clients, settings):
        applies = (design, device_kind, device_base, clients) == ("aio", "block", "nvme", 2)
        return ["it is off."] if applies and settings["host.cores"] == 18 else []

    monkeypatch.setattr("sim.reporting.caveats.known_misses", known_misses)
    line = "sweep --design aio --clients 1,2 --jobs 1 --set run.transactions=9 --device"
    assert "Known miss" not in cli(line, "cxl").out
    assert "Known miss: it is off." in cli(line, "nvme", "--report=r.html", "--no-sensitivity").out
    assert "Known miss: it is off." in Path("r.html").read_text()


def test_charts_draw_the_data_with_units_and_one_colour_for_each_design():
    def curve(frame, design):
        (axes,) = sim.plot_throughput(frame).axes
        return axes, next(c for c in axes.containers if c.get_label() == f"{design} on disk")

    rows = [row for row in CLEAR if row[1] == "disk"]
    frame = pd.concat([results(*rows), results(*rows, clients=16, tps=[170, 120])])
    axes, (line, _, (bars,)) = curve(frame, "stock")
    assert list(line.get_ydata()) == [100, 120]
    assert [tuple(bar[:, 1]) for bar in bars.get_segments()] == [(95, 105), (115, 125)]
    assert axes.get_ylabel() == "Throughput (transactions/s)"
    alone = curve(frame[frame["design"] == "stock"], "stock")[1][0]
    bar = sim.plot_write_amplification(frame).axes[0].patches[1]
    assert to_hex(line.get_color()) == to_hex(alone.get_color()) == to_hex(bar.get_facecolor())


def disk(name, latency):
    """A disk with a constant sync time, and nothing else assumed."""
    Path(name).write_text(
        f"kind = 'block'\nwrite_latency = {latency}\np99_ratio = 1\np999_ratio = 1\n"
        "write_bandwidth = '1TB/s'"
    )
    return name


def test_sensitivity_finds_the_value_at_which_two_disks_are_equal(quick):
    guessed = disk("guessed", "{ value = '1ms', plausible = ['200us', '20ms'] }")
    frame = quick(device=[disk("known", "'3ms'"), guessed], clients=1)
    found = sim.sensitivity(frame, jobs=1)
    flips = found[found["changes_ranking"]]
    assert flips[["setting", "device"]].to_numpy().tolist() == [["device.write_latency", "guessed"]]
    finding = re.fullmatch(
        r"Above about ([\d.]+)ms, stock on known overtakes stock on guessed\.", flips["finding"][0]
    )
    assert float(finding[1]) == pytest.approx(3, rel=0.05)
    assert flips["speedup_at_high"][0] < 1 < flips["speedup_at_low"][0]
    assert "workload.cpu_per_txn" in set(found["setting"])


def test_settings_that_do_nothing_share_their_runs_and_still_get_a_row(quick, monkeypatch):
    frame = quick(design="stock,flush-per-commit", clients=1)
    jobs, measure = set(), Runner.measure

    def counting(self, study, given, *rest):
        jobs.update(map(repr, given))
        return measure(self, study, given, *rest)

    monkeypatch.setattr(Runner, "measure", counting)
    found = sim.sensitivity(frame, jobs=1)
    assert {"host.checksum", "workload.cpu_per_txn"} <= set(found["setting"])
    # One at a time, each setting would take two ends for each of the two pairs.
    assert len(jobs) < 3 * len(found)


def test_a_change_of_winner_that_wide_intervals_hide_is_still_reported(quick):
    guessed = disk("guessed", "{ value = '1ms', plausible = ['1ms', '4ms'] }")
    frame = quick(device=[disk("known", "'3ms'"), guessed], clients=1)
    found = sim.sensitivity(frame.assign(tps_ci95=0.2 * frame["tps"]), jobs=1)
    assert found[found["changes_winner"]]["finding"].tolist() == [
        "At 4ms, stock on known may come first: it is too close to call."
    ]


def test_an_end_that_overloads_the_server_gets_no_speedup(quick):
    guessed = disk("guessed", "{ value = '1ms', plausible = ['500us', '50ms'] }")
    frame = quick(device=[guessed, disk("known", "'50us'")], settings={"workload.rate": 200})
    row = sim.sensitivity(frame, jobs=1).set_index("setting").loc["device.write_latency"]
    assert row["speedup_at_low"] > 1
    assert pd.isna(row["speedup_at_high"])
    assert row["finding"] == "Not fully tested: stock on guessed gets overloaded."


def test_bisection_keeps_to_legal_values(quick):
    Path("c.toml").write_text("aio.merge_size = { value = '1MiB', plausible = ['8KiB', '1MiB'] }")
    settings = {"workload.record_size": "256KiB", "run.transactions": 8, "aio.max_in_flight": 1}
    frame = quick(
        "c.toml", settings, design="stock,aio", device="nvme", workload="insert-1k", replications=4
    )
    found = sim.sensitivity(frame, jobs=1).set_index("setting")["finding"]
    assert re.match(r"Below about \d+KiB, stock on nvme", found["aio.merge_size"])


def test_a_report_never_varies_a_design_that_has_changed(quick, design_file):
    frame = quick(design=design_file())
    design_file(top="raise SystemExit('ran')")
    sim.report(frame, "report.html", jobs=1)
    assert "mine.py has changed since the sweep" in Path("report.html").read_text()


def test_results_of_other_code_are_never_compared_with_new_runs(quick, monkeypatch):
    frame = quick()
    monkeypatch.setattr("sim.running.rebuild.SOURCE_DIGEST", "after a pull")
    with pytest.raises(sim.InputError, match="code has changed"):
        sim.sensitivity(frame, jobs=1)


def test_one_command_writes_a_self_contained_report_in_which_text_stays_text(cli):
    name = "<script>$\\frac{$ & \N{CJK UNIFIED IDEOGRAPH-76D8}"
    Path("d.toml").write_text(f"base = 'nvme'\nname = '{name}'", "utf-8")
    code, _, _ = cli(
        "sweep --design stock,no-wal --device d.toml,cxl --clients 1,2 --replications 2 --jobs 1",
        *("--set", "run.transactions=20", "--out", "r.csv", "--report", "report.html"),
    )
    tags, links, texts = [], [], []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.append(tag)
            links.extend(value for key, value in attrs if key.endswith(("href", "src")))

        def handle_data(self, data):
            texts.append(data)

    Reader().feed(Path("report.html").read_text("utf-8"))
    assert code == 0
    assert tags.count("svg") == 7
    assert not {"script", "link", "img"} & set(tags)
    assert all(link.startswith("#") for link in links)
    assert f"on {name}" in texts
    for phrase in ("durability is assumed", "assumed settings were each varied", "bottleneck"):
        assert phrase in " ".join(texts)
    assert cli("report r.csv --jobs 1").code == 0
    assert Path("r.html").read_text("utf-8") == Path("report.html").read_text("utf-8")
