from dataclasses import replace
from pathlib import Path

import pytest

from models.devices import PROFILE_NAMES, load_profile
from models.devices.catalog import PROFILE_DIR
from models.params import Origin
from sim.common.errors import InputError
from sim.config.sources import load_device
from sim.devicefit.figures import figures
from sim.devicefit.pmem import fit_pmem
from sim.devicefit.points import device_points, summarise
from sim.devicefit.refit import refit

GOLDEN = Path(__file__).parent.parent / "data/inputs/profile-format-1.toml"
#: Choices of the experiment, which have no origin.
CHOICES = {"remote", "eadr", "page_size_bytes"}


def values(profile):
    return {field: getattr(profile, field) for field in profile.specs()}


def test_every_profile_file_is_listed():
    assert sorted(PROFILE_NAMES) == sorted(path.stem for path in PROFILE_DIR.glob("*.toml"))


@pytest.mark.parametrize("name", PROFILE_NAMES)
def test_every_value_says_where_it_came_from_and_lies_in_its_range(name):
    profile = load_profile(name)
    for field, value in values(profile).items():
        origin = profile.origin(field)
        assert (origin is None) == (field in CHOICES), field
        if origin and origin.plausible:
            assert origin.kind == "assumed"
            assert origin.plausible[0] <= value <= origin.plausible[1], field


@pytest.mark.parametrize("name", PROFILE_NAMES)
def test_a_built_in_profile_is_also_a_valid_file_of_a_user(name):
    as_file, _ = load_device(str(PROFILE_DIR / f"{name}.toml"))
    built_in = load_profile(name)
    assert values(as_file) == values(built_in)
    assert all(as_file.origin(field) == built_in.origin(field) for field in built_in.specs())


def test_a_stored_profile_of_format_1_still_opens(tmp_path):
    profile, _ = load_device(str(GOLDEN))
    assert (profile.queue_depth, profile.write_latency_ns, profile.contention) == (2, 250_000, 0.25)
    assert profile.origin("contention") == Origin("assumed", "a guess", (0, 0.5))
    newer = tmp_path / "newer.toml"
    newer.write_text(GOLDEN.read_text().replace("format = 1", "format = 2"))
    with pytest.raises(InputError, match="upgrade"):
        load_device(str(newer))


@pytest.mark.parametrize("name", PROFILE_NAMES)
def test_the_stored_values_are_what_the_fit_gives(name):
    profile = load_profile(name)
    stored = {f: getattr(profile, f) for f, o in profile.origins.items() if o.kind == "fitted"}
    assert refit(name) == pytest.approx(stored, rel=0.02)


def test_a_value_that_no_figure_decides_cannot_be_called_fitted():
    profile = load_profile("nvdimm")
    origins = {**profile.origins, "ntstore_line_ns": Origin("fitted", "short writes")}
    seen = [figure for figure in figures() if figure.profile == "nvdimm" and figure.fitted]
    with pytest.raises(ValueError, match="decides ntstore_line_ns"):
        fit_pmem(replace(profile, origins=origins), seen)


def test_no_figure_is_both_fitted_and_held_out():
    keys = [(f.profile, f.op, f.size_bytes, f.threads, f.dimms) for f in figures()]
    assert len(keys) == len(set(keys))


@pytest.mark.parametrize("name", ["optane-100", "optane-100-perma", "optane-200"])
def test_probe_is_within_7_percent_of_its_machine_and_12_where_the_fit_did_not_look(name):
    points = device_points(load_profile(name))
    assert sum(abs(point.error) for point in points) / len(points) <= 0.07
    (held_out,) = (row for row in summarise(points) if not row.fitted)
    assert held_out.mean_error <= 0.12


@pytest.mark.parametrize("name", ["nvdimm", "sata-ssd", "p4800x"])
def test_the_other_profiles_with_held_out_points_predict_them(name):
    (held_out,) = (row for row in summarise(device_points(load_profile(name))) if not row.fitted)
    assert held_out.mean_error <= 0.12


def test_the_points_expose_a_wrong_profile():
    wrong = replace(load_profile("sata-ssd"), queue_depth=1)
    assert all(row.mean_error > 0.3 for row in summarise(device_points(wrong)))
