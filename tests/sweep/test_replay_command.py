import json
import re
from pathlib import Path

import pandas as pd
import pytest

import sim
from models.replay import recovery
from sim.running.rebuild import Rebuilder
from sim.running.runner import open_runner
from sim.studies.replay import sensitivity, verdict
from sim.studies.replay.run import MEASURES, OUTCOMES

TESTS = Path(__file__).parents[1]
LISTING = TESTS / "data" / "inputs" / "waldump-pg15-tpcb.txt"
PAGE = TESTS.parent / "docs" / "replay.md"
SHORT = "--jobs 1 --replications 2 --set run.transactions=60 --set wal.full_page_writes=off"


def replay(config=None, settings=(), **arguments):
    short = {"run.transactions": 60, "wal.full_page_writes": False, **dict(settings)}
    defaults = {"replications": 2, "jobs": 1, "quiet": True}
    return sim.replay(config, settings=short, **defaults | arguments)


@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_the_command_writes_what_the_function_returns(cli, suffix):
    done = cli(f"replay {SHORT} --device nvme,cxl --out r.{suffix}")
    assert done.code == 0
    assert "too close to call" in done.out.lower()
    assert "read latency of nvme is assumed" in done.err
    results, written = replay(device="nvme,cxl"), sim.read_results(f"r.{suffix}")
    assert results["prefetch"].tolist() == ["none", "pread", "fadvise"] * 2
    pd.testing.assert_frame_equal(written, results, check_dtype=False)
    assert results[list(OUTCOMES)].sum(axis=1).tolist() == results["references"].tolist()


def test_a_second_run_resumes_and_workers_change_nothing(cli):
    assert "saved" not in cli(f"replay {SHORT} --out a.csv").err
    assert "6 of them saved" in cli(f"replay {SHORT} --out b.csv").err
    assert cli(f"replay {SHORT} --out c.csv --no-resume --jobs 2").code == 0
    assert len({Path(f"{name}.csv").read_text() for name in "abc"}) == 1


def test_a_listing_is_replayed_whole_with_its_own_images(capsys):
    settings = {"wal.full_page_writes": False}
    results = sim.replay(workload=LISTING, prefetch="none", settings=settings, jobs=1)
    notes = " ".join(capsys.readouterr().err.split())
    assert "replayed as listed: wal.full_page_writes" in notes
    assert "seems not to start at a checkpoint" in notes
    text = LISTING.read_text()
    assert results["records"].item() == text.count("rmgr:")
    assert results["transactions"].item() == text.count("desc: COMMIT")
    assert results["unread_pages"].item() >= text.count("FPW") > 0


def test_flags_override_a_config_and_a_sweeps_config_is_accepted(cli):
    Path("c.toml").write_text('prefetch = ["pread"]\nclients = [8]\n[replay]\nhelpers = [1, 4]\n')
    assert replay("c.toml")[["prefetch", "replay.helpers"]].to_numpy().tolist() == [
        ["pread", 1],
        ["pread", 4],
    ]
    assert set(replay("c.toml", {"replay.prefetch": "none"})["prefetch"]) == {"none"}
    done = cli(f"replay c.toml {SHORT} --set wal.commit_delay=1ms")
    assert "no effect on replay: clients, wal.commit_delay" in done.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("replay --prefetch fadvice", "fadvise"),
        ("replay --prefetch none --set replay.prefetch=pread", "give only one"),
        ("replay --set replay.in_flight=0", "at least 1"),
        ("replay --set replay.inflight=4", "replay.in_flight"),
        ("replay --set replay.buffer_pool=1KiB", "at least 8KiB"),
        ("replay --out r.txt", "must end in"),
        ("sweep --set standby.wait=aply", "apply"),
        ("sweep --device nvme --set standby.wait=flush --set standby.receiver=mapped", "PMEM"),
        ("sweep --set standby.wait=flush --set replay.fresh_tables=on", "for `sim replay`"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, line, message):
    done = cli(line)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert "simulations" not in done.err


def test_a_failed_point_is_reported_and_the_rest_go_on(cli, monkeypatch):
    real = recovery.records_after_checkpoint

    def failing(config, seed):
        if config.replay.prefetch == "pread":
            raise ValueError("broken")
        return real(config, seed)

    monkeypatch.setattr(recovery, "records_after_checkpoint", failing)
    done = cli(f"replay {SHORT} --out r.csv --report r.html --no-sensitivity")
    assert done.code == 1
    assert "fastest is fadvise" in done.out
    assert sim.read_results("r.csv")["error"].tolist() == ["", "ValueError: broken", ""]
    assert "1 point failed" in Path("r.html").read_text()


