"""Work that a recording cannot hold must end in no verdict, never in a pass."""

import subprocess
from pathlib import Path

import pytest

#: Accepts a folder whose file f holds "new" once that is acknowledged.
KEEPS_NEW = """sh -c '! grep -q ok "$PMWAL_ACKED" || grep -q new "$0/f"'"""
SAFELY = "echo new >db/t; sync db/t; mv db/t db/f; sync db"
REPLACED, BACK, BEYOND = "itself was renamed", "leads back into it", "changed during the run"


@pytest.fixture
def run(recordable, cli, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)

    def run(setup, script, target="db"):
        subprocess.run(["sh", "-ec", f"mkdir out; echo old >db/f; {setup}"], check=True)
        return cli("run", "--dir", target, "--checker", KEEPS_NEW, "--", "sh", "-ec", script)

    return run


@pytest.mark.parametrize(
    ("setup", "script", "cause"),
    [
        ("", f"{SAFELY}; cp -a db new; mv db old; mv new db", REPLACED),
        ("", f"{SAFELY}; mv db work; mv work db", REPLACED),
        ("", f"{SAFELY}; mv db work", REPLACED),
        ("", f'{SAFELY}; here=$PWD; mv "$here" "$here.x"; mv "$here.x" "$here"', REPLACED),
        ("ln -s . here; ln -s $PWD/here/db/f db/l", SAFELY, BACK),
        ("ln -s . here", f"{SAFELY}; ln -s $PWD/here/db/f db/l", BACK),
        ("ln -s $PWD db/l", SAFELY, BACK),
        ("ln -s $PWD/db/f out/l; ln -s $PWD/out db/l", SAFELY, BACK),
        ("ln -s $PWD/out/g db/l", f"{SAFELY}; echo x >db/l", BEYOND),
        ("touch out/t; ln -s $PWD/out db/l", f"{SAFELY}; mv db/l/t db/l/g", BEYOND),
        ("touch out/t; ln -s ../out/t db/l", f"{SAFELY}; rm out/t", BEYOND),
        ("mkdir -p out/d/e", f"{SAFELY}; ln -s $PWD/out db/l; rmdir db/l/d/e", BEYOND),
        ("", f"sleep 100 & {SAFELY}", "outlived the program"),
    ],
)
def test_unrecorded_work_has_no_verdict(run, setup, script, cause):
    ended = run(setup, f"{script}; echo ok")
    assert (ended.code, ended.out) == (2, "")
    assert "no verdict" in ended.err
    assert cause in ended.err


def test_a_link_to_the_folder_may_not_be_switched(run):
    ended = run("ln -s db current", f"{SAFELY}; ln -sfn out current", target="current")
    assert (ended.code, REPLACED in ended.err) == (2, True)


def test_a_pool_may_not_be_replaced(cc, cli, tmp_path):
    pool = tmp_path / "pool"
    pool.write_bytes(bytes(4096))
    script = '"$0" "$1"; cp "$1" "$1.new"; rm "$1"; cp "$1.new" "$1"'
    program = ["sh", "-c", script, cc("docs/examples/programs/flag.c"), pool]
    ended = cli("run", "--pool", pool, "--checker", "true", "--", *program)
    assert (ended.code, REPLACED in ended.err) == (2, True)


def test_harmless_links_pass_and_only_those_that_leave_are_noted(run):
    setup = "touch out/t; ln -s $PWD/out db/far; ln -s $(pwd -P)/db/f db/near; ln -s f db/short"
    ended = run(setup, f"{SAFELY}; cat db/far/t; touch beside; echo ok")
    assert ended.code == 0
    assert [link for link in ("far", "near", "short") if link in ended.out] == ["far"]


def test_a_link_back_is_refused_before_anything_changes(run):
    assert run("ln -s . here; ln -s $PWD/here/db/f db/l", SAFELY).code == 2
    assert Path("db/f").read_text() == "old\n"
