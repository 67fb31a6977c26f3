"""The command line: its frame, and how it refuses bad input."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MANY = ",".join(map(str, range(1, 201)))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sweep --design stok", "Did you mean 'stock'?"),
        ("sweep --device optane100", "Did you mean 'optane-100'?"),
        ("sweep --workload gone.txt", "gone.txt: no such file"),
        ("sweep --design gone.py", "gone.py: no such file"),
        ("sweep gone.toml", "gone.toml: No such file"),
        ("sweep --set device.dims=2", "Did you mean device.dimms?"),
        ("sweep --set cores=2", "Did you mean host.cores?"),
        ("sweep --set device.dimms=0", "device.dimms is '0', expected at least 1"),
        ("sweep --set wal.commit_delay=90", 'expected a time such as "90ns"'),
        ("sweep --set wal.buffer_size=65KiB", "expected a multiple of 8KiB"),
        ("sweep --set aio.backend=uring", "Did you mean 'io_uring'?"),
        ("sweep --set host.cores", "expected KEY=VALUE"),
        ("sweep --set host.cores=1 --set host.cores=2", "host.cores twice"),
        ("sweep --device nvme --set device.dimms=2", "device.dimms does not apply to nvme"),
        ("sweep --set workload.rate=10,000", "write 1,000 as 1000"),
        ("sweep --set host.wake=1us --set host.wake_ns=5", "host.wake is set twice"),
        ("sweep --clients 0", "clients is 0"),
        ("sweep --clients 1,,2", "empty item"),
        ("sweep --replications 0", "replications is 0"),
        ("sweep --seed -1", "seed is -1"),
        ("sweep --jobs 0", "--jobs is 0"),
        ("sweep --design streaming --device hdd", "nothing to simulate"),
        (f"sweep --clients {MANY} --set host.cores={MANY}", "the limit is 10,000"),
        ("sweep --out no/folder.csv", "there is no folder no"),
        ("sweep --out results.xlsx", "must end in .csv or .json or .parquet"),
        ("sweep --report report.csv", "must end in .html"),
        ("sweep --timeline all.json", "at most 16 points"),
        ("sweep --clients 1 --out same.json --timeline same.json", "same.json"),
        ("report gone.csv", "gone.csv: No such file"),
        ("show optane", "Did you mean"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_gets_one_message_before_any_work(cli, line, message):
    code, out, err = cli(line)
    assert (code, out) == (2, "")
    assert message in err
    assert err.count("\n") == 1
    assert not list(Path().iterdir())


def test_an_input_is_never_overwritten(cli):
    Path("disk.json").write_text('kind = "block"')
    code, _, err = cli("sweep --device disk.json --out ./disk.json")
    assert code == 2
    assert "input" in err
    assert Path("disk.json").read_text() == 'kind = "block"'


def test_a_read_only_file_is_never_replaced(cli):
    Path("kept.csv").touch(0o444)
    assert cli("sweep --out kept.csv")[::2] == (
        2,
        "error: cannot write kept.csv: it is read-only\n",
    )


def test_list_names_all_that_can_be_swept(cli):
    code, out, _ = cli("list")
    assert code == 0
    assert {"streaming", "ebs-gp3", "bulk-load", "ntt-2020", "tradeoffs"} <= set(out.split())


def test_help_and_the_leaf_modules_load_no_heavy_library(python):
    program = "import sys, sim.cli.app, sim.common.units, sim.common.workers; print(*sys.modules)"
    loaded = set(python("-c", program).out.split())
    assert "sim.cli.sweep" in loaded
    assert not loaded & {"pandas", "numpy", "simpy", "scipy", "matplotlib", "joblib", "rich"}


def test_a_reader_that_leaves_is_not_reported_as_a_failed_check():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "sim", "list"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_users_models_file_is_named_and_never_run(python):
    Path("models.py").write_text("raise SystemExit('ran')")
    code, _, err = python("-m", "sim", "list")
    assert code == 2
    assert "models.py hides pmwal's" in err
    assert "`pmwal` command" in err


def test_the_console_script_has_both_sets_of_commands_and_ignores_a_users_models():
    Path("models.py").write_text("raise SystemExit('ran')")
    script = Path(sys.executable).with_name("pmwal")
    for line in ("list", "fuzz --help", "crashsim replay --help"):
        subprocess.run([script, *line.split()], check=True, capture_output=True)


def test_an_unbuilt_checkout_names_the_cure(python):
    assert os.environ["PYTHONPATH"] == str(ROOT)
    # -S leaves out site-packages, where the extension and the libraries are.
    err = python(
        "-S", "-c", "import sim.common.install; sim.common.install.require_rust_core()"
    ).err
    assert "Rust core is not built" in err
    code, _, err = python("-S", "-m", "sim", "list")
    assert code == 2
    assert "uv run" in err
    assert "Traceback" not in err
