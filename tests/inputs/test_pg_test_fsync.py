import re

import pytest

from models.devices.probe import probe_ns_per_op
from sim.common.errors import InputError
from sim.inputs import read_device

ENGLISH, GERMAN = "pg_test_fsync-pg15.txt", "pg_test_fsync-pg15-german.txt"


def sync_us(profile, size=8192):
    return probe_ns_per_op(profile, "fdatasync", size, 1) / 1000


def table(heading, **times_us):
    rows = [
        f"        {m:<30}{1e6 / t:13.3f} ops/sec  {t:6.0f} usecs/op" for m, t in times_us.items()
    ]
    return "\n".join([f"\nCompare file sync methods using {heading}:", *rows, ""])


@pytest.mark.parametrize(
    ("name", "one_us", "two_us"), [(ENGLISH, 120.1, 144.0), (GERMAN, 136.3, 145.6)]
)
def test_the_disk_takes_the_times_of_the_fdatasync_rows(name, one_us, two_us, sample, save):
    profile, notes = read_device([save(sample(name))])
    assert (sync_us(profile), sync_us(profile, 16384)) == pytest.approx((one_us, two_us), rel=0.015)
    assert "row fdatasync" in notes[0]
    assert "device.queue_depth" in notes[1]
    assert profile.origin("write_latency_ns").kind == "fitted"
    assert profile.origin("queue_depth").kind == "assumed"


def test_the_saved_form_changes_nothing(sample, save, saved_form):
    assert read_device([save(saved_form(sample(GERMAN)))]) == read_device([save(sample(GERMAN))])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "$ sudo -u postgres pg_test_fsync -s 1 -f /mnt/8kB/x\n" + text + "$ \n",
        lambda text: "```\n" + re.sub(r"(?m)^", "> ", text) + "\n```\n",
        lambda text: re.sub(" +", " ", text),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
        lambda text: re.sub(r" +\d+ usecs/op", "", text),
        lambda text: text.replace("ops/sec", "оп/с").replace("n/a", "н/д"),  # noqa: RUF001
        lambda text: text.replace("ops/sec", "操作/秒").replace("usecs/op", "マイクロ秒/操作"),
        lambda text: text.replace("n/a", "ej tillämpbar*"),
        lambda text: text.replace("Compare open_sync with", "open_sync を"),
    ],
)
def test_prompts_pastes_old_versions_and_languages_change_nothing(change, sample, save):
    assert read_device([save(change(sample(ENGLISH)))]) == read_device([save(sample(ENGLISH))])


def test_the_user_can_choose_another_row(sample, save):
    path = save(sample(ENGLISH))
    profile, notes = read_device([path], "open_datasync")
    assert sync_us(profile) == pytest.approx(136.9, rel=0.01)
    assert "row open_datasync" in notes[0]
    with pytest.raises(InputError, match="no time for fsync_writethrough"):
        read_device([path], "fsync_writethrough")
    with pytest.raises(InputError, match="Did you mean 'fdatasync'"):
        read_device([path], "fdatasyn")


def test_on_macos_the_row_that_flushes_the_drive_is_used_and_the_user_is_told(save):
    path = save(table("one 8kB write", fdatasync=60, fsync=61, fsync_writethrough=12000))
    profile, notes = read_device([path])
    assert sync_us(profile) == pytest.approx(12000, rel=0.01)
    assert "only fsync_writethrough flushes" in notes[-1]
    assert "may be lost" in read_device([path], "fdatasync")[1][-1]


def test_a_missing_row_falls_back_to_the_next(sample, save):
    text = re.sub(r"fdatasync +\d.*", "fdatasync     n/a", sample(ENGLISH))
    assert "row open_datasync: 137 us" in read_device([save(text)])[1][0]


@pytest.mark.parametrize("one_us", [0.8, 4, 30, 900, 50_000])
@pytest.mark.parametrize("growth", [0.9, 1.3, 2.5])
def test_the_chosen_time_is_kept_whatever_the_second_table_says(one_us, growth, save):
    text = table("one 8kB write", fdatasync=one_us)
    text += table("two 8kB writes", fdatasync=one_us * growth)
    profile, notes = read_device([save(text)])
    assert sync_us(profile) == pytest.approx(one_us, rel=0.015)
    assert ("faster than a disk" in notes[-1]) == (one_us < 8)


