import gzip
import os
import shlex
import sys
from pathlib import Path

import pytest

from crashsim._programs.reader import read_storelog
from sim.common.errors import InputError

DATA = Path(__file__).parents[1] / "data" / "storelog"
EARLY = (DATA / "early-eviction.log").read_text()
MAP = "START|REGISTER_FILE;pool;0x1000;0x1000;0x0|"


def flag_checker(flag_offset):
    code = (
        "import sys; d = open(sys.argv[-1], 'rb').read(); "
        f"sys.exit('flag but no data' if d[{flag_offset}] and d[0] != 42 else 0)"
    )
    return shlex.join([sys.executable, "-SI", "-c", code])


@pytest.fixture
def storelog(cli, tmp_path):
    # A name that a shell would choke on.
    image = tmp_path / "my pool; 'a' $b.bin"
    image.write_bytes(bytes(4096))

    def call(log, checker, *flags):
        if isinstance(log, str):
            (tmp_path / "log").write_text(log)
            log = tmp_path / "log"
        ended = cli("storelog", log, "--image", image, "--checker", checker, *flags)
        assert image.read_bytes() == bytes(4096)
        return ended

    return call


@pytest.fixture
def read(tmp_path):
    def call(text, file=None):
        path = tmp_path / "log"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        operations = read_storelog(path, 4096, file).operations
        changes = [op for op in operations if op.kind != "ack"]
        return [(op.kind, op.offset, op.data or op.size_bytes) for op in changes]

    return call


@pytest.mark.parametrize(
    ("name", "flag_offset", "model", "verdict", "code"),
    [
        ("early-eviction", 64, "word", "4 images, 1 bad", 1),
        ("same-line", 8, "word", "4 images, 1 bad", 1),
        ("same-line", 8, "line", "3 images, 0 bad", 0),
    ],
)
def test_each_distinct_image_is_checked(storelog, name, flag_offset, model, verdict, code):
    ended = storelog(DATA / f"{name}.log", flag_checker(flag_offset), "--model", model, "--jobs", 2)
    assert ended.code == code
    assert verdict in ended.out
    assert "Exhaustive" in ended.out


def test_a_bad_image_is_explained_and_kept(storelog, tmp_path):
    log = EARLY.replace("0x2a;0x8", "0x2a;0x8;0x4005: put\x1b (list.c:7)")
    log = log.replace("|STORE", "|PUT.BEGIN|STORE", 1)
    out = storelog(log, flag_checker(64), "--keep", tmp_path / "bad").out
    assert "> flag but no data" in out
    assert r"record 5, put\x1b (list.c:7), in PUT" in out
    [kept] = (tmp_path / "bad").iterdir()
    assert kept.read_bytes() == bytes(64) + b"\1" + bytes(4031)
    assert "not empty" in storelog(log, "true", "--keep", tmp_path / "bad").err


def test_the_checker_is_told_of_the_markers_before_the_crash(storelog, tmp_path):
    code, out, _ = storelog(DATA / "markers.log", DATA / "markers.sh")
    assert code == 1
    assert "missing flush" in out
    assert "record 5, PUT.END" in out
    told = tmp_path / "told"
    checker = shlex.join(["sh", "-c", 'echo "[$PMREORDER_MARKERS]" >> "$0"', str(told)])
    storelog(DATA / "markers.log", checker)
    assert set(told.read_text().split()) == {"[]", "[PUT.BEGIN]", "[PUT.BEGIN|PUT.END]"}


def test_more_markers_than_a_variable_holds_keep_the_latest(storelog):
    markers = "".join(f"{'M' * 5000}{number}.END|" for number in range(30))
    checker = """sh -c 'case $(tail -c 8 "$PMWAL_ACKED") in *M29.END)
        test "${PMREORDER_MARKERS##*M}" = 29.END -a $(wc -l < "$PMWAL_ACKED") = 30;; esac'"""
    code, _, err = storelog(f"{MAP}{markers}STORE;0x1000;0x1;0x8|STOP", checker)
    assert code == 0
    assert "only the latest 120 KiB" in err


