"""A point stops when it is precise enough."""

import pytest

import sim
from sim.config.plan import from_arguments
from sim.config.points import make_points
from sim.studies.sweep.precision import stopping_rule


def sweep(settings=(), **arguments):
    defaults = {"design": "stock", "clients": 1, "jobs": 1, "quiet": True}
    return sim.sweep(settings=dict(settings), **defaults | arguments)


def relative_interval(row):
    return row["tps_ci95"] / row["tps"]


def test_a_steady_point_stops_early_and_agrees_with_a_full_run():
    quick = sweep().iloc[0]
    full = sweep({"run.precision": 0}, replications=2).iloc[0]
    assert relative_interval(quick) <= 0.005
    assert quick["transactions"] < full["transactions"] / 4
    assert quick["tps"] == pytest.approx(full["tps"], rel=0.005)
    assert quick["replications"] == 4


def test_a_noisy_point_runs_until_it_is_as_precise_as_was_asked():
    loose, tight = sweep({"run.precision": [0.2, 0.0025]}, clients=16).to_dict("records")
    assert relative_interval(tight) <= 0.0025 < relative_interval(loose) <= 0.2
    assert tight["transactions"] > loose["transactions"]


def test_a_point_that_never_settles_gives_up_and_shows_its_wide_interval():
    settings = {"workload.records": 100, "workload.cpu_variation": 2}
    row = sweep(settings, workload="insert-1k", device="hdd").iloc[0]
    assert relative_interval(row) > 0.005
    assert row["transactions"] == 2 * 4 * 64


def test_where_a_point_stops_depends_neither_on_workers_nor_on_other_points():
    alone = sweep(device="ebs-gp3", resume=False)
    among = sweep(device="cxl,ebs-gp3", jobs=2, resume=False)
    assert among["transactions"][0] < among["transactions"][1]
    assert among.iloc[1].to_dict() == alone.iloc[0].to_dict()


@pytest.mark.parametrize(
    ("settings", "replications"),
    [
        ({"run.transactions": 100}, 4),
        ({"run.from_checkpoint": True}, 4),
        ({"workload.rate": 100}, 4),
        ({"standby.wait": "flush"}, 4),
        ({}, 1),
    ],
)
def test_a_given_length_or_a_state_that_builds_up_is_never_cut_short(settings, replications):
    (point,), _ = make_points(from_arguments({"design": "stock", "clients": 1}, settings))
    assert stopping_rule(point.job, replications) is None


def test_a_design_that_may_have_a_buffer_to_fill_is_never_cut_short(design_file):
    points, _ = make_points(from_arguments({"design": [design_file(), "stock"], "clients": 1}, {}))
    assert [stopping_rule(point.job, 4) is None for point in points] == [True, False]
