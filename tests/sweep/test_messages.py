"""Messages that must be true and commands that must work, for odd names and oversized files."""

import os
import re
import shlex
import tomllib
from pathlib import Path

import pytest

import sim
from sim.config.read_toml import read_toml

DATA = Path(__file__).parent.parent / "data/inputs"
SHORT = "--design stock --clients 1 --replications 1 --jobs 1 --set run.transactions=20"


@pytest.mark.parametrize("identity", ['name = "rocks"', "", 'name = "tpcc"', 'base = "insert-1k"'])
def test_the_advice_for_a_config_given_as_a_workload_runs_the_same_workload(cli, identity):
    path = Path("my rocks.toml")
    path.write_text(f"[workload]\n{identity}\nrecords = 3\n[host]\ncores = 4\n")
    _, _, err = cli(f"sweep {SHORT} --out a.csv --workload", path)
    if addition := re.search(r"add (.*) under \[workload\]", err):
        path.write_text(path.read_text().replace("[workload]", f"[workload]\n{addition[1]}"))
    command, *arguments = shlex.split(re.search("as the config: (.*)", err)[1])
    assert cli(f"{command} {SHORT} --out b.csv", *arguments).code == 0
    assert bool(addition) == (identity in ("", 'name = "tpcc"'))
    assert [sim.read_results(f)["records_per_txn"][0] for f in ("a.csv", "b.csv")] == [4, 4]


def test_built_in_devices_joined_with_a_plus_get_the_right_command(cli):
    code, _, err = cli("sweep --device optane-100+nvme")
    assert code == 2
    assert err.endswith("write --device optane-100,nvme\n")


@pytest.mark.parametrize("line", ['kind = "Block"', f'base = "{DATA}/pg_test_fsync-pg15.txt"'])
def test_a_device_file_is_known_as_one(cli, line):
    Path("disk.toml").write_text(line)
    assert tomllib.loads(cli("show disk.toml").out)["device"]["kind"] == "block"


def test_a_misspelt_base_is_known_as_a_device(cli):
    Path("disk.toml").write_text('base = "NVMe"')
    assert "unknown device 'NVMe'. Did you mean 'nvme'?" in cli("show disk.toml").err


def test_a_misspelt_kind_is_a_kind_of_device(cli):
    Path("disk.toml").write_text('kind = "blok"')
    assert "kind of device 'blok'. Did you mean 'block'?" in cli("show disk.toml").err


@pytest.mark.parametrize(("values", "warned"), [("1,500", True), ("500,1000", False)])
def test_a_comma_that_may_separate_thousands_gets_a_warning(cli, values, warned):
    code, _, err = cli(f"sweep {SHORT} --set workload.rate={values}")
    assert (code, "sweeps two values. For one, write 1500" in err) == (0, warned)


@pytest.mark.parametrize(("name", "shown"), [(b"a\xff", r"a\xff"), (b"a\n\x1b[2J", r"a\n\x1b[2J")])
def test_an_odd_name_of_a_file_is_escaped_everywhere(cli, name, shown):
    disk, listing = Path(os.fsdecode(name + b".disk")), Path(os.fsdecode(name + b".wal"))
    disk.write_bytes((DATA / "pg_test_fsync-pg15.txt").read_bytes())
    listing.write_bytes((DATA / "waldump-pg15-tpcb.txt").read_bytes())
    code, out, err = cli(f"sweep {SHORT} --out r.parquet --device", disk, "--workload", listing)
    assert code == 0
    assert sim.read_results("r.parquet")["device"][0] == f"{shown}.disk"
    for text in (out, err, cli("show", disk).out, cli("show", f"{disk}x").err):
        assert text.replace("\n", "").isprintable()
        assert not re.search(r"(?m)^(\\x1b)?\[2J", text)