def test_a_store_that_pmemcheck_missed_leaves_no_verdict(storelog):
    code, out, err = storelog(DATA / "untraced.log", "true")
    assert (code, out) == (2, "")
    assert "no verdict: pmemcheck was unable to trace a store" in err


def test_lines_far_apart_and_a_short_last_line_land_in_their_places(cli, tmp_path):
    before = bytes(range(250)) * 4
    (tmp_path / "pool").write_bytes(before)
    stores = (
        "STORE;0x107f;0xffff;0x2|FLUSH;0x1000;0x300|FENCE|FLUSH;0x1200;0x40|STORE;0x13e7;0x0;0x1"
    )
    (tmp_path / "log").write_text(f"{MAP}{stores}|STOP")
    flags = ("--image", tmp_path / "pool", "--checker", "false", "--keep", tmp_path / "bad")
    assert cli("storelog", tmp_path / "log", *flags).code == 1
    images = [path.read_bytes() for path in (tmp_path / "bad").iterdir()]
    changed = [
        [i for i, (a, b) in enumerate(zip(x, before, strict=True)) if a != b] for x in images
    ]
    assert sorted(changed) == [[], [127], [127, 128], [127, 128, 999], [128]]


@pytest.mark.parametrize(
    ("stores", "code", "message"),
    [
        ("STORE;0x1000;0x0;0x8", 2, "nothing to check"),
        ("STORE;0x1000;0x1;0x8|STORE;0x1000;0x0;0x8", 0, "this verdict is void"),
    ],
)
def test_an_image_from_after_the_run_does_not_pass_in_silence(storelog, stores, code, message):
    ended = storelog(f"{MAP}{stores}|STOP", "true")
    assert ended.code == code
    assert message in ended.err
    assert "void" not in storelog(EARLY, "true").err


def test_a_checkers_output_does_not_pile_up(storelog):
    code = (
        "import os, time; os.write(1, bytes(2 << 20))\n"
        "while os.fstat(1).st_size: time.sleep(0.01)\n"
        "os.write(1, b'last words'); exit(os.fstat(1).st_size)"
    )
    checker = shlex.join([sys.executable, "-I", "-c", code])
    assert "exited with 10\n  > last words" in storelog(EARLY, checker, "--max-images", 1).out


def test_a_checker_that_changes_its_image_does_not_spoil_the_next(storelog):
    checker = """sh -c 'test $(wc -c < "$0") = 4096 && echo recovered >> "$0"'"""
    assert "4 images, 0 bad" in storelog(EARLY, checker).out


def test_past_the_limit_images_are_sampled_and_it_says_so(storelog):
    log = MAP + "".join(f"STORE;{0x1000 + 8 * word:#x};0x1;0x8|" for word in range(100)) + "STOP"
    code, out, _ = storelog(log, "true", "--max-images", 20)
    assert code == 0
    assert "20 images, 0 bad" in out
    assert "more images than the limit of 20" in out
    fenced = log.replace("0x8|", "0x8|FLUSH;0x1000;0x400|FENCE|")
    assert "from 10 of 100 crash points" in storelog(fenced, "true", "--max-images", 20).out
    assert "Exhaustive" in storelog(EARLY, "true", "--max-images", 4).out
    assert "3 images, 0 bad\nSampled" in storelog(EARLY, "true", "--max-images", 3).out


def test_a_checker_that_is_killed_is_told_from_one_that_fails(storelog):
    code, out, _ = storelog(EARLY, "sh -c 'kill -TERM $$'")
    assert code == 1
    assert "4 killed the checker with a signal" in out
    assert "signal 15" in out


