"""Every status of `sim validate`. A change to the model that moves one must be noticed.

tests/replay/test_validation.py holds section D, and test_predict.py the section `postgres`.
"""

import math
from dataclasses import replace

import pytest

import sim
from models import accuracy
from models.settings.config import MIB, Run
from models.simulate import simulate
from sim.validation import findings, mapped_files, nv_buffer
from sim.validation.sections import run_sections, section_text

FIT, BUILT_IN, YES, NO = "fitted", "by construction", "predicted", "not reproduced"
STATUSES = {
    "patched": [
        *[("tps", FIT)] * 2,
        *[("tps", YES)] * 2,
        ("order", FIT),
        ("order", YES),
        ("leads", FIT),
    ],
    "optane": [
        *[("ZFS", YES)] * 3,
        *[("persist", status) for status in (FIT, YES, YES, YES, YES, NO)],
        *[("tail", YES)] * 6,
    ],
    "A": [("A1", FIT), ("A1", NO), *[("A2", FIT), ("A2", NO)] * 2],
    "B": [
        *(("B1", YES), ("B2", YES), ("B2", NO), ("B3", YES), ("B4", BUILT_IN)),
        *(("B5", NO), ("B6", NO), ("B6", YES)),
    ],
    "C": [
        *(("C1", YES), ("C1", NO)),
        *[("C3", status) for status in (YES, YES, FIT, NO, NO, FIT)],
        *[("C4", status) for status in (YES, YES, FIT, YES, YES, NO)],
        *[("C5", status) for status in (YES, FIT, *[YES] * 8)],
        *[("C2", status) for status in (YES, YES, FIT, NO, NO, YES)],
        ("C2-C5", YES),
    ],
}


@pytest.fixture
def short_runs(monkeypatch):
    """A quarter of the length, and no search for the values that the notes give."""

    def shortened(config, seed):
        run = Run(config.run.transactions // 4, 2 * config.clients)
        if not config.wal.recycle_segments:
            config = replace(config, wal=replace(config.wal, segment_size_bytes=MIB))
        # A run that records spans is never lengthened to a whole segment.
        return simulate(replace(config, run=run), seed, lambda *span: None)

    monkeypatch.setattr(findings, "simulate", shortened)
    for module in (mapped_files, nv_buffer):
        monkeypatch.setattr(module, "crossing", lambda passed, low, high, steps=0: high)


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("section", STATUSES)
def test_each_status_is_the_documented_one(section):
    ((_, found),) = run_sections(section.swapcase(), jobs=1)
    assert [(one.item, one.status) for one in found if not one.detail] == STATUSES[section]
    shown = [line[2:] for line in section_text(section, found, details=False).splitlines()[2:]]
    fitted = [f" {FIT} " in line for line in shown if not line.startswith(" ")]
    assert fitted == sorted(fitted, reverse=True)
    if section == "patched":
        errors = [abs(one.error) for one in found if one.detail]
        assert max(errors) <= 0.35
        assert sum(errors) / len(errors) <= accuracy.KNOWN_ERROR


def test_each_miss_about_a_durable_design_is_told_to_users():
    missed = {item for name in "ABC" for item, status in STATUSES[name] if status == NO}
    # B2 is about no-wal, which is no contender, and A2's sentence covers A1.
    assert set(accuracy.MISSES) == missed - {"A1", "B2"}


@pytest.mark.parametrize(
    ("point", "items"),
    [
        (("flush-per-insert", "pmem", "optane-100", 8, {}), ["B5"]),
        (("flush-per-insert", "pmem", "nvdimm", 8, {}), []),
        (("mapped-file-switch", "pmem", "optane-100", 8, {"device.page_size": "2MiB"}), ["B6"]),
        (("mapped-file-switch", "pmem", "optane-100", 8, {"device.page_size": "4KiB"}), []),
        (("stock", "pmem", "nvdimm", 32, {}), ["A2"]),
        (("stock", "block", "nvme", 32, {}), []),
        (("aio", "block", "ebs-gp3", 32, {"aio.direct": False}), ["C1", "C2"]),
        (("", "pmem", "optane-100", 0, {}), []),
    ],
)
def test_a_miss_is_told_only_where_it_applies(point, items):
    assert accuracy.known_misses(*point) == [accuracy.MISSES[item] for item in items]


def test_a_crossing_is_found_or_said_to_be_absent():
    assert findings.crossing(lambda value: value > 700, 100, 10_000) == pytest.approx(700, rel=0.02)
    assert findings.crossing(lambda value: False, 100, 10_000) == math.inf


def test_an_unknown_section_is_refused():
    with pytest.raises(sim.InputError, match="postgres"):
        sim.validate("postgress")
