"""TOML in, and `sim show` out."""

import json
import tomllib
from pathlib import Path

import pytest

from models.devices import PROFILE_NAMES
from sim import InputError
from sim.config.plan import Plan, from_arguments
from sim.config.points import make_points
from sim.studies.sweep.run import load_plan

DATA = Path(__file__).parents[1] / "data"


def points(config=None, settings=None, **axes):
    axes = {"design": "stock", "clients": 1} | axes
    return make_points(load_plan(config, from_arguments(axes, settings)))


def written(text, name="sweep.toml"):
    Path(name).write_text(text)
    return name


def sample(name):
    return next(DATA.rglob(name))


def test_the_first_config_format_still_reads():
    found, _ = make_points(load_plan(DATA / "sweep" / "config-v1.toml", Plan()))
    assert [tuple(point.labels.values()) for point in found] == [
        (design, "my disk", "tpcb", clients, delay_ns)
        for delay_ns in (0, 100_000)
        for design in ("stock", "aio")
        for clients in (1, 8)
    ]
    config = found[0].job.config
    assert (config.device.write_latency_ns, config.workload.scale) == (250_000, 10)
    assert (config.host.cores, config.host.wake_ns) == (4, 6000)
    assert found[0].setup.assumed()["device.queue_depth"] == (1, 4)
    assert "device.write_latency" not in found[0].setup.assumed()


@pytest.mark.parametrize(
    ("axis", "name"),
    [
        *(("device", name) for name in PROFILE_NAMES),
        ("device", "pg_test_fsync-pg15.txt"),
        ("device", "fio-fdatasync.json"),
        ("workload", "tpcb"),
        ("workload", "waldump-pg18-mixed.txt"),
    ],
)
def test_what_show_prints_feeds_back_unchanged(cli, axis, name):
    source = sample(name) if "." in name else name
    shown = written(cli("show", source).out)
    ((expected,), _) = points(**{axis: source})
    for (point,), _ in (points(**{axis: shown}), points(shown)):
        assert point.setup.settings() == expected.setup.settings()
        assert point.setup.assumed() == expected.setup.assumed()
        assert point.job.config.workload.trace == expected.job.config.workload.trace


def test_show_alone_has_every_setting_with_its_origin(cli):
    shown = tomllib.loads(cli("show --set host.cores=3").out)
    assert shown["host"]["cores"] == 3
    assert shown["wal"]["segment_size"] == "16MiB"
    assert {"value", "assumed", "plausible"} == shown["workload"]["cpu_variation"].keys()


def test_flags_override_a_config():
    config = written("clients = [4, 8]\n[host]\ncores = 4\n[wal]\ninsert_locks = 2")
    ((point,), _) = points(config, {"host.cores": 6})
    assert (point.job.config.host.cores, point.job.config.wal.insert_locks) == (6, 2)
    assert point.job.config.clients == 1


def test_one_devices_settings_never_leak_into_another():
    config = written('[device]\nbase = "nvme"\nname = "mine"\nwrite_latency = "7ms"')
    (mine, other), _ = points(config, device="mine,p4800x")
    assert mine.job.config.device.write_latency_ns == 7e6
    assert other.job.config.device.write_latency_ns < 1e5
    assert "not used" in points(config, device="p4800x")[1][0]


def test_a_config_may_define_several_workloads_and_a_flag_picks_one():
    config = written(
        '[[workload]]\nname = "tpcb"\ncpu_per_txn = "1ms"\n'
        '[[workload]]\nbase = "insert-1k"\nname = "slow"\ncpu_per_txn = "2ms"'
    )
    for workload, expected in [(None, [1e6, 2e6]), ("slow", [2e6])]:
        found, _ = points(config, workload=workload)
        assert [point.job.config.workload.cpu_per_txn_ns for point in found] == expected


def test_paths_in_a_config_start_at_its_folder():
    Path("sub").mkdir()
    written('base = "optane-100"\ndimms = 2', "sub/two.toml")
    ((point,), _) = points(written('device = "two.toml"', "sub/sweep.toml"))
    assert (point.labels["device"], point.job.config.device.dimms) == ("two.toml", 2)


def test_files_of_one_name_keep_apart():
    for folder in "ab":
        Path(folder).mkdir()
        written('kind = "block"', f"{folder}/disk.toml")
    found, _ = points(device="a/disk.toml,b/disk.toml")
    assert [point.labels["device"] for point in found] == ["a/disk.toml", "b/disk.toml"]


def test_a_row_of_pg_test_fsync_can_be_chosen():
    path = sample("pg_test_fsync-pg15.txt")
    (usual, chosen), notes = points(device=[path, f"{path}:fsync"])
    assert chosen.labels["device"] == "pg_test_fsync-pg15.txt:fsync"
    assert chosen.job.config.device.write_latency_ns != usual.job.config.device.write_latency_ns
    assert any("row fsync" in note for note in notes)


def test_a_value_that_the_user_sets_is_no_longer_an_assumption():
    assert "host.wake" in points()[0][0].setup.assumed()
    assert "host.wake" not in points(settings={"host.wake": "3us"})[0][0].setup.assumed()


def test_a_range_widens_to_an_edited_value():
    config = written('host.wake = { value = "9us", plausible = ["1us", "5us"] }')
    assert points(config)[0][0].setup.assumed()["host.wake"] == (1000, 9000)


def test_what_a_device_or_workload_file_leaves_out_is_pointed_out():
    _, notes = points(device=written('[device]\nbase = "cxl"\n[host]\ncores = 4'))
    assert "leaves out host" in notes[0]
    _, notes = points(workload=written('name = "tpbc"\ncpu_per_txn = "1ms"'))
    assert "names no base" in notes[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_the_same(quick, encoding):
    Path("sweep.toml").write_bytes('[host]\r\nwake = "3\N{MICRO SIGN}s"\r\n'.encode(encoding))
    assert json.loads(quick("sweep.toml")["settings"][0])["host.wake"] == "3us"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = 2", "upgrade pmwal"),
        ('designs = ["stock"]', "Did you mean 'design'"),
        ("[host]\nwake = 90", "host.wake is 90, expected a time"),
        ("[host]\nwake = 90ns", "line 2.*need quotes"),
        ("[host]\ncoers = 2", "Did you mean host.cores"),
        ("[host]\ncores = []", "empty list"),
        ('[host]\nwake = "1us"\nwake_ns = 5', "set twice"),
        ('[host]\nwake = { vaule = "1us" }', "expected value"),
        ('device = "nvme"\ndevice.queue_depth = 2', r"under \[device\]"),
        ('[device]\nbase = "sweep.toml"', "its own base"),
        ('[device]\nbase = "nvme"\nkind = "pmem"', "not from both"),
        ('[device]\nbase = ["nvme", "cxl"]', "expected one name"),
        ("[host]\ncores = 4\nseed = 3", "move it above the first table"),
        ("host = 3", "expected a table"),
        ('[aio]\nbackend = { value = "posix", plausible = ["posix", "worker"] }', "no number"),
    ],
)
def test_a_bad_config_is_refused_with_its_name(text, message):
    with pytest.raises(InputError, match=f"sweep.toml.*{message}"):
        points(written(text))
