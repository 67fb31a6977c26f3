"""`sim.check_design` on designs that are right, and on each way of breaking them."""

import pickle
import re
from pathlib import Path

import pytest

import crashsim
import sim
from models.designs import DESIGNS, load_design
from models.devices import load_profile
from models.settings.config import Config, Wal, Workload
from sim.studies.design_check.verdict import check_key, verdict

DOCS = Path(__file__).parents[2] / "docs"
TAIL_POINTER = re.findall(r"```python\n(.*?)```", (DOCS / "designs.md").read_text("utf-8"), re.S)[0]
RECORD = "ctx.ntstore(start, end)"
FIRST_FENCE = re.search(r"yield from ctx.fence.*", TAIL_POINTER)[0]
STORE_TAIL, FLUSH_TAIL = "ctx.store(TAIL, TAIL + 8, value=end)", "ctx.flush(TAIL, TAIL + 8)"
SECOND_FENCE = re.findall(r"yield from ctx.fence.*", TAIL_POINTER)[1]
RECOVER = "return image.word(TAIL)"
RUNS = 12


@pytest.fixture
def variant(tmp_path):
    """A file of `TailPointer`, or of another text, with some replacements."""

    def save(*changes, text=TAIL_POINTER):
        for old, new in zip(changes[::2], changes[1::2], strict=True):
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        (tmp_path / "mine.py").write_text(text)
        return tmp_path / "mine.py"

    return save


def example(name):
    return (DOCS / "examples" / "designs" / f"{name}.py").read_text("utf-8")


def violation(design, **options):
    with pytest.raises(crashsim.CrashViolation) as caught:
        sim.check_design(design, **options)
    return caught.value


def blamed(error):
    """The code of the lines that the advice names, in its order."""
    places = re.findall(r"(\S+\.py):(\d+)", error.advice[0])
    return [Path(file).read_text().splitlines()[int(line) - 1].strip() for file, line in places]


def point(device="optane-100", **sections):
    return Config("mine", load_profile(device), Workload(), 8, **sections)


def test_a_correct_design_gets_a_report_that_states_its_coverage(variant):
    report = sim.check_design(variant(), runs=RUNS)
    assert isinstance(report, crashsim.Report)
    assert report.all_states
    assert not report.exhaustive
    assert not report.warnings
    assert report.schedules == RUNS
    assert report.crash_points > 20 * RUNS
    assert f"{RUNS} runs" in str(report)
    assert "not a byte format" in str(report)
    assert report == sim.check_design(variant(), runs=RUNS)
    assert report != sim.check_design(variant(), runs=RUNS, seed=1)


@pytest.mark.parametrize(
    ("changes", "advice", "lines"),
    [
        ((FIRST_FENCE, "pass"), "missing fence", [RECORD, STORE_TAIL]),
        ((FIRST_FENCE, "ctx.fence()"), "missing fence", [RECORD, STORE_TAIL]),
        ((FLUSH_TAIL, "pass"), "missing flush", [STORE_TAIL]),
        ((SECOND_FENCE, "pass"), "missing fence", [FLUSH_TAIL]),
        ((RECORD, "ctx.store(start, end)"), "missing flush", ["ctx.store(start, end)", STORE_TAIL]),
        (
            (RECORD, "ctx.flush(start, end)\n        ctx.store(start, end)"),
            "wrong order",
            ["ctx.flush(start, end)", "ctx.store(start, end)"],
        ),
        (
            (FLUSH_TAIL, "pass", STORE_TAIL, f"{FLUSH_TAIL}\n        {STORE_TAIL}"),
            "wrong order",
            [FLUSH_TAIL, STORE_TAIL],
        ),
        (
            (STORE_TAIL, "@", RECORD, STORE_TAIL, "@", RECORD),
            "wrong order",
            [STORE_TAIL, RECORD],
        ),
        ((RECORD, "ctx.ntstore(start, end - 8)"), "missing store", [STORE_TAIL]),
        (("value=end", "value=start"), "early acknowledgement", []),
        (("value=end", "value=end + 8"), "wrong end", []),
        ((RECOVER, "return self.log.end"), "early acknowledgement", []),
        ((RECOVER, "assert image.word(TAIL) == image.intact_end(); " + RECOVER), "recovery", []),
    ],
)
def test_a_fault_is_unsafe_and_its_advice_names_the_lines(variant, changes, advice, lines):
    error = violation(variant(*changes))
    assert re.match(advice, error.advice[0]), error
    assert blamed(error)[: len(lines)] == lines


