import re
from pathlib import Path

import pytest

from models.designs import load_design
from models.designs.interface import DesignContext, DesignImage, DesignLog
from models.params import ConfigError
from models.server.result import pool
from models.simulate import simulate

PAGE = (Path(__file__).parents[2] / "docs" / "designs.md").read_text(encoding="utf-8")
EXAMPLE, FROM_PARTS, *_ = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "mine.py").write_text(text, encoding=encoding)
        return str(tmp_path / "mine.py")

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_example_in_the_docs_runs(config, saved, encoding):
    row = pool([simulate(config(saved(EXAMPLE, encoding), run__transactions=100), 1)])
    assert row["commits_per_sync"] == pytest.approx(1 / 12, rel=0.05)


def test_the_example_made_of_shared_parts_groups_commits(config, saved):
    row = pool([simulate(config(saved(FROM_PARTS), clients=32, workload__cpu_per_txn=1e4), 1)])
    assert row["commits_per_sync"] > 1.05


@pytest.mark.parametrize(
    ("head", "encoding"), [("# coding: latin-1\n", "latin-1"), ("", "utf-8"), ("", "utf-16")]
)
def test_a_file_keeps_its_text(saved, head, encoding):
    text = head + EXAMPLE.replace("One writer", "Une écriture")
    assert load_design(saved(text, encoding)).summary().startswith("Une écriture")


@pytest.mark.parametrize(
    ("name", "protocol"), [("ctx", DesignContext), ("log", DesignLog), ("image", DesignImage)]
)
def test_the_docs_describe_exactly_what_a_design_may_call(name, protocol):
    promised = {key for key in (*vars(protocol), *protocol.__annotations__) if key[0] != "_"}
    assert set(re.findall(rf"\b{name}\.(?!md\b)(\w+)", PAGE)) == promised


def test_an_edited_file_is_read_again(saved):
    assert load_design(saved(EXAMPLE)).needs_pmem
    assert not load_design(saved(EXAMPLE.replace("needs_pmem = True", ""))).needs_pmem


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ctx.ntstore(start, end)", "ctx.store(start, end)", "not all durable"),
        ("yield from ctx.fence()", "ctx.fence()", "not all durable"),
        ("ctx.ntstore(start, end)", "ctx.ntstore(start, end - 8)", "not all durable"),
        ("yield from ctx.lock", "ctx.lock", r"mine.py, line \d+: .*`yield from` missing"),
        ("yield from ctx.lock", "yield ctx.lock", "write `yield from`"),
        ("ctx.unlock(self.lock)", "pass", "deadlock"),
        ("return end", "return", "insert must return"),
        ("return end", "return start", "insert must return"),
        ("yield from ()", "pass", "commit must be a generator"),
        ("ctx.ntstore(", "ctx.ntstor(", r"mine.py, line \d+: AttributeError"),
        ("ctx.ntstore(start, end)", "ctx.cpu(-5)", "0 or more"),
        ("def commit", "def comit", "must define commit"),
        ("(sim.Design)", "", "defines 0 subclasses"),
        ("import sim", "import sim(", "SyntaxError"),
        ("import sim", "import sys; sys.exit(3)", "line 1: SystemExit"),
    ],
)
def test_a_mistake_is_named_and_never_timed(config, saved, old, new, message):
    assert old in EXAMPLE
    with pytest.raises(ConfigError, match=message):
        simulate(config(saved(EXAMPLE.replace(old, new))), 1)


@pytest.mark.parametrize("call", ["persist", "flush", "ntstore"])
def test_a_flush_beyond_the_log_does_nothing_for_later_records(config, saved, call):
    once = f"start == self.first and ctx.{call}(start, end + 2**20)"
    text = EXAMPLE.replace("ctx.ntstore(start, end)", once).replace(
        "super().__init__(log)", "super().__init__(log); self.first = log.end"
    )
    with pytest.raises(ConfigError, match="not all durable"):
        simulate(config(saved(text), run__transactions=100), 1)


def test_a_design_that_maps_a_disk_is_refused(config, saved):
    with pytest.raises(ConfigError, match="needs PMEM"):
        simulate(config("streaming", "nvme"), 1)
    with pytest.raises(ConfigError, match="set `needs_pmem = True`"):
        simulate(config(saved(EXAMPLE.replace("needs_pmem = True", "")), "nvme"), 1)


@pytest.mark.parametrize(
    "wait", ["yield from ctx.sleep(100)", "ctx.cpu(9); yield from ctx.catch_up()"]
)
def test_a_commit_that_polls_for_ever_is_stopped(config, saved, monkeypatch, wait):
    monkeypatch.setattr("models.machine.engine.MAX_IDLE_EVENTS", 1000)
    polling = EXAMPLE.replace("yield from ()", f"while True: {wait}")
    with pytest.raises(ConfigError, match="stuck"):
        simulate(config(saved(polling), clients=1), 1)
