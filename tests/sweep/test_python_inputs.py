"""What a notebook gives in place of files: dicts, and classes."""

from pathlib import Path

import pandas as pd
import pytest

import sim


def test_a_dict_is_the_same_as_a_file_with_that_table(quick):
    Path("disk.toml").write_text('base = "nvme"\nname = "slow"\nwrite_latency = "900us"\n')
    Path("load.toml").write_text('name = "custom"\nrecords = 3\nrecord_size = "1KiB"\n')
    disk = {"base": "nvme", "name": "slow", "write_latency": "900us"}
    inline = quick(device=[disk, "nvme"], workload={"records": 3, "record_size": "1KiB"})
    files = quick(device="disk.toml,nvme", workload="load.toml")
    columns = ["device", "workload", "tps", "settings"]
    assert inline[columns].equals(files[columns])
    assert inline["tps"][0] < inline["tps"][1] / 2


def test_a_list_in_a_dict_is_swept(quick):
    results = quick(workload={"base": "insert-1k", "records": [1, 4]})
    assert results["workload.records"].tolist() == [1, 4]
    assert set(results["workload"]) == {"insert-1k"}


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ({"write_latency": "1us"}, "needs .base"),
        ({"base": "nvme", "write_latncy": "1us"}, "Did you mean device.write_latency"),
        ({"base": "nvme", "write_latency": 80}, "device.write_latency is 80"),
        ([{"base": "nvme", "queue_depth": 1}, {"base": "nvme"}], "its own name"),
    ],
)
def test_a_bad_dict_is_refused(quick, device, message):
    with pytest.raises(sim.InputError, match=message):
        quick(device=device)


def test_probe_returns_what_the_command_writes(cli):
    cli("probe --device cxl --op ntstore --size 64,4KiB --threads 2 --out out.csv")
    results = sim.probe(device={"base": "cxl"}, op="ntstore", size=[64, "4KiB"], threads=2)
    pd.testing.assert_frame_equal(results, pd.read_csv("out.csv"))