def test_the_docs_show_a_real_report_and_a_call_that_runs(variant, monkeypatch, capsys):
    page, path = (DOCS / "designs.md").read_text("utf-8"), variant(FIRST_FENCE, "pass")
    monkeypatch.chdir(path.parent)
    shown = str(violation(path)).replace("mine.py", "tail_pointer.py")
    assert re.sub(r" *[\d.]+ us", "", shown) in re.sub(r" *[\d.]+ us", "", page)
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[-1], {})
    assert "Stock on a block device: no violation" in capsys.readouterr().out


def test_a_violation_lists_its_stores_and_survives_pickling(variant):
    error = pickle.loads(pickle.dumps(violation(variant(FIRST_FENCE, "pass"))))
    assert [(each.kind, each.offset) for each in error.lost] == [("ntstore", 0)]
    assert [(each.kind, each.offset) for each in error.survived] == [("store", -64)]
    assert RECORD in str(error)
    assert "mine.py:" in error._repr_html_()


def test_a_record_that_is_stored_after_its_insert_ends_misses_the_groups_flush(variant):
    ring = re.findall(r"```python\n(.*?)```", (DOCS / "designs.md").read_text("utf-8"), re.S)[1]
    store, end = "ctx.store(start, end)", "self.log.end_insert(ctx)"
    error = violation(variant(store, "@", end, store, "@", end, text=ring))
    assert error.advice[0].startswith("missing wait")
    assert blamed(error) == ["ctx.flush(start, end)", store]


def test_a_tail_that_is_stored_outside_the_lock_can_go_backwards(variant):
    path = variant(
        "ctx.unlock(self.lock)", "pass", STORE_TAIL, f"ctx.unlock(self.lock); {STORE_TAIL}"
    )
    assert "replaced the value" in violation(path).advice[0]


@pytest.mark.parametrize(
    "recover",
    [
        "return image.intact_end()",
        "end = 0\n        while image.intact(end, end + 8): end += 8\n        return end",
        "return end if image.intact(0, end := image.word(TAIL)) else image.intact_end()",
    ],
)
def test_a_recovery_that_verifies_records_needs_no_fence_before_the_tail(variant, recover):
    assert sim.check_design(variant(FIRST_FENCE, "pass", RECOVER, recover), runs=2).all_states


@pytest.mark.parametrize("probe", ["end - 8, end", "start, start + 8", "start, end - 8"])
def test_a_recovery_that_verifies_only_part_of_a_record_is_unsafe(variant, probe):
    text = f"""start, end = image.word(TAIL + 8), image.word(TAIL)
        return end if end <= start or image.intact({probe}) else start"""
    previous = f"ctx.store(TAIL + 8, TAIL + 16, value=start); {FLUSH_TAIL}; yield from ctx.fence()"
    changes = RECOVER, text, FIRST_FENCE, "pass", RECORD, f"{previous}; {RECORD}"
    assert "not intact" in str(violation(variant(*changes)))
    sim.check_design(variant(*changes, f"intact({probe})", "intact(start, end)"), runs=3)


def test_metadata_of_two_words_can_be_torn(variant):
    wide = STORE_TAIL, STORE_TAIL.replace("+ 8", "+ 16")
    whole = f"assert not image.word(TAIL) or image.intact(TAIL, TAIL + 16); {RECOVER}"
    assert "AssertionError" in str(violation(variant(*wide, RECOVER, whole)))


ON_FILES = (
    *("needs_pmem = True", "", RECORD, "ctx.write(start, end)", FLUSH_TAIL, "pass"),
    *(STORE_TAIL, STORE_TAIL.replace("store", "write"), SECOND_FENCE, "yield from ctx.sync()"),
)


