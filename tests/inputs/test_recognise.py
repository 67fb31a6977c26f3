import gzip
import os

import pytest
from xopen import xopen

from sim.common import text
from sim.common.errors import InputError
from sim.inputs import read_device, read_workload, recognise


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("pg_test_fsync-pg15-german.txt", "pg_test_fsync"),
        ("fio-fdatasync.json", "fio"),
        ("waldump-pg18-mixed.txt", "pg_waldump"),
        ("profile-format-1.toml", "toml"),
    ],
)
def test_a_file_is_known_by_its_content_in_any_saved_form(name, kind, sample, save, saved_form):
    assert recognise(save(saved_form(sample(name)))) == kind


def test_figures_quoted_in_a_comment_leave_a_file_toml(save):
    assert recognise(save('#   fdatasync 8327.984 ops/sec\nbase = "nvme"\n')) == "toml"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "only blank lines"),
        (b"\nhello\n", "line 2 with 'hello'"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"\x28\xb5\x2f\xfdrest", "damaged or incomplete compressed"),
        (b"\x04\x22\x4d\x18rest", "lz4"),
        (b"{\\rtf1 text}", "rich text"),
        (b"\x10\xd1\x06\x00\x01" + bytes(500), "WAL segment"),
        (b"one\ntwo\x00" + bytes(50), "line 2: a zero byte"),
        (gzip.compress(bytes(range(32, 127)) * 50)[:-30], "incomplete compressed"),
        (b"Type        N      (%)     Record size      (%)\n", "without --stats"),
        (b"3;fio-3.33;wal;0;0\n", "--output-format=json"),
        (b"pg_waldump: error: could not open file\n", "could not open file"),
    ],
)
def test_a_file_of_no_known_kind_gets_its_cause(content, cause, save):
    for read in (read_workload, lambda path: read_device([path])):
        with pytest.raises(InputError, match=cause):
            read(save(content))


def test_a_file_after_the_wrong_flag_is_sent_to_the_right_one(sample, save):
    with pytest.raises(InputError, match="output of fio: give it to --device"):
        read_workload(save(sample("fio-fdatasync.json")))
    with pytest.raises(InputError, match="output of pg_waldump: give it to --workload"):
        read_device([save(sample("waldump-pg18-mixed.txt"))])


def test_what_is_not_a_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("pipe", "save it first"), (".", "folder"), ("absent", "No such file")]:
        with pytest.raises(InputError, match=cause):
            recognise(tmp_path / name)


def test_size_limits_count_the_decompressed_bytes(save, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 1 << 20)
    monkeypatch.setattr(text, "MAX_LINE_CHARS", 1 << 20)
    path = save(gzip.compress(b"x" * (3 << 20)))
    with pytest.raises(InputError, match="more than 1 MiB"):
        text.read_text(path)
    with pytest.raises(InputError, match="a line of over 1 MiB"):
        list(text.read_lines(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["é", "3µs", "€5", "ÀÉÎx", "„Größe“", "a\xa0b", "\x1b[0mü"])
def test_a_short_file_keeps_its_few_accented_letters(word, encoding, save):
    content, notes = f'name = "{word}"\n', []
    assert text.read_text(save(content.encode(encoding)), notes) == content
    assert ("not Unicode" in "".join(notes)) == (encoding == "cp1252")


def test_an_accented_letter_late_in_a_file_is_kept(save):
    content = "plain\n" * 400_000 + "Zürich\n"
    assert text.read_text(save(content.encode("cp1252"))) == content
    assert [line for lines in text.read_lines(save(content)) for line in lines][-1] == "Zürich"


def test_compression_is_known_by_the_content_and_not_the_suffix(save):
    with xopen(path := save(b"", "a.zst"), "wt", threads=0) as file:
        file.write("a = 1\n")
    assert text.read_text(path.rename(path.with_suffix(".gz"))) == "a = 1\n"
    assert text.read_text(save(b"a = 1\r\r\n\x1a", "unpacked.gz")) == "a = 1\n"


@pytest.mark.parametrize("read", [text.read_text, text.read_head])
def test_one_zero_byte_in_plain_text_is_refused(save, read):
    with pytest.raises(InputError, match="line 101: a zero byte"):
        read(save("some plain text\n" * 100 + "a\0b\n"))


@pytest.mark.parametrize(
    "start", ["MZ-V8P1T0 in slot 2", "BM.Standard2.52", "ls\b\b" * 20, "\x1b]0;db\a$ " * 9, "\f"]
)
def test_a_first_word_or_a_recorded_terminal_does_not_make_a_file_binary(start, save):
    content, notes = f"{start}\nfdatasync 100.000 ops/sec 10000 usecs/op\n", []
    assert (text.read_text(save(content), notes), notes) == (content, [])
