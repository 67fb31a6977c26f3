"""Results are the same however they were computed, and are never stale."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from sim.config.design_files import file_digest
from sim.config.plan import from_arguments
from sim.config.points import make_points
from sim.running import runner
from sim.running.cache import Cache, cache_folder

SHORT = "--set run.transactions=40 --set run.warmup=4 --replications 2"
GRID = f"sweep --design stock,mine.py --clients 1,2,3 {SHORT}"
#: Waits at two clients for as long as the file `hold` exists.
HOLD = (
    "while self.clients == 2 and os.path.exists('hold'): "
    "open('waiting', 'w').close(); time.sleep(0.05)"
)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(*arguments):
    return subprocess.Popen([sys.executable, "-m", *arguments], stderr=subprocess.DEVNULL)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_sweep_that_is_stopped_half_way_resumes_to_the_same_csv(cli, design_file, stop, code):
    design_file(first=HOLD)
    Path("hold").touch()
    # A test runner in the background hands its children an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    with start("sim", *GRID.split(), "--jobs", "1", "--out", "resumed.csv") as sweep:
        signal.signal(signal.SIGINT, inherited)
        try:
            wait_for(lambda: Path("waiting").exists() or sweep.poll() is not None)
        finally:
            sweep.send_signal(stop)
    assert sweep.returncode == code
    assert not Path("resumed.csv").exists()
    Path("hold").unlink()
    assert "12 simulations, 8 of them saved" in cli(f"{GRID} --jobs 1 --out resumed.csv").err
    assert "saved" not in cli(f"{GRID} --jobs 1 --no-resume --out whole.csv").err
    assert Path("resumed.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_one_job_two_jobs_and_a_dask_cluster_give_the_same_csv(cli, python, design_file):
    design_file()
    Path("cluster.py").write_text(
        f"""
import sys
from distributed import LocalCluster
from sim.common.command import run

if __name__ == "__main__":
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        flags = ["--no-resume", "--out", "dask.csv", "--scheduler", cluster.scheduler_address]
        run("sim.cli.app", "sim", {GRID.split()} + flags)