def test_metadata_in_a_file_needs_a_sync_before_it(variant):
    report = sim.check_design(variant(*ON_FILES, FIRST_FENCE, "yield from ctx.sync()"), runs=4)
    assert "on PMEM" in str(report)
    assert "on a block device" in str(report)
    error = violation(variant(*ON_FILES, FIRST_FENCE, "pass"), device="hdd")
    assert error.advice[0].startswith("missing sync")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (("def recover", "def other"), "stores metadata at .*mine.py:"),
        (("def recover", "def other", "TAIL = -64", "TAIL = 0", ", value=end", ""), "metadata"),
        ((", value=end", ""), "give that a `value=`"),
        (("value=end", "value=-1"), "fits in 8 bytes"),
        (("TAIL = -64", "TAIL = 0"), "negative positions"),
        ((RECOVER, "pass"), "recover returned None"),
        (("image.word", "image.wrod"), r"AttributeError.*, at .*mine.py:\d+"),
        (("ctx.unlock(self.lock)", "pass"), "deadlock"),
        (("super().__init__(log)", "1 / 0"), "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_judged_is_unchecked_and_never_safe(variant, changes, reason, monkeypatch):
    monkeypatch.setattr("sim.studies.design_check.verdict.default_runs", lambda design: 2)
    with pytest.raises(crashsim.CheckError, match=reason):
        sim.check_design(variant(*changes), runs=2)
    assert verdict(load_design(str(variant(*changes))), point()).status == "unchecked"


def test_lost_records_are_unsafe_even_without_a_recover(variant):
    path = variant("def recover", "def other", RECORD, "ctx.store(start, end)")
    assert verdict(load_design(str(path)), point()).status == "unsafe"


def test_a_search_that_is_only_sampled_gives_no_verdict(variant, monkeypatch):
    monkeypatch.setattr("sim.studies.design_check.search._MAX_RECOVERIES", 10)
    with pytest.raises(crashsim.CheckError, match="A sample"):
        sim.check_design(variant())


def test_a_fault_that_only_large_records_or_many_clients_reach_is_found(variant):
    for condition in ("size_bytes < 65536", "self.log.config.clients < 8"):
        violation(variant(FIRST_FENCE, f"if {condition}: {FIRST_FENCE}"))


def test_a_call_that_no_run_reaches_is_named(variant):
    path = variant(RECORD, f"{RECORD}\n        if size_bytes > 2**30: ctx.store(start, end)")
    (warning,) = sim.check_design(path, runs=2).warnings
    assert re.match(r"no run reached the store at .*mine.py:\d+", warning)


@pytest.mark.parametrize("name", ["log_per_worker", "early_lock_release", "pmem_tail"])
def test_the_shipped_examples_are_safe(variant, name):
    assert not sim.check_design(variant(text=example(name)), runs=26).warnings


def test_the_wal_writer_flushes_only_inserts_that_have_ended(variant):
    path = variant(text=example("log_per_worker"))
    assert sim.check_design(path, settings={"wal.writer": "on"}, runs=34, seed=44).all_states


EACH_LOG = """    def recover(self, image):
        return [image.intact_end(log.start) for log in self.logs]

    def flush"""


@pytest.mark.parametrize("recover", ["    def flush", EACH_LOG])
def test_a_log_for_each_worker_must_wait_for_its_dependencies(variant, recover):
    text = example("log_per_worker").replace("    def flush", recover)
    sim.check_design(variant(text=text), runs=6)
    error = violation(variant("in ctx.depends_on", "in ()", text=text))
    assert "ctx.depends_on" in error.advice[0]
    # Rows that are held until the commit is durable create no dependency.
    held = variant("in ctx.depends_on", "in ()", "ctx.release_rows()", "pass", text=text)
    sim.check_design(held, runs=6)


def test_a_recover_must_return_an_end_for_each_log(variant):
    first_only = EACH_LOG.replace("for log in self.logs]", "for log in self.logs][0]")
    with pytest.raises(crashsim.CheckError, match="one for each log"):
        sim.check_design(variant("    def flush", first_only, text=example("log_per_worker")))


def test_dependencies_are_transitive(variant, monkeypatch):
    def direct_only(ctx):
        return [row.inherited[0] for row in ctx.rows if row.inherited]

    monkeypatch.setattr("models.machine.context.Context.depends_on", property(direct_only))
    text = example("log_per_worker").replace("in ctx.depends_on", "in others")
    path = variant("ctx.release_rows()", "others = ctx.depends_on; ctx.release_rows()", text=text)
    assert "dependency" in violation(path).advice[0]


@pytest.mark.parametrize(
    ("name", "old", "new", "advice"),
    [
        (
            "early_lock_release",
            "while self.durable < position",
            "while False",
            "early ack|missing store",
        ),
        ("early_lock_release", "yield from ctx.sync()", "pass", "missing sync"),
        (
            "early_lock_release",
            "yield from self.log.wait_for_inserts(ctx, self.requested)",
            "self.requested",
            "missing wait",
        ),
        (
            "pmem_tail",
            "yield from ctx.sync(device=self.ssd)",
            "yield from ctx.catch_up()",
            "overwritten",
        ),
        ("pmem_tail", "ctx.sync(device=self.ssd)", "ctx.sync()", "overwritten"),
        (
            "pmem_tail",
            "log.declare_ring(self.tail_bytes)",
            "log.declare_ring(self.tail_bytes - 8192)",
            "overwritten",
        ),
        ("pmem_tail", "yield from ctx.fence()", "yield from ctx.catch_up()", "missing fence"),
    ],
)
def test_a_broken_example_is_unsafe(variant, name, old, new, advice):
    error = violation(variant(old, new, text=example(name)))
    assert re.match(advice, error.advice[0]), error


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (name, {"wal.recycle_segments": False, "wal.commit_delay": "20us"})
        for name in ("stock", "mapped-files", "mapped-file-switch")
    ]
    + [(name, {"wal.writer": "on"}) for name, design in DESIGNS.items() if design.durable]
    + [
        ("flush-per-insert", {"wal.flush_in_lock": False, "wal.insert_locks": 2}),
        ("flush-per-commit", {"wal.nv_buffer_size": "1GiB"}),
        ("streaming", {"wal.spin": 0}),
        ("aio", {"aio.pad_partial": True, "aio.max_in_flight": 2, "aio.merge_size": "8KiB"}),
        ("aio", {"aio.backend": "worker", "aio.direct": False}),
        ("aio", {"aio.backend": "posix", "wal.recycle_segments": False}),
    ],
)
def test_the_built_in_designs_are_safe_under_other_settings(name, settings):
    assert sim.check_design(name, settings=settings, runs=RUNS, seed=1).all_states


