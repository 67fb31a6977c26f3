"""What a verdict says of the settings for data files."""

import json

import pandas as pd
import pytest

import sim
from sim.studies.sweep.run import MEASURES

PATCH = "Version 18 only reads that way"


def summary(settings):
    """Of a made-up result with the default settings for data files, and then these."""
    defaults = {"data.device": "same", "data.async_writes": True, "workload.records": 128}
    row = dict.fromkeys(MEASURES, 1.0) | {"design": "stock", "device": "nvme", "clients": 1}
    row |= {"workload": "mine", "settings": json.dumps(defaults | settings)}
    return sim.summary(pd.DataFrame([row]))


def test_a_scan_says_that_its_tps_is_mib_a_second():
    settings = {"data.device": "same", "data.io_method": "io_uring", "run.transactions": 20}
    results = sim.sweep(
        design="stock", device="nvme", workload="scan", clients=1, settings=settings, jobs=1
    )
    assert "128 pages of the table, so tps is MiB/s" in sim.summary(results)
    assert PATCH not in sim.summary(results)
    assert "MiB/s" not in summary({"workload.script": "scan", "workload.records": 64})


@pytest.mark.parametrize(
    ("settings", "needs_patch"),
    [
        ({"data.io_method": "worker"}, True),
        ({"data.io_method": "worker", "data.async_writes": False}, False),
        ({"data.io_method": "worker", "data.device": "none"}, False),
        ({"data.io_method": "sync"}, False),
        ({"data.access": "mapped"}, True),
    ],
)
def test_stock_is_marked_where_its_data_files_need_a_patch(settings, needs_patch):
    assert ("needs a patched PostgreSQL" in summary(settings)) == needs_patch
