"""Real programs, under small budgets. `scripts/check-programs.py` has the long searches."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from rust_core import Kv, Wal

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "docs/examples/programs"


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.fixture(scope="module")
def bank(cc):
    probe = subprocess.run(["cc", "-E", "-"], input=b"#include <libpmemobj.h>", capture_output=True)
    if probe.returncode:
        pytest.skip("libpmemobj-dev is not installed")
    return cc(EXAMPLES / "bank.c", "-lpmemobj", "-pthread")


@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("mode", ["transfer", "forget"])
def test_a_transaction_fails_only_without_its_add_range(
    cli, bank, tmp_path, monkeypatch, mode, threads
):
    monkeypatch.setenv("THREADS", threads)
    pool = tmp_path / "pool"
    subprocess.run([bank, "create", pool], check=True)
    ended = cli(
        "run", "--pool", pool, "--checker", f"{bank} check", "--max-images", 80, bank, mode, pool
    )
    lines = (EXAMPLES / "bank.c").read_text().splitlines()
    line = 1 + lines.index("            bank->to += 1;")
    if mode == "transfer":
        assert (ended.code, "Complete up to tier" in ended.out) == (0, True)
    else:
        assert ended.code == 1
        assert f"at bank.c:{line} in transfer" in ended.out.split("\n\n")[1]
        assert "pmemobj_tx_add_range" in ended.out


@pytest.mark.parametrize(("synchronous", "code"), [("EXTRA", 0), ("FULL", 1)])
def test_sqlite_keeps_a_commit_only_if_it_syncs_the_journals_removal(
    recordable, cli, folder, synchronous, code
):
    require("sqlite3")
    subprocess.run(["sqlite3", folder / "x.db", "CREATE TABLE t (x)"], check=True)
    load = [f"PRAGMA synchronous={synchronous}", "INSERT INTO t VALUES (1); SELECT 1"]
    flags = ["--dir", folder, "--checker", EXAMPLES / "check-sqlite.sh", "--max-images", 60]
    ended = cli("run", *flags, "sqlite3", folder / "x.db", *load)
    assert ended.code == code
    assert ("missing sync: the unlink of 'x.db-journal'" in ended.out) == bool(code)


@pytest.mark.parametrize(("model", "code"), [("ordered", 0), ("ext4", 1)])
def test_redis_does_not_start_after_a_torn_append(
    recordable, cli, folder, monkeypatch, model, code
):
    require("redis-server")
    load = [EXAMPLES / "load-redis.sh", folder]
    subprocess.run(load, env=os.environ | {"INCREMENTS": "0"}, check=True, capture_output=True)
    monkeypatch.setenv("INCREMENTS", "2")
    ended = cli(
        "run", "--dir", folder, "--checker", EXAMPLES / "check-redis.sh", "--model", model, *load
    )
    assert (ended.code, "torn append" in ended.out) == (code, bool(code))


def typed(page, index, tmp_path):
    """Runs a page's example of `crashsim run`. Returns what it printed, and the text after it."""
    found = re.findall(
        r"```sh\n([^`]*crashsim run[^`]*)```(?=(.*?)\n## )", page.read_text(), re.DOTALL
    )
    script, after = found[index]
    copy = shutil.copytree(EXAMPLES, tmp_path / "docs/examples/programs")
    script = re.sub(r"(uv run )?python", sys.executable, script)
    start = tmp_path if script.startswith("cd ") else copy
    return subprocess.run(["sh", "-c", script], cwd=start, stdout=-1, text=True).stdout, after


def test_the_readmes_examples_find_what_it_says(cc, tmp_path):
    require("sqlite3")
    printed, after = typed(ROOT / "README.md", 0, tmp_path)
    sync, flush, line = re.findall("`(.*?)`", after)
    assert [text in printed for text in (sync, flush, line)] == [True] * 3


@pytest.mark.parametrize("index", [0, 1])
def test_the_manuals_examples_print_what_it_shows(bank, index, tmp_path):
    require("sqlite3")
    printed, after = typed(ROOT / "docs/programs.md", index, tmp_path)
    shown = re.search(r"```text\n(.*?)\n```", after, re.DOTALL)[1]
    assert re.search(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL)


def ours(kind, action):
    return [sys.executable, str(EXAMPLES / "ours.py"), kind, action]


@pytest.mark.parametrize("flag", ["--dir", "--pool"])
@pytest.mark.parametrize("kind", ["wal", "kv"])
def test_our_log_and_store_pass(recordable, cli, folder, kind, flag):
    target = folder if flag == "--dir" else folder / kind
    if flag == "--pool":
        {"wal": Wal, "kv": Kv}[kind].create(target, 4096).close()
    flags = [flag, target, "--checker", " ".join(ours(kind, "check")), "--max-images", 90]
    ended = cli("run", *flags, *ours(kind, "load"), target)
    assert (ended.code, "Complete up to tier" in ended.out) == (0, True), ended


def test_our_log_fails_without_its_directory_sync(cc, cli, folder):
    shim = cc("tests/data/programs/no-directory-sync.c", "-shared", "-fPIC")
    flags = ["--dir", folder, "--checker", " ".join(ours("wal", "check"))]
    ended = cli("run", *flags, "env", f"LD_PRELOAD={shim}", *ours("wal", "load"), folder)
    assert ended.code == 1
    assert re.search(r"missing sync: .* to 'wal' .* needs an fsync of the directory", ended.out)