def test_the_page_size_comes_from_the_heading(save):
    assert "32 KiB" in read_device([save(table("one 32kB write", fsync=500))])[1][0]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace("8327.984", "83x7.984"), "line 7: the row fdatasync has"),
        (lambda text: text.replace("8327.984", "abc"), "line 7: the row fdatasync has"),
        (lambda text: text.replace("8327.984", "0.000"), "line 7"),
        (lambda text: text.replace("8327.984", "-8327.984"), "line 7"),
        (
            lambda text: text.replace("8327.984", "327.984"),
            "line 7: the rate and the time disagree",
        ),
        (lambda text: text[: text.index("8327.984") + 2], "line 7"),
        (lambda text: text + text, "line 42: a second run"),
        (lambda text: text[: text.index("open_sync    ")] * 2, "a second run"),
        (lambda text: text[text.index("Compare file sync methods using two") :], "is missing"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(damage, cause, sample, save):
    with pytest.raises(InputError, match=cause):
        read_device([save(damage(sample(ENGLISH)))])


@pytest.mark.parametrize(("one_us", "two_us"), [(424, 1957), (3700, 4100), (8300, 9000)])
def test_syncs_that_drift_between_the_tables_are_not_taken_for_a_slow_transfer(
    one_us, two_us, save
):
    text = table("one 8kB write", fdatasync=one_us) + table("two 8kB writes", fdatasync=two_us)
    profile, notes = read_device([save(text)])
    assert sync_us(profile, 256 << 10) < one_us + 400
    assert "device.write_bandwidth is assumed" in notes[-1]


def test_a_bandwidth_from_the_second_table_has_a_range_for_the_report_to_vary(sample, save):
    profile, _ = read_device([save(sample(ENGLISH))])
    low, high = profile.origin("write_bandwidth_bytes_per_s").plausible
    assert low < profile.write_bandwidth_bytes_per_s < high


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text,
        lambda text: text.replace(">", "&gt;").replace("  ", "&nbsp; ").replace("\n", "<br>\n"),
        lambda text: re.sub(r"(?m)^>", "2024-03-05T09:00:00Z", text),
        lambda text: re.sub(r"(?m)^>", "[db1] out:", text),
        lambda text: re.sub(r"(through) +", r"\1\n> ", text),
        lambda text: re.sub(r"> +(\S+) +(\S+ ops/sec)(.*)", r"| **\1** | \2 | \3 |", text),
    ],
)
def test_a_pasted_row_is_not_lost(paste, sample, save):
    profile, notes = read_device([save(paste(sample("fsync-escaped.txt")))])
    assert sync_us(profile) == pytest.approx(19_400, rel=0.001)
    assert "A default server there uses open_datasync" in notes[-1]
    assert "left out" not in "".join(notes)


def test_a_row_that_cannot_be_read_gets_a_warning(sample, save):
    _, notes = read_device([save(sample("fsync-escaped.txt").replace(r"c\_write", "cwrite"))])
    assert any(re.match("warning: .* line 11: 'fsyncwritethrough 51.546", note) for note in notes)


@pytest.mark.parametrize("without", ["nothing", "write", "Non-sync"])
def test_a_second_run_is_refused_however_it_was_shortened(without, sample, save):
    lines = sample("fsync-two-short.txt").splitlines(keepends=True)
    text = "".join(line for line in lines if without not in line)
    with pytest.raises(InputError, match="a second run"):
        read_device([save(text)])


def test_a_row_far_faster_than_fdatasync_gets_a_warning(sample, save):
    path = save(sample("fsync-windows16.txt"))
    assert "113 times as fast as fdatasync" in read_device([path], "open_datasync")[1][-1]
    assert "warning" not in "".join(read_device([path])[1])


@pytest.mark.parametrize("word", ["ops/sec", "fdatasync"])
def test_a_run_that_was_filtered_with_grep_is_read_with_a_warning(word, sample, save):
    lines = sample(ENGLISH).splitlines(keepends=True)
    profile, notes = read_device([save("".join(line for line in lines if word in line))])
    assert (sync_us(profile), sync_us(profile, 16384)) == pytest.approx((120.1, 144), rel=0.015)
    assert "have no heading" in notes[-1]


@pytest.mark.parametrize("second", ["9000.000", "100.000"])
def test_rows_of_two_unlike_disks_without_headings_are_two_runs(second, save):
    with pytest.raises(InputError, match="line 2: a second run"):
        read_device([save(f"fdatasync 1000.000 ops/sec\nfdatasync {second} ops/sec\n")])


def test_a_run_may_be_part_of_a_long_log(sample, save):
    log = "progress: 10.0 s, 1500.2 tps, lat 0.666 ms stddev 0.1, 0 failed\n" * 20_000
    assert read_device([save(sample(ENGLISH) + log)]) == read_device([save(sample(ENGLISH))])
