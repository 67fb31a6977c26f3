from models.settings.replay import Replay
from sim.common.workers import open_workers
from sim.validation.replay import fit_costs, recoveries


def test_costs_fitted_without_prefetch_are_the_defaults_and_predict_the_runs_with_it():
    with open_workers(1) as workers:
        fitted = fit_costs(workers)
        found = {finding.what: finding for finding in recoveries(workers, fitted)}
    assert fitted == Replay()
    assert [what for what, one in found.items() if one.status != "predicted"] == [
        "no images, no prefetch",
        "the CPU time of that run",
        "images, no prefetch",
    ]
    assert abs(found["no images, prefetch"].error) < 0.25