def test_a_checker_that_hangs_is_ended(storelog, tmp_path):
    pids = tmp_path / "pids"
    pids.touch()
    checker = shlex.join(["sh", "-c", 'echo $$ >> "$0"; exec sleep 600', str(pids)])
    code, out, _ = storelog(EARLY, checker, "--timeout", 0.1)
    assert code == 1
    assert "3 made the checker hang" in out
    assert "Not exhaustive" in out
    for pid in pids.read_text().split():
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("checker", "message"),
    [
        ("./no-such-checker", "was not found"),
        (str(DATA / "same-line.log"), "not executable"),
        ("", "is empty"),
        ("true 'open", "cannot be split"),
        ("true && false", "no shell"),
    ],
)
def test_a_checker_that_cannot_run_is_bad_input(storelog, checker, message):
    code, out, err = storelog(EARLY, checker)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    "text",
    [
        f"==12== pmemcheck, a checker\n==12== \n{EARLY}==12== Number of stores: 0\n",
        "==12== " + EARLY,
        "$ valgrind ./a.out\n" + EARLY + "$ exit\n",
        EARLY.replace("|FENCE", "|FENCE==12== Warning: noted\n", 1),
        EARLY.replace("|", "\r\n"),
        EARLY.replace("|", "|\n"),
        "\n".join(EARLY[start : start + 7] for start in range(0, len(EARLY), 7)),
        EARLY.replace(
            "|FLUSH", "|RESTART.BEGIN|DEEP_SYNC;0x1;0x8|COMMIT|NO STOP HERE|store 2 items|FLUSH", 1
        ),
        EARLY.replace("pool.bin", "a;b--1--c==2==.bin"),
        EARLY.encode("utf-16"),
        gzip.compress(EARLY.encode(), mtime=0),
    ],
    ids=range(11),
)
def test_a_log_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == read(EARLY)


def test_addresses_follow_the_latest_mapping_and_its_file_offset(read):
    log = MAP + "STORE;0x1007;0xaabbcc;0x2|REGISTER_FILE;pool;0x1000;0x8;0x800|"
    assert read(log + "STORE;0x1007;0x201;0x2|STOP") == [
        ("store", 7, b"\xcc\xbb"),
        ("store", 0x807, b"\1"),
        ("store", 8, b"\2"),
    ]


def test_an_unaligned_flush_of_one_lines_size_covers_one_line(read):
    log = MAP + "STORE;0x1000;0x1;0x1|FLUSH;0x1048;0x40|FLUSH;0x1048;0x41|FLUSH;0x9000;0x40|STOP"
    assert read(log)[1:] == [("flush", 64, 64), ("flush", 72, 65)]


def test_a_log_of_several_files_needs_one_named(read):
    log = (
        MAP + "REGISTER_FILE;/b/two;0x9000;0x40;0x0|STORE;0x1000;0x1;0x1|STORE;0x9008;0x2;0x1|STOP"
    )
    with pytest.raises(InputError, match="--file"):
        read(log)
    assert read(log, "two") == [("store", 8, b"\2")]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("STORE;0x1000;0x1;0x8|FENCE", r"record 4 \(line 1, column 65\).*truncated"),
        ("STORE;0x1000;0x", "record 3.*cut short"),
        ("STORE;0x1000;12;0x8|STOP", "record 3.*'12' is not a value"),
        ("STORE;0x1000;0x1;0x10|STOP", "record 3.*16 bytes"),
        ("STORE;0xfff;0x1;0x8|STOP", "record 3.*outside every file"),
        ("STOER;0x1000;0x1;0x8|STOP", "record 3.*neither a known record nor a marker"),
        ("FENCESTORE;0x1000;0x1;0x8|STOP", "record 3.*neither"),
        ("STORE;0x1000;0x1;0x8;0x40: f (a.c:1)STORE;0x1008;0x1;0x8|STOP", "record 3.*run into"),
        ("FLUSH;0x1000|STOP", "record 3.*expected an address and a size"),
        ("REGISTER_FILE;pool;0x1000;0x8;0x1000|STORE;0x1000;0x1;0x8|STOP", "image has 4096 bytes"),
        ("START|STOP", "second START"),
        ("STORE;0x1000;0x1;0x8|STOP\n" + EARLY, "goes on after STOP"),
        ("FENCE|STOP", "nothing to check"),
    ],
)
def test_a_malformed_log_is_refused_with_the_position(read, rest, message):
    with pytest.raises(InputError, match=message):
        read(MAP + rest)


def test_a_log_cut_at_any_byte_is_refused(read):
    for length in range(len(EARLY.rstrip())):
        with pytest.raises(InputError):
            read(EARLY[:length])
