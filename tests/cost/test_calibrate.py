"""`sim calibrate`. What it makes of figures is tested on made-up ones, since real times vary."""

import os
import platform
import resource
import signal
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import sim
from models.devices import PmemProfile, load_profile
from models.devices.probe import probe_ns_per_op
from sim.common.command import run
from sim.config.sources import load_device
from sim.studies.calibrate import run as study
from sim.studies.calibrate.measure import SLEEPS_NS, Case, Measurements, measure

HAS_FLUSHES = platform.machine() == "x86_64"


@pytest.fixture
def dram():
    if not os.access("/dev/shm", os.W_OK):
        pytest.skip("there is no /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


@pytest.fixture
def calibrate(capsys, monkeypatch, tmp_path):
    """Runs the command for one round, or on the figures given. Returns the config's table."""

    def call(folder, figures=None, code=0):
        fake = (lambda _: figures) if figures else partial(measure, rounds=1)
        monkeypatch.setattr(study, "measure", fake)
        with pytest.raises(SystemExit) as ended:
            run("sim.cli.app", "sim", ["calibrate", str(folder), "--out", str(call.config)])
        call.said = " ".join("".join(capsys.readouterr()).split())
        assert ended.value.code == code, call.said
        return None if code else tomllib.loads(call.config.read_text())

    call.config = tmp_path / "machine.toml"
    return call


def origins(table, kind):
    return {
        f"{section}.{key}"
        for section in ("device", "host")
        for key, entry in table[section].items()
        if isinstance(entry, dict) and kind in entry
    }


def made_up(medium, figures, cores=1):
    host = {
        Case("copy"): {"bytes_per_s": 9e9, "cached_bytes_per_s": 4e10},
        Case("atomic"): {"ns": 5},
        Case("open"): {"ns": 2000},
    }
    samples = {case: {k: [v] for k, v in each.items()} for case, each in (host | figures).items()}
    return Measurements(medium, cores, 1, samples)


def memory_figures(profile, *, flushes=True):
    """What the microbenchmarks would find on a machine that is exactly `profile`."""
    write_ns = 1500 + probe_ns_per_op(profile, "ntstore", 8192, 1)
    long_write_ns = 1500 + 30 * 400 + probe_ns_per_op(profile, "ntstore", 128 << 10, 1)
    figures = {
        Case("store"): {"ns": 128 * profile.store_line_ns},
        Case("mapping"): {"size_bytes": 16 << 20, "faults": 8, "faults_ns": 80_000}
        | {"map_ns": 3000, "unmap_ns": 5000, "unmap_untouched_ns": 1000},
        Case("write"): {"ns": write_ns},
        Case("write", 128 << 10): {"ns": long_write_ns},
        Case("fdatasync"): {"ns": write_ns + 600},
        Case("extend"): {"ns": write_ns + 8000},
        Case("extend-fdatasync"): {"ns": write_ns + 600 + 8000 + 25_000},
    }
    if not flushes:
        return figures
    for op in ("clwb", "ntstore"):
        for size in (64, 256, 1024, 4096, 8192):
            time_ns = probe_ns_per_op(profile, op, size, 1)
            figures[Case(op, size)] = {"ns": time_ns, "added_ns": time_ns}
        for threads, rate in {1: 3e9, 2: 12e9, 4: 12e9, 8: 8e9}.items():
            figures[Case(f"{op}-bandwidth", threads=threads)] = {"bytes_per_s": rate}
    return figures | {
        Case("clwb", 72): {"ns": figures[Case("clwb", 64)]["ns"] + 560},
        Case("fence"): {"ns": 4},
        Case("load"): {"random_ns": 300, "sequential_ns": 170, "flushed_ns": 320},
    }


def test_it_measures_dram_leaves_nothing_there_and_a_sweep_uses_the_config(calibrate, dram):
    table = calibrate(dram)
    assert not list(dram.iterdir())
    assert "is in DRAM" in calibrate.said
    measured = origins(table, "measured")
    assert {"device.store_line", "device.map", "device.write_call", "host.copy"} <= measured
    assert ({"device.clwb_latency", "device.rewrite"} <= measured) == HAS_FLUSHES
    assert ("host.wake" in measured) == (len(os.sched_getaffinity(0)) > 1)
    assert {"device.media_line", "host.round_trip"} <= origins(table, "assumed")
    assert not origins(table, "fitted")
    entries = [entry for entry in table["device"].values() if isinstance(entry, dict)]
    assert all(e["measured"].startswith("sim calibrate") for e in entries if "measured" in e)
    settings = {"run.transactions": 20}
    results = sim.sweep(
        calibrate.config, design="flush-per-commit", clients=1, settings=settings, jobs=1
    )
    assert results["device"].tolist() == ["machine"]
    assert results["tps"][0] > 0


def test_it_measures_whatever_the_temporary_folder_is_on(calibrate, tmp_path):
    (folder := tmp_path / "data").mkdir()
    kind = subprocess.check_output(["stat", "-fc", "%T", folder], text=True).strip()
    table = calibrate(folder)
    assert table["device"]["kind"] == ("pmem" if kind == "tmpfs" else "block")
    assert ("is on a disk" in calibrate.said) == (kind != "tmpfs")
    assert not list(folder.iterdir())
    assert probe_ns_per_op(load_device(str(calibrate.config))[0], "fdatasync", 8192, 1) > 0


@pytest.mark.parametrize("name", ["optane-100", "optane-200"])
def test_a_simulated_machine_gets_its_own_profile_back(calibrate, tmp_path, name):
    truth = load_profile(name)
    calibrate(tmp_path, made_up("DAX", memory_figures(truth), cores=8))
    assert "is on DAX" in calibrate.said
    found, _ = load_device(str(calibrate.config))
    for op in ("clwb", "ntstore"):
        for size in (128, 512, 2048):
            expected_ns = probe_ns_per_op(truth, op, size, 1)
            assert probe_ns_per_op(found, op, size, 1) == pytest.approx(expected_ns, rel=0.03)
    assert (found.flush_evicts, found.rewrite_ns, found.evict_ns) == (True, 640, 0)
    assert (found.page_size_bytes, found.fault_2m_ns, found.unmap_page_ns) == (2 << 20, 10_000, 500)
    assert found.origin("fault_4k_ns").kind == "assumed"
    assert (found.sync_call_ns, found.allocate_ns, found.journal_commit_ns) == (600, 4000, 25_000)
    assert found.write_call_ns == pytest.approx(1500, rel=0.03)
    assert 8 * 8192e9 / probe_ns_per_op(found, "ntstore", 8192, 8) == pytest.approx(8e9, rel=0.1)


def test_small_pages_are_told_by_their_faults_and_make_long_writes_slower(calibrate, tmp_path):
    figures = memory_figures(load_profile("optane-200"))
    figures[Case("mapping")] |= {"faults": 4096, "faults_ns": 4096 * 2000}
    calibrate(tmp_path, made_up("DRAM", figures, cores=8))
    found, _ = load_device(str(calibrate.config))
    assert (found.page_size_bytes, found.fault_4k_ns) == (4096, 2000)
    for size in (8192, 128 << 10):
        synced_ns = figures[Case("write", size)]["ns"] + 600
        assert probe_ns_per_op(found, "fdatasync", size, 1) == pytest.approx(synced_ns, rel=0.02)


def test_a_simulated_disk_gets_its_own_times_back(calibrate, tmp_path):
    truth = replace(load_profile("sata-ssd"), p99_ratio=1.0)
    figures = {Case("write"): {"ns": 3000}, Case("write", 128 << 10): {"ns": 27_000}}
    synced = [Case(op, size) for op in ("fdatasync", "direct") for size in (8192, 128 << 10)]
    synced += [Case("dsync", threads=depth) for depth in (1, 4, 16)]
    for case in synced:
        time_ns = probe_ns_per_op(truth, *case)
        figures[case] = {"ns": time_ns, "mean_ns": time_ns, "cpu_ns": 7000}
    figures[Case("fdatasync")]["p99_ns"] = 1.5 * figures[Case("fdatasync")]["mean_ns"]
    table = calibrate(tmp_path, made_up("disk", figures))
    assert {"device.write_latency", "device.queue_depth"} <= origins(table, "fitted")
    assert {"device.copy", "device.p99_ratio"} <= origins(table, "measured")
    assert "device.read_latency" in origins(table, "assumed")
    found, _ = load_device(str(calibrate.config))
    for case in (Case("fdatasync", 32 << 10), Case("dsync", threads=8)):
        expected_ns = probe_ns_per_op(truth, *case)
        assert probe_ns_per_op(found, *case) == pytest.approx(expected_ns, rel=0.1)


def test_what_a_machine_cannot_measure_stays_assumed_and_is_said(calibrate, tmp_path):
    table = calibrate(tmp_path, made_up("DRAM", memory_figures(PmemProfile(), flushes=False)))
    unmeasured = {"device.clwb_latency", "device.ntstore_line", "host.atomic", "host.wake"}
    assert unmeasured <= origins(table, "assumed")
    assert "only for x86-64" in calibrate.said
    assert "takes two cores" in calibrate.said


def test_the_cost_of_a_wake_up_is_split_as_the_model_charges_it(calibrate, tmp_path):
    figures = memory_figures(PmemProfile()) | {Case("transfer"): {"ns": 60}}
    for sleep_ns in SLEEPS_NS:
        waker_ns, delay_ns = (4500, 9000) if sleep_ns >= 4000 else (1200, 1300)
        figures[Case("wake", sleep_ns)] = {"waker_ns": waker_ns, "delay_ns": delay_ns}
    figures[Case("wake", SLEEPS_NS[0])] = {"waker_ns": 40, "delay_ns": 90}
    host = calibrate(tmp_path, made_up("DRAM", figures, cores=2))["host"]
    values = [host[key]["value"] for key in ("atomic", "switch", "wake_call", "wake")]
    assert values == ["60ns", "1.2us", "4.5us", "7.8us"]


def test_on_one_core_nothing_waits_for_a_second(dram):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        found = measure(dram, rounds=1)
    finally:
        os.sched_setaffinity(0, cores)
    assert (found.cores, found.has(Case("transfer")), found.has(Case("store"))) == (1, False, True)


def test_a_folder_that_cannot_be_used_is_named_and_the_old_config_kept(calibrate, tmp_path):
    calibrate.config.write_text("old")
    causes = {tmp_path / "missing": "does not exist", calibrate.config: "is not a folder"}
    for folder, cause in {**causes, "/proc": "cannot measure in /proc"}.items():
        calibrate(folder, code=2)
        assert cause in calibrate.said
    assert calibrate.config.read_text() == "old"


def command(folder, out, **options):
    arguments = [sys.executable, "-m", "sim", "calibrate", folder, "--out", out]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options)


def test_without_room_it_says_how_much_it_needs(dram, tmp_path):
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    with command(dram, tmp_path / "machine.toml", preexec_fn=limit) as process:
        assert "needs 16 MiB there" in process.stderr.read()
    assert process.returncode == 2
    assert not [*dram.iterdir(), *tmp_path.iterdir()]


def test_ctrl_c_between_two_microbenchmarks_leaves_nothing(calibrate, dram, monkeypatch):
    def interrupting(*_):
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("sim.studies.calibrate.measure._host_cases", interrupting)
    calibrate(dram, code=130)
    assert not list(dram.iterdir())
    assert not calibrate.config.exists()
