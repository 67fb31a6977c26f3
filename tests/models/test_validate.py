import math
from dataclasses import replace

import pytest

import sim
from models.settings.config import Run
from models.simulate import simulate
from sim.validation import findings
from sim.validation.sections import run_sections, section_text


@pytest.fixture
def short_runs(monkeypatch):
    def shortened(config, seed):
        length = 8 if config.workload.name == "bulk-load" else 64
        # A run that records spans is never lengthened to a whole segment.
        return simulate(replace(config, run=Run(length, length)), seed, lambda *span: None)

    monkeypatch.setattr(findings, "simulate", shortened)


@pytest.mark.usefixtures("short_runs")
def test_every_published_item_is_reported_and_only_two_are_fitted():
    found = dict(run_sections("a,B,C", jobs=1))
    everything = [finding for section in found.values() for finding in section]
    assert {one.item for one in everything} == {
        *("A1", "A2", "B1", "B2", "B3", "B4", "B5", "B6", "C1", "C2")
    }
    assert [one.item for one in everything if one.status == "fitted"] == ["A1", "A2", "A2"]
    assert "measured: 660ns" in next(one.note for one in everything if one.item == "B5")
    text = section_text("A", found["A"], details=False)
    assert text.rindex("fitted") < text.index("not reproduced")


def test_a_crossing_is_found_or_said_to_be_absent():
    assert findings.crossing(lambda value: value > 700, 100, 10_000) == pytest.approx(700, rel=0.02)
    assert findings.crossing(lambda value: False, 100, 10_000) == math.inf


def test_an_unknown_section_is_refused():
    with pytest.raises(sim.InputError, match="postgres"):
        sim.validate("postgress")
