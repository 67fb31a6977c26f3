import math

from models.settings.replay import Replay
from sim.common.workers import open_workers
from sim.validation import replay

FIT, BUILT_IN, YES, NO = "fitted", "by construction", "predicted", "not reproduced"


def test_the_fitted_costs_are_the_defaults_and_each_status_is_the_documented_one(monkeypatch):
    monkeypatch.setattr(replay, "crossing", lambda *search, steps: math.inf)
    with open_workers(1) as workers:
        found = list(replay.prefetch_in_replay(workers))
    assert [(one.item, one.status) for one in found] == [
        *(("D1", BUILT_IN), ("D2", NO), ("D3", YES), ("D4", YES), ("D5", NO), ("D6", YES)),
        *(("D7", FIT), ("D7", FIT), ("D8", FIT), ("D7", YES), ("D7", YES), ("D8", YES)),
        ("cached", NO),
    ]
    fit_note = found[8].note
    assert f"record to {Replay().record_ns / 1e3:g} us" in fit_note
    assert f"submit to {Replay().submit_ns / 1e3:g} us" in fit_note
