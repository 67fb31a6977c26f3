import json
import re
import shutil
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

import crashsim
from crashsim._logs.catalog import MUTANTS, POLICIES, SOUND, Broken, is_example
from crashsim._logs.smallest_case import WORKLOADS, hunt
from rust_core import Region, Wal

SOURCE = Path(__file__).parents[2] / "rust_core" / "src" / "wal"
SAVED = Path(__file__).parents[1] / "log" / "saved"

#: What each example's fault must look like, so that none is caught by accident.
SYMPTOMS = {
    "old-page-replayed": "dropped before",
    "successor-revived": "dropped before",
    "append-after-torn-tail": "which was committed",
    "torn-tail-refused": "bad checksum",
    "length-trusted": "do not fit",
    "writer-leaves-hole": "which was committed",
    "streamed-without-fence": "torn",
    "unaligned-ends-cached": "torn",
    "retired-before-applied": "torn",
}


def test_every_flush_fence_and_non_temporal_store_of_the_log_has_a_mutant():
    calls = Counter(
        (path.relative_to(SOURCE).as_posix(), call)
        for path in SOURCE.rglob("*.rs")
        for call in re.findall(r"(?:\.|::)(flush|fence|ntstore)\(", path.read_text())
    )
    sites = {each.log.site for each in MUTANTS.values() if isinstance(each.log, Broken)}
    # The medium knows a site by its file, so a second one in a file needs a way to tell them apart.
    assert calls == Counter({(site.file, site.call) for site in sites})


@pytest.mark.parametrize("name", MUTANTS)
def test_every_mutant_is_caught(name):
    violation = hunt(name, "word").violation
    assert violation is not None
    if is_example(name):
        assert SYMPTOMS[name] in str(violation.__cause__)


@pytest.mark.parametrize("name", [name for name in MUTANTS if not is_example(name)])
def test_a_removal_is_caught_in_each_policy_and_format_that_makes_the_call(name):
    mutant = MUTANTS[name]
    for policy, log_format in product(mutant.policies, mutant.formats):
        case = replace(WORKLOADS[mutant.workload], log_format=log_format)
        with pytest.raises(crashsim.CrashViolation):
            case.check(name, policy, "word")


@pytest.mark.parametrize("name", SOUND)
def test_the_sound_logs_pass_the_workloads_of_their_mutants(name):
    sound = SOUND[name]
    family = [
        each
        for key, each in MUTANTS.items()
        if (each.log.__base__ is sound if is_example(key) else name == "wal")
    ]
    assert family
    for workload, log_format in sorted({(m.workload, f) for m in family for f in m.formats}):
        case = replace(WORKLOADS[workload], log_format=log_format)
        assert case.check(name, POLICIES[1], "word").all_states


def test_a_saved_catch_replays(cli, tmp_path):
    code, out, _ = cli("mutants", "commit-fence", "--save", tmp_path)
    assert code == 0
    assert re.search(r"commit-fence +caught +[\d.]+ +1 +create, append\+commit 21, crash", out)
    assert "commit.rs" in out
    saved = tmp_path / "commit-fence.json"
    code, out, _ = cli("replay", saved)
    assert code == 1
    assert "which was committed" in out

    saved.write_text(saved.read_text().replace('"commit-fence"', '"wal"'))
    assert cli("replay", saved).code == 0


def test_a_missed_mutant_fails_the_command(cli):
    code, out, _ = cli("mutants", "commit-flush", "--model", "eadr")
    assert code == 1
    assert "MISSED" in out


def test_replay_refuses_what_is_no_saved_violation(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("notes")
    for name in ("notes.txt", "missing.json"):
        code, _, err = cli("replay", tmp_path / name)
        assert code == 2
        assert name in err


@pytest.mark.parametrize("path", sorted(SAVED.glob("v1-*.json")), ids=lambda path: path.stem)
def test_a_violation_saved_by_the_first_release_replays(cli, path, monkeypatch, tmp_path):
    # From another folder the saved path leads nowhere, so only the module's name can work.
    copy = Path(shutil.copy(path, tmp_path))
    monkeypatch.chdir(tmp_path)
    saved = json.loads(copy.read_text())
    assert saved["functions"]["program"]["module"] == "crashsim._logs.workloads"
    code, out, _ = cli("replay", copy)
    assert code == 1
    assert saved["report"][0].rpartition(": ")[2] in out

    with pytest.raises(crashsim.CrashViolation) as caught:
        crashsim.replay(copy)
    caught.value.save(copy)
    assert cli("replay", copy).code == 1
    # Only the replay itself gets the old format.
    Wal.create(region := Region(8192))
    assert region.load(0, 8) == b"PMWAL\0\2\0"


def test_a_saved_catch_in_format_2_replays(cli, tmp_path):
    code, out, _ = cli("mutants", "recovery-flush", "--save", tmp_path)
    assert code == 0
    assert "create in format 2, process crash" in out
    assert cli("replay", tmp_path / "recovery-flush.json").code == 1
