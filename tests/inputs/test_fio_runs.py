"""Reports of the real fio. Each `.out.gz` is one run with `--output-format=normal,json`."""

import gzip
import json
import re
import textwrap
from dataclasses import fields
from pathlib import Path

import pytest

from models.devices.probe import probe_ns_per_op
from sim.common.errors import InputError
from sim.inputs import fio, read_device
from sim.inputs.fio_jobs import Remarks, read_jobs

DATA = Path(__file__).parent.parent / "data/inputs"
JSON = re.compile(r"^\{.*?^\}\n", re.MULTILINE | re.DOTALL)


def run(name):
    """The text and the JSON of one run."""
    both = gzip.decompress((DATA / f"fio-{name}.out.gz").read_bytes()).decode()
    return JSON.sub("", both), "".join(JSON.findall(both))


def readings(path):
    """Each job's kind, size, depth and latency in us."""
    return [
        (
            j.op,
            round(j.size_bytes),
            round(j.ops_per_s * j.latency_ns / 1e9),
            round(j.latency_ns / 1e3),
        )
        for j in read_jobs(path, Remarks())
    ]


def warnings(path):
    return " ".join(note for note in read_device([path])[1] if note.startswith("warning: "))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("fio-text.txt", [("fdatasync", 2300, 1, 800)]),
        ("fio-nested.json", [("fdatasync", 4096, 1, 14)]),
        ("fio-two-globals.json", [("fdatasync", 8192, 1, 6146), ("direct", 8192, 1, 120)]),
        ("fio-libaio-sync.json", [("dsync", 8192, 1, 4781)]),
        ("fio-two-clients.json", [("fdatasync", 8192, 1, 4652), ("fdatasync", 8192, 1, 5038)]),
        ("fio-unified-both.json", [("fdatasync", 8192, 1, 5218)]),
    ],
)
def test_a_report_is_read_by_what_ran(name, expected):
    assert readings(DATA / name) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("3.33-libaio", [("dsync", 65536, 1, 3090)]),
        ("3.41-libaio", [("dsync", 8192, 16, 608)]),
        ("3.33-status", [("fdatasync", 8192, 1, 4625)]),
        ("3.33-osync", [("fdatasync", 8192, 1, 4732)]),
        ("3.41-both", [("fdatasync", 8192, 1, 812)]),
        ("3.41-group", [("fdatasync", 8192, 4, 391)]),
        ("3.41-gtod", [("fdatasync", 8192, 1, 1085)]),
        ("3.41-buffered", []),
        ("3.41-range", []),
    ],
)
def test_the_text_the_json_and_both_together_measure_the_same(name, expected, save):
    for path in (
        *(save(form, str(i)) for i, form in enumerate(run(name))),
        DATA / f"fio-{name}.out.gz",
    ):
        assert readings(path) == expected


def test_the_text_and_the_json_of_the_documented_command_give_one_profile(save):
    from_text, from_json = (read_device([save(form)])[0] for form in run("3.41-recipe"))
    for field in fields(from_json):
        if isinstance(value := getattr(from_json, field.name), int | float):
            assert getattr(from_text, field.name) == pytest.approx(value, rel=0.01), field.name


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: re.sub(r"(?m)^", "> ", text),
        lambda text: re.sub(r"([_\[\]|])", r"\\\1", text),
        lambda text: "```\n" + re.sub(" +", " ", text) + "```\n",
        lambda text: "\n".join(textwrap.fill(line, 72) for line in text.split("\n")),
        lambda text: text.replace(">", "&gt;").replace(" ", "&nbsp;"),
        lambda text: text.replace("\n\n", "\nJobs: 1 (f=1): [W(1)][50.0%][w=20MiB/s]\r\x1b[K\n"),
    ],
)
def test_a_pasted_text_reads_as_the_plain_one(paste, save):
    text, _ = run("3.41-recipe")
    assert read_jobs(save(paste(text)), Remarks()) == read_jobs(save(text), Remarks())


def test_the_saved_form_of_the_text_changes_nothing(save, saved_form):
    text, _ = run("3.41-recipe")
    assert read_jobs(save(saved_form(text)), Remarks()) == read_jobs(save(text), Remarks())


def test_a_text_that_is_cut_anywhere_is_never_misread(save):
    text, _ = run("3.41-group")
    for end in range(1, len(text), 11):
        try:
            found = readings(save(text[:end]))
        except InputError:
            continue
        assert found in ([], [("fdatasync", 8192, 4, 391)]), text[:end]