"""
    )
    assert cli(f"{GRID} --jobs 1 --out one.csv").code == 0
    two = python("-m", "sim", *f"{GRID} --jobs 2 --no-resume --out two.csv".split())
    dask = python("cluster.py")
    assert (two.code, dask.code) == (0, 0), two.err + dask.err
    assert Path("one.csv").read_bytes() == Path("two.csv").read_bytes()
    assert Path("one.csv").read_bytes() == Path("dask.csv").read_bytes()


def test_a_point_that_kills_its_worker_fails_alone(python, design_file):
    design_file(first="self.clients == 1 and os._exit(1)")
    line = f"sweep --design mine.py --clients 1,2 {SHORT} --jobs 2"
    code, out, err = python("-m", "sim", *line.split())
    assert code == 1
    assert "clients=1, run.transactions=40, run.warmup=4: a worker process died" in err
    assert "1 of 2 points failed" in err
    assert "tpcb, 2 clients" in out


def test_a_changed_device_is_simulated_again(quick):
    def tps(latency):
        Path("disk.toml").write_text(f'base = "nvme"\nwrite_latency = "{latency}"')
        return quick(device="disk.toml")["tps"][0]

    assert tps("1ms") > 2 * tps("9ms")


def test_a_changed_listing_is_simulated_again(quick):
    def size(name):
        Path("wal.txt").write_bytes(
            next((Path(__file__).parents[1] / "data").rglob(name)).read_bytes()
        )
        return quick(workload="wal.txt")["wal_bytes_per_txn"][0]

    assert size("waldump-pg18-mixed.txt") != size("waldump-pg15-tpcb.txt")


def test_a_changed_design_is_simulated_again(quick, design_file):
    fast = quick(design=design_file(first="ctx.cpu(1_000_000)"))["tps"][0]
    assert fast > 2 * quick(design=design_file(first="ctx.cpu(9_000_000)"))["tps"][0]


def test_a_changed_module_that_a_design_imports_is_never_stale(
    cli, python, design_file, monkeypatch
):
    monkeypatch.syspath_prepend(Path.cwd())
    design_file(first="ctx.cpu(my_costs.COMMIT_NS)", top="import my_costs")
    Path("my_costs.py").write_text("COMMIT_NS = 1_000")
    assert cli(f"{GRID} --jobs 1").code == 0
    Path("my_costs.py").write_text("COMMIT_NS = 1_000_000")
    assert "restart Python" in cli(f"{GRID} --jobs 1").err
    assert "12 simulations, 6 of them saved" in python("-m", "sim", *GRID.split(), "--jobs=1").err


def test_a_worker_that_holds_an_old_module_computes_nothing(design_file, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("old_costs.py").write_text("COMMIT_NS = 1_000")
    plan = from_arguments({"design": design_file(top="import old_costs"), "clients": 1}, None)
    ((point,), _) = make_points(plan)
    Path("old_costs.py").write_text("COMMIT_NS = 1_000_000")
    with pytest.raises(ValueError, match="restart any Dask workers"), point.job.loaded():
        pass


def test_other_code_never_sees_these_results(cli, monkeypatch):
    line = f"sweep --design stock --clients 1 --jobs 1 {SHORT}"
    cli(line)
    assert "2 of them saved" in cli(line).err
    monkeypatch.setattr(runner, "code_digest", lambda: "another release")
    assert "saved" not in cli(line).err


def test_the_cache_key_covers_the_models_and_their_profiles_but_no_chart(python):
    for package in ("sim", "models"):
        shutil.copytree(Path(__file__).parents[2] / package, package)

    def key_after_editing(name):
        with open(name, "a") as file:
            file.write("# edited\n")
        return python("-c", "from sim.common.digest import code_digest; print(code_digest())").out

    assert key_after_editing("sim/reporting/charts.py").strip() == runner.code_digest()
    edited = {key_after_editing(f"models/{n}") for n in ("wal/log.py", "profiles/cxl.toml")}
    assert len(edited | {f"{runner.code_digest()}\n", ""}) == 4


@pytest.mark.parametrize(
    "line",
    [
        "import os, first",
        "def late():\n    from first import x",
        "import importlib; importlib.import_module('first')",
    ],
)
def test_a_designs_digest_covers_what_its_imports_import(line):
    Path("folder").mkdir()
    Path("first.py").write_text("from folder import (\n    second,\n)")
    Path("folder/second.py").write_text("x = 1")
    Path("unrelated.py").write_text("x = 1")
    design = Path("mine.py").resolve()
    design.write_text(line)
    before = file_digest(design)
    Path("unrelated.py").write_text("x = 2")
    assert file_digest(design) == before
    Path("folder/second.py").write_text("x = 2")
    with pytest.raises(ValueError, match=r"second\.py has changed"):
        file_digest(design)


def test_a_cache_that_cannot_be_used_costs_only_a_note(quick, monkeypatch, capsys):
    Path("file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.abspath("file"))
    assert quick()["tps"][0] > 0
    assert capsys.readouterr().err.count("will not resume") == 1


def test_a_damaged_cache_is_never_believed(quick):
    expected = quick()["tps"][0]
    with closing(sqlite3.connect(cache_folder() / "cache.db")) as db, db:
        change = ('"transactions": 40', '"transactions": 41')
        update = "UPDATE Cache SET value = replace(value, ?1, ?2) WHERE instr(value, ?1)"
        assert db.execute(update, change).rowcount == 2
    assert quick()["tps"][0] == expected
    (cache_folder() / "cache.db").write_bytes(b"not a database" * 100)
    assert quick()["tps"][0] == expected
    quick()
    assert (cache_folder() / "cache.db").read_bytes().startswith(b"SQLite")


def test_caches_that_write_at_once_lose_nothing():
    def fill(writer):
        with closing(Cache(pytest.fail)) as cache:
            for n in range(100):
                cache.put(f"{writer}-{n}", str(n))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fill, range(4)))
    with closing(Cache(pytest.fail)) as cache:
        assert all(cache.get(f"{w}-{n}") == str(n) for w in range(4) for n in range(100))
