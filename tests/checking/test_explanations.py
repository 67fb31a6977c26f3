import json
import pickle
import runpy
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

from crashsim import CrashViolation, check, replay, run_threads
from rust_core import Region, _crash_points, _explain, _record
from sim.common.errors import InputError

GOLDEN = Path(__file__).parents[1] / "data" / "checking" / "violation-v1.json"
DATA = b"\x2a" * 8


def flag_needs_data(mem, acked):
    if acked or mem.load(64, 1) == b"\x01":
        assert mem.load(0, 8) == DATA


def violation(program, recover=flag_needs_data, **options):
    with pytest.raises(CrashViolation) as caught:
        check(program, recover, **options)
    return caught.value


def steps(names):
    def program(mem):
        actions = {
            "data": lambda: mem.store(0, DATA),
            "nt-data": lambda: mem.ntstore(0, DATA),
            "flag": lambda: mem.store(64, b"\x01"),
            "clwb": lambda: mem.clwb(0),
            "clwb-other": lambda: mem.clwb(128),
            "clflush-flag": lambda: mem.clflush(64),
            "fence": lambda: mem.sfence(),
            "ack": lambda: mem.ack(),
        }
        for name in names.split():
            actions[name]()

    return program


@pytest.mark.parametrize(
    ("names", "advice"),
    [
        ("data flag", "missing flush and fence: .* before the store"),
        ("data ack", "missing flush and fence: .* before the ack"),
        ("data flag clwb fence", "missing flush and fence: .* before the store"),
        ("data fence flag", "missing flush: .* line at offset 0 before the sfence"),
        ("data clwb flag", "missing fence: .* written back by the flush"),
        ("nt-data clwb flag", "missing fence: the ntstore"),
        ("clwb data fence flag", "covers only earlier stores"),
        ("data clwb-other fence flag", "That line is outside the flush"),
        ("flag data", "wrong order"),
        ("flag clflush-flag data", "no store was lost"),
    ],
)
def test_the_advice_names_what_is_missing(names, advice):
    with pytest.raises(CrashViolation, match=advice):
        check(steps(names), flag_needs_data)


def test_a_torn_store_is_not_blamed_on_a_flush():
    def recover(mem, acked):
        assert len(set(mem.load(0, 16))) == 1

    assert violation(lambda mem: mem.store(0, DATA * 2), recover).advice[0].startswith("torn store")


def test_the_advice_blames_the_step_that_fails_not_the_last_one():
    found = violation(steps("flag clwb-other data data"), lambda mem, _: 1 / 0)
    assert (found.survived, found.lost) == ([], [])
    assert "before the program's first store" in found.advice[0]


def transfer(mem, persists_flag=True):
    """Moves a byte from offset 128 to 192, under a flag that lets recovery undo it."""
    mem.store(0, b"\x01")
    if persists_flag:
        mem.persist(0, 1)
    mem.store(128, b"\x00")
    mem.store(192, b"\x01")


def undo(mem, acked, clears_flag_first=False):
    if mem.load(0, 1) == b"\x01":
        if clears_flag_first:
            mem.store(0, b"\x00")
            mem.persist(0, 1)
        mem.store(128, b"\x01")
        mem.store(192, b"\x00")
    assert mem.load(128, 1) != mem.load(192, 1)


def test_a_store_that_any_crash_may_lose_does_not_get_the_blame():
    options = {"setup": lambda mem: mem.store(128, b"\x01"), "crashes": 2}
    assert check(transfer, undo, **options).exhaustive
    (advice,) = violation(partial(transfer, persists_flag=False), undo, **options).advice
    assert advice.startswith("missing flush and fence")
    (advice,) = violation(transfer, partial(undo, clears_flag_first=True), **options).advice
    assert f":{undo.__code__.co_firstlineno + 3}: that step comes too early" in advice


def noisy(mem):
    for line in range(2, 40):
        mem.store(64 * line, b"noise" * 8)
    mem.store(0, DATA)
    mem.store(64, b"\x01")
    mem.sfence()