def test_each_built_in_design_has_its_verdict():
    statuses = {name: verdict(design, point()).status for name, design in DESIGNS.items()}
    assert statuses == dict.fromkeys(DESIGNS, "safe") | {"no-wal": "not durable"}


def test_points_share_a_check_unless_a_design_could_tell_them_apart():
    assert check_key(point()) == check_key(point("cxl", wal=Wal(segment_size_bytes=1 << 30)))
    others = [point("hdd"), point(wal=Wal(zero_pages=False)), point(design_settings=(("a", 1),))]
    assert all(check_key(point()) != check_key(other) for other in others)


def test_a_design_is_checked_with_its_own_settings(variant):
    path = variant(
        *("needs_pmem = True", "needs_pmem = True; fence_over_bytes = sim.setting(0)"),
        *(FIRST_FENCE, f"if size_bytes > self.fence_over_bytes: {FIRST_FENCE}"),
    )
    sim.check_design(path, runs=2)
    violation(path, settings={"design.fence_over": "1KiB"})


@pytest.mark.parametrize(
    ("design", "options", "message"),
    [
        ("stok", {}, "unknown design"),
        (int, {}, "expected a subclass"),
        (sim.Design, {}, "must define commit and insert"),
        ("streaming", {"device": "nvme"}, "needs PMEM"),
        ("stock", {"device": "disk"}, "unknown device"),
        ("stock", {"runs": 0}, "runs"),
        ("stock", {"settings": {"design.batch": 1}}, "unknown setting"),
        ("stock", {"settings": {"host.cores": 1}}, "takes only"),
    ],
)
def test_a_wrong_argument_is_named(design, options, message):
    with pytest.raises(sim.InputError, match=message):
        sim.check_design(design, **options)
