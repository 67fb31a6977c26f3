"""Saved recordings, as Python sees them. The crate's own tests hold the format."""

from pathlib import Path

import pytest

from rust_core import FileNotFound, InvalidArgument, NewerVersion, _Recording

GOLDEN = Path(__file__).parents[2] / "rust_core/record/tests/data/v1-pool.recording"


def test_a_recording_survives_saving_under_a_bare_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _Recording.load(GOLDEN).save("copy")
    recording = _Recording.load("copy")
    assert (recording.kind, recording.command) == ("pool", ["./app", "--fast"])
    assert recording.output() == b"ack\n"
    event = recording.events()[1]
    assert (event.kind, event.thread, event.offset, event.data) == ("ntstore", 1, 4088, b"streamed")
    assert event.stack == ["app.c:42 in put", "app+0x1a2b"]
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (None, FileNotFound, "No such file"),
        (b"", InvalidArgument, "is not a recording"),
        (b"START|FENCE|STOP", InvalidArgument, "is not a recording"),
        (b"PMWALREC\1\0\0\0x", InvalidArgument, "damaged recording: it is cut short"),
        (b"PMWALREC\2\0\0\0", NewerVersion, "of version 2"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, data, error, message):
    if data is not None:
        (tmp_path / "file").write_bytes(data)
    with pytest.raises(error, match=message):
        _Recording.load(tmp_path / "file")
