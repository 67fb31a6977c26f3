import csv

import pytest

from sim.common.command import run


def probe(*arguments):
    with pytest.raises(SystemExit) as stop:
        run("sim.cli.app", "sim", ["probe", *map(str, arguments)])
    return stop.value.code


def test_the_csv_has_a_row_for_each_point_and_a_column_for_each_setting(tmp_path, capsys):
    out = tmp_path / "probe.csv"
    flags = ["--op", "ntstore,clwb", "--size", "256,4KiB", "--threads", "1,4"]
    assert probe(*flags, "--set", "device.dimms=1,6", "--out", out) == 0
    rows = list(csv.DictReader(out.read_text().splitlines()))
    by_point = {(r["device.dimms"], r["op"], r["size_bytes"], r["threads"]): r for r in rows}
    assert len(rows) == len(by_point) == 16
    # FAST 2020 measured 4.44 GiB/s, which is 3,437 ns for each thread's write.
    row = by_point["6", "clwb", "4096", "4"]
    assert (float(row["gib_s"]), float(row["ns_per_op"])) == pytest.approx((4.44, 3437), rel=0.03)
    assert "simulated" in capsys.readouterr().out


def test_an_operation_that_one_device_lacks_is_skipped_there(capsys):
    assert probe("--device", "hdd,cxl", "--op", "clwb", "--size", 64, "--threads", 1) == 0
    out, err = capsys.readouterr()
    assert "cxl" in out
    assert "hdd" not in out
    assert "hdd is a block device" in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--op", "clwv"], "Did you mean 'clwb'"),
        (["--device", "nvme", "--op", "ntstore"], "cannot be mapped"),
        (["--size", "0"], "--size is 0"),
        (["--threads", "100000"], "1 to 1,024"),
        (["--threads", "two"], "whole number"),
        (["--set", "device.dims=1"], "device.dimms"),
        (["--set", "device.page_size=8KiB"], "4KiB or 2MiB"),
    ],
)
def test_bad_input_gets_one_message(flags, cause, capsys):
    assert probe(*flags) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