@pytest.mark.parametrize("command", ["sweep", "predict", "report", "sweep --out"])
def test_a_line_break_in_a_path_is_escaped_in_an_error(cli, monkeypatch, command):
    path = "./no\nfolder/a.csv"
    monkeypatch.setattr("sys.argv", ["sim", *command.split(), path])
    code, _, err = cli(command, path)
    assert (code, err.count("\n"), r"no\nfolder/a.csv" in err) == (2, 1, True)


def test_show_refuses_a_base_that_toml_cannot_hold(cli):
    listing = Path(os.fsdecode(b"a\xff"))
    listing.write_bytes((DATA / "waldump-pg15-tpcb.txt").read_bytes())
    code, _, err = cli("show", listing)
    assert (code, r"a\xff is not UTF-8" in err) == (2, True)


def test_a_name_inside_a_file_is_escaped(cli):
    Path("disk.toml").write_text('base = "nvme"\nname = "a\\n\\u001b[2J"')
    assert r"a\n\x1b[2J" in cli(f"sweep {SHORT} --device disk.toml").out


@pytest.mark.parametrize(
    ("command", "content", "limit"),
    [
        ("sweep", lambda: "a" + ".a" * 20_000 + " = 1", "line 1: a key of over 32 parts"),
        ("sweep", lambda: "\n[a" + ' . "a.\\""' * 20_000 + "]", "line 2: a key of over 32 parts"),
        ("sweep", lambda: "seed = " + "9" * 5000, "over 300 digits"),
        ("sweep", lambda: "seed = 0x" + "f" * 5000, "over 300 digits"),
        ("sweep", lambda: "seed = " + "[" * 5000, "nested too deeply"),
        ("sweep", lambda: "# a\n" * 300_000, "the limit for TOML"),
        ("sweep", lambda: "a = [" + "1," * 300_000 + "]", "the limit for TOML"),
        ("sweep", lambda: "# " + "z" * 5_000_000, "the limit for TOML"),
        ("predict", lambda: "clients,tps\n" + "," * 21_000_000, "20,000,000 cells"),
        ("report", lambda: "clients,tps\n" + "," * 20_000, "16,384 columns"),
        ("show", lambda: '{"fio version": "3", "jobs": [' + "{}," * 10_000 + "{}]}", "10,000 jobs"),
        ("show", lambda: "fsync 1.000 ops/sec\n" + "a" * 5_000_000, "more than 4 MiB"),
        ("show", lambda: "fsync 1.000 ops/sec\n" * 50_001, "50,000 lines"),
    ],
)
def test_a_file_over_a_limit_is_refused_with_that_limit(cli, command, content, limit):
    Path("big").write_text(content())
    code, _, err = cli(f"{command} big")
    assert (code, limit in err) == (2, True)


def test_a_config_with_a_table_for_each_point_of_the_largest_grid_is_read(tmp_path):
    table = '[[device]]\nbase = "nvme"\nname = "disk-{0}"\nwrite_latency = "{0}us"\n'
    comment = "# Measured in rack 4 on the first of the month, with the write cache off\n"
    path = tmp_path / "fleet.toml"
    path.write_text("".join(comment + table.format(n) for n in range(10_000)))
    assert path.stat().st_size > 1 << 20
    assert len(read_toml(path)["device"]) == 10_000


@pytest.mark.parametrize("digits", [400, 5000])
@pytest.mark.parametrize("name", ["results-v1.csv", "results-v1.json"])
def test_a_very_long_integer_in_results_is_no_number(cli, name, digits):
    text = (DATA.parent / "sweep" / name).read_text()
    Path(name).write_text(re.sub(r"12044\.\d+", "9" * digits, text))
    assert "tps is inf, expected a number" in cli(f"report {name}").err


@pytest.mark.parametrize(
    ("settings", "warned"), [({"run.transactions": 1, "run.warmup": 1}, True), ({}, False)]
)
def test_a_run_that_is_too_short_gets_a_warning(capsys, settings, warned):
    sim.sweep(design="stock", device="nvme", clients=8, replications=1, jobs=1, settings=settings)
    assert ("too short" in capsys.readouterr().err) == warned