def test_the_report_finds_the_assumption_that_changes_the_winner_and_escapes_names(cli):
    Path("d.toml").write_text('base = "nvme"\nname = "<b>disk"\n')
    flags = "--device d.toml --prefetch pread,fadvise --set replay.helpers=1"
    assert cli(f"replay {SHORT} {flags} --out r.csv").code == 0
    assert "fastest is fadvise" in cli("report r.csv --jobs 1").out
    page = Path("r.html").read_text()
    assert page.count("<svg") == 3
    assert "<b>disk" not in page
    assert "device.read_latency of &lt;b&gt;disk" in page
    assert "device.write_latency of" not in page
    assert re.search(r"None of \d+ uncertain settings changes", page)

    Path("c.toml").write_text(
        '[replay]\nadvise = { value = "1us", plausible = ["1us", "1ms"], assumed = "a guess" }\n'
    )
    done = cli(f"replay c.toml {SHORT} --prefetch none,fadvise --report t.html")
    assert "changes the winner: replay.advise" in " ".join(done.out.split())


def test_sensitivity_from_short_runs_agrees_with_full_runs(monkeypatch):
    # The tables are soon all cached, so the log's start is unlike the rest.
    settings = {"workload.scale": 1, "run.transactions": 6000, "replay.buffer_pool": "8MiB"}
    ranges = {"device.read_latency": [20e3], "replay.record": [500.0], "replay.write": [30e3]}
    monkeypatch.setattr(sensitivity, "SHORT_RECORDS", 4000)
    monkeypatch.setattr(sensitivity, "_ranges", lambda *_: ranges.items())

    def run(changed=()):
        return replay(settings=settings | dict(changed), prefetch="none,fadvise", replications=1)

    ((ranking, _),) = verdict.rankings(run())
    with open_runner(1, None, resume=False, verbose=False) as runner:
        found = sensitivity.vary(ranking, runner, Rebuilder(Path()))
    assert len(found) == 3
    for key, _, (end,) in found:
        none_s, fadvise_s = run({key: f"{end.value}ns"})["replay_s"]
        assert end.speedup == pytest.approx(none_s / fadvise_s, rel=0.25)
        assert end.time_ratio == pytest.approx(fadvise_s / ranking.rows[0]["replay_s"], rel=0.25)


def test_the_timeline_shows_redo_its_helpers_and_the_standby(quick):
    def tracks():
        events = json.loads(Path("t.json").read_text())["traceEvents"]
        return {event["args"]["name"] for event in events if event["name"] == "thread_name"}

    replay(prefetch="pread", timeline="t.json")
    assert {"redo", "helper 0", "data device"} <= tracks()
    quick(settings={"standby.wait": "apply"}, timeline="t.json")
    assert {"standby receiver", "standby redo"} <= tracks()


def test_a_curve_has_the_simulated_times():
    results = replay(prefetch="fadvise", settings={"replay.in_flight": [1, 2, 8]})
    (axes,) = sim.plot_replay_time(results).axes
    assert list(axes.lines[0].get_ydata()) == results["replay_s"].tolist()
    assert results["replay_s"].is_monotonic_decreasing
    with pytest.raises(ValueError, match=r"replay\.in_flight"):
        sim.plot_replay_time(results, x="clients")


def test_stored_results_open_and_newer_ones_are_refused():
    results = sim.read_results(TESTS / "data" / "replay" / "results-v1.csv")
    assert results["prefetch"].tolist() == ["none", "fadvise"]
    assert "fastest is fadvise on nvme" in sim.summary(results)
    with pytest.raises(ValueError, match="upgrade pmwal"):
        sim.summary(results.assign(format=2))
    with pytest.raises(ValueError, match="row 1: stalls is many"):
        sim.summary(results.assign(stalls="many"))


def test_a_sweep_names_the_standby_as_its_bottleneck(quick):
    settings = {"standby.wait": "off,flush,apply", "standby.network_delay": "1ms"}
    results = quick(settings=settings | {"replay.record": "1ms"}, clients=4, out="s.csv")
    assert results["standby_wait_us"].isna().tolist() == [True, False, False]
    ranked = sim.rank(sim.read_results("s.csv"))
    assert ranked["bottleneck"].tolist() == ["CPU time", "standby", "standby's replay"]
    assert sim.summary(results).count("lag grows") == 1
    sim.report(results, "s.html", sensitivity=False, jobs=1)
    assert Path("s.html").read_text().count("<h3>The standby</h3>") == 2


def test_settings_of_a_standby_that_is_off_draw_a_warning(quick, capsys):
    results = quick(settings={"standby.network_delay": "1ms"}, quiet=False)
    assert "no effect unless standby.wait is set" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no standby"):
        sim.plot_standby_lag(results)


def test_the_manual_describes_every_column_and_its_example_runs(capsys):
    page = PAGE.read_text("utf-8")
    assert not [column for column in MEASURES if f"`{column}`" not in page]
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(example, {})
    assert "fadvise" in capsys.readouterr().out
