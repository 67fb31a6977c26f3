import re
import shlex
import subprocess
import sys
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from crashsim._logs import fuzz
from crashsim._logs.catalog import MUTANTS, POLICIES, SOUND, format_at
from crashsim._logs.machines import LogMachine, WalMachine

QUICK = settings(
    max_examples=8,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(autouse=True)
def same_examples_whatever_was_imported():
    fuzz.ignore_local_constants()


def command(*arguments):
    words = [sys.executable, "-m", "crashsim", *arguments]
    return subprocess.run(words, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("policies", "log_format"),
    [*(((policy,), 1) for policy in POLICIES), (POLICIES, 1), (POLICIES, 2)],
    ids=[*POLICIES, "changing", "changing in format 2"],
)
def test_the_log_keeps_its_promise(policies, log_format):
    class OneFormat(WalMachine):
        sizes = tuple(size for size in WalMachine.sizes if format_at(size) == log_format)

    reached = Counter()
    run_state_machine_as_test(lambda: OneFormat("wal", policies, "word", reached), settings=QUICK)
    assert (
        min(reached[name] for name in ("wraps", "torn records", "second crashes", "retries")) > 0
    ), reached


@pytest.mark.parametrize("model", ["line", "eadr"])
def test_the_log_keeps_its_promise_in_the_stronger_models(model):
    run_state_machine_as_test(lambda: WalMachine(model=model), settings=QUICK)


@pytest.mark.parametrize("name", sorted(set(SOUND) - {"wal"}))
def test_the_sound_example_logs_pass(name):
    run_state_machine_as_test(lambda: LogMachine(name), settings=QUICK)


@pytest.mark.parametrize("name", MUTANTS)
def test_the_fuzzer_finds_every_mutant_also_when_shrinking_is_cut_short(name, monkeypatch):
    monkeypatch.setattr(fuzz, "SHRINK_ATTEMPTS", 2)
    target = fuzz.Target(name, POLICIES, "word")
    assert any(fuzz.run_round(target, seed).failure for seed in range(30))


def test_a_passing_run_says_what_it_reached(cli):
    code, out, _ = cli("fuzz", "--seconds", 0, "--seed", 1, "--jobs", 1)
    assert code == 0
    for name in ("wraps", "torn records", "second crashes"):
        assert re.search(rf"^{name} +[1-9]", out, re.MULTILINE), out
    assert "a sample" in out


def test_an_interrupted_run_speaks_only_for_its_finished_rounds(cli, monkeypatch):
    def run_round(target, seed):
        if seed > 1:
            raise KeyboardInterrupt
        return fuzz.Round(seed)

    monkeypatch.setattr(fuzz, "run_round", run_round)
    code, out, _ = cli("fuzz", "--seconds", 600, "--seed", 1, "--jobs", 1)
    assert code == 130
    assert "1 to 1" in out
    assert "Interrupted" in out
    assert "No violation in the log" not in out


def test_a_failure_on_workers_replays_from_the_printed_command():
    found = command(
        "fuzz", "--mutant", "commit-fence", "--seconds", "60", "--jobs", "2", "--seed=5"
    )
    assert found.returncode == 1, found.stderr
    assert "which was committed" in found.stdout
    again = command(*shlex.split(found.stdout.split("Replay it: python -m crashsim ")[1]))
    assert again.returncode == 1
    assert again.stdout == found.stdout


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_runs_the_same_rounds(cli):
    distributed = pytest.importorskip("distributed")
    flags = ("fuzz", "--seconds", 0, "--seed", 3)
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        remote = cli(*flags, "--scheduler", cluster.scheduler_address)
    last_seed = int(re.search(r"seeds +3 to (\d+)", remote.out)[1])
    local = [cli("fuzz", "--seconds", 0, "--seed", s, "--jobs", 1) for s in range(3, last_seed + 1)]

    def recoveries(ended):
        return int(re.search(r"recoveries +([\d,]+)", ended.out)[1].replace(",", ""))

    assert remote.code == 0
    assert recoveries(remote) == sum(map(recoveries, local)) > 0


def test_an_unknown_mutant_lists_them_all(cli):
    code, _, err = cli("fuzz", "--mutant", "no-flush")
    assert code == 2
    assert all(name in err for name in MUTANTS)


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--policy", "stream", "Did you mean 'streaming'"),
        ("--model", "page", "word, line, eadr"),
        ("--seconds", "-1", "--seconds is -1"),
        ("--seconds", "nan", "--seconds is nan"),
        ("--seed", "-1", "--seed is -1"),
        ("--jobs", "0", "--jobs is 0"),
    ],
)
def test_a_bad_flag_is_named(cli, flag, value, message):
    code, out, err = cli("fuzz", flag, value)
    assert (code, out) == (2, "")
    assert message in err


def test_help_loads_no_heavy_library():
    code = "import sys, crashsim._commands.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"hypothesis", "rust_core", "numpy", "pandas", "simpy", "joblib"} & set(loaded)