def test_a_failure_is_shrunk_to_the_one_store_that_matters_with_its_source():
    found = violation(noisy, lambda m, a: (m.load(128, 2048), flag_needs_data(m, a)), max_runs=500)
    (lost,) = found.lost
    assert lost.lost_words == [0]
    assert lost.source.endswith(f"test_explanations.py:{noisy.__code__.co_firstlineno + 3}")
    assert "mem.store(0, DATA)" in str(found)
    assert isinstance(found.__cause__, AssertionError)
    assert str(pickle.loads(pickle.dumps(found))) == str(found)


def test_the_drawing_is_well_formed_and_keeps_users_text_as_text():
    def recover(mem, acked):
        if mem.load(0, 8) != DATA and mem.load(64, 1) == b"\x01":
            raise ValueError("<script>&")

    page = ElementTree.fromstring(violation(noisy, recover)._repr_html_())
    text = "".join(page.itertext())
    assert all(part in text for part in ("<script>&", "offset 0", "offset 64", "power cut"))
    assert not page.findall(".//script")


def racing(mem):
    run_threads(mem, lambda: (mem.store(0, DATA), mem.clflush(0)), lambda: mem.store(64, b"\x01"))


@pytest.mark.parametrize("program", [noisy, racing])
def test_a_saved_violation_replays_to_the_same_report(tmp_path, program):
    path = tmp_path / "a failure.json"
    found = violation(program, save=path, seed=3)
    assert found.__notes__ == [f"Replay it with: python -m crashsim replay '{path}'"]
    with pytest.raises(CrashViolation) as again:
        replay(path)
    assert (again.value.lost, again.value.advice) == (found.lost, found.advice)


def test_a_function_without_a_name_must_be_given_to_replay(tmp_path):
    path, program = tmp_path / "failure.json", steps("data flag")
    violation(program).save(path)
    with pytest.raises(InputError, match="program was not a top-level function"):
        replay(path)
    with pytest.raises(CrashViolation):
        replay(path, program=program)


def test_arguments_that_json_would_change_are_not_saved(tmp_path):
    found = violation(partial(transfer, persists_flag={0: 1}), undo, save=tmp_path / "failure.json")
    assert "program=..." in found.__notes__[0]


def test_a_file_replays_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CrashViolation, match="a flag without its data"):
        replay(GOLDEN)


def test_a_file_of_version_1_replays_and_passes_once_the_code_is_fixed(monkeypatch):
    monkeypatch.chdir(GOLDEN.parent)
    with pytest.raises(CrashViolation, match="a flag without its data"):
        replay(GOLDEN)
    fixed = partial(runpy.run_path("commit_flag.py")["program"], flush_data=True)
    assert replay(GOLDEN, program=fixed) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "has version 2"),
        ({"format": "other"}, "not a saved violation"),
        ({"crashes": []}, "no crash"),
        ({"crashes": [{"clock": -1, "loss": "power", "words": {}}]}, "damaged"),
        ({"crashes": [{"clock": 1, "loss": "power", "words": {"0": "ff"}}]}, "8 bytes"),
        ({"functions": {}}, "'program' is missing"),
        ({"model": "page"}, "unknown model"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(GOLDEN.parent)
    path = tmp_path / "failure.json"
    path.write_text(json.dumps(json.loads(GOLDEN.read_text()) | change))
    with pytest.raises(InputError, match=message):
        replay(path)


def test_a_recorded_history_gives_its_crash_points_and_explains_an_image():
    region = Region(128)
    _record(region, "store", "list.c:10", 0, data=DATA)
    _record(region, "store", "list.c:11", 64, data=b"\x01")
    assert _crash_points(region) == [(2, 4)]
    text = _explain(region, 2, bytes(64) + b"\x01" + bytes(63))
    assert "the store at list.c:10 needs a clwb" in text