def test_joined_runs_all_count_but_dumps_of_one_run_do_not(save):
    text, dumps = run("3.33-status")
    assert len(readings(save(text + text))) == 2
    again = re.sub(r'(?<="timestamp_ms" : )\d+', lambda ms: str(int(ms[0]) + 60_000), dumps)
    assert len(readings(save(dumps + again))) == 2


def test_a_command_line_above_the_text_gives_the_options(save):
    text, _ = run("3.33-osync")
    assert "O_SYNC is assumed" in warnings(save(text))
    path = save("$ sudo fio --name a -direct=1 \\\n  --sync=dsync --overwrite=1\n" + text)
    assert readings(path) == [("dsync", 8192, 1, 4732)]
    assert not warnings(path)


def test_an_option_that_the_job_never_obeyed_is_not_believed(save):
    report = json.loads(run("3.41-recipe")[1])
    report["global options"]["fdatasync"] = "1"
    path = save(json.dumps(report))
    assert readings(path)[2] == ("direct", 8192, 1, 91)
    assert "never synced" in warnings(path)


def test_direct_writes_that_never_waited_get_a_warning(save):
    report = json.loads(run("3.41-buffered")[1])
    report["global options"]["direct"] = "1"
    assert "hardly waited for a disk" in warnings(save(json.dumps(report)))


def test_a_latency_that_the_rate_contradicts_gets_a_warning(sample, save):
    assert not warnings(DATA / "fio-text.txt")
    assert "rate means 800.0 us" in warnings(
        save(sample("fio-text.txt").replace("788.00", "78.80"))
    )


def test_a_new_file_gets_a_warning_and_our_own_commands_avoid_it():
    assert "without --overwrite=1" in warnings(DATA / "fio-no-overwrite.json")
    assert "overwrite" not in warnings(DATA / "fio-3.41-both.out.gz")
    manual = (DATA.parents[2] / "docs/inputs.md").read_text()
    for command in (fio._RECIPE, *re.findall(r"(?m)^fio .*", manual)):
        assert "--overwrite=1" in command


def test_a_synced_job_beside_a_direct_one_sets_the_time_of_a_commit():
    profile, _ = read_device([DATA / "fio-two-globals.json"])
    assert probe_ns_per_op(profile, "fdatasync", 8192, 1) == pytest.approx(6146e3, rel=0.01)


VERSION_2 = """\
w: (g=0): rw=randwrite, bs=4K-4K/4K-4K/4K-4K, ioengine=sync, iodepth=1
w: (groupid=0, jobs=1): err= 0: pid=7: Thu Mar 12 14:02:39 2015
  write: io=40000KB, bw=4000.0KB/s, iops=1000, runt= 10000msec
     lat (usec): min=1, max=7014, avg={}, stdev=198.60
  cpu          : usr=5.33%, sys=18.45%, ctx=10020, majf=0, minf=8
     issued    : total=r=0/w=10000/d=0, short=r=0/w=0/d=0, drop=r=0/w=0/d=0
"""


def test_version_2_does_not_show_its_syncs_so_they_need_the_command_line(save):
    assert readings(save(VERSION_2.format("995.00"))) == [("direct", 4096, 1, 995)]
    with pytest.raises(InputError, match="explain 1% of its time"):
        read_device([save(VERSION_2.format("12.00"))])
    text = "fio --name=w --fsync=1\n" + VERSION_2.format("12.00")
    assert readings(save(text)) == [("fdatasync", 4096, 1, 1000)]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace("err= 0", "err=28"), "failed with error 28"),
        (lambda text: text.replace("IOPS=1250", "IOPS=125"), "line 5: .* disagree"),
        (lambda text: text.replace("BW=2808KiB", "BW=?"), "line 5: cannot read"),
        (lambda text: text[text.index("  fsync/") :], "only a part of fio's output"),
        (lambda text: text[: text.index("Starting")], "no results"),
        (lambda text: text + "All clients: (groupid=0, jobs=2): err= 0:", "which client"),
    ],
)
def test_an_unusable_text_gets_its_cause(damage, cause, sample, save):
    with pytest.raises(InputError, match=cause):
        read_device([save(damage(sample("fio-text.txt")))])
