"""`crashsim run` as a user meets it: when it gives no verdict, what it keeps, and how it ends."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from crashsim._commands.options import unwinding_on_signals
from rust_core import _Recording

#: Accepts a folder whose file f holds one letter throughout.
UNTORN = """sh -c '[ "$(fold -w1 "$0/f" | sort -u | wc -l)" = 1 ]'"""


@pytest.fixture
def run(cli, calls, folder):
    (folder / "f").write_text("a" * 1024)

    def run(checker, *ops, flags=()):
        return cli("run", "--dir", folder, "--checker", checker, *flags, calls, folder, 512, *ops)

    return run


def test_a_safe_replacement_passes_and_the_verdict_says_how_far(run):
    ops = ["create t", "write t 0 bb", "fsync t", "rename t f", "fsync .", "ack"]
    ended = run(UNTORN, *ops)
    assert (ended.code, "Exhaustive under model posix" in ended.out) == (0, True)


def test_a_search_that_is_cut_short_names_its_tier(run):
    ended = run("true", "write f 0 bcdefg", "fsync f", "ack", flags=["--max-images", 8])
    assert ended.code == 0
    assert "8 images, 0 bad\nSampled under model posix" in ended.out
    assert "Complete up to tier 3" in ended.out


@pytest.mark.parametrize(
    ("ops", "advice"),
    [
        (["write f 0 bb", "fsync f"], "torn write: the pwrite64 of 'f' at calls.c:"),
        (["create t", "write t 0 bb", "rename t f"], "needs an fsync or fdatasync of 't' before"),
    ],
)
def test_a_failure_names_the_call_its_line_and_the_cure(run, ops, advice):
    ended = run(UNTORN, "create noise", "write noise 0 xyz", *ops)
    assert (ended.code, advice in ended.out, "noise" in ended.out) == (1, True, False)


def test_the_bad_image_and_the_recording_are_kept(run, tmp_path):
    flags = ["--keep", tmp_path / "kept", "--save", tmp_path / "saved"]
    assert run(UNTORN, "ack", "write f 0 bb", flags=flags).code == 1
    image, acked = sorted((tmp_path / "kept").iterdir())
    assert sorted((image / "f").read_text()[::512]) == ["a", "b"]
    assert acked.read_text() == "ack\n"
    assert [e.kind for e in _Recording.load(tmp_path / "saved").events()] == ["output", "write"]


def test_the_result_does_not_depend_on_the_jobs(run, folder):
    ops, printed = ["create t", "write t 0 bb", "rename t f"], set()
    for jobs in (1, 3):
        (folder / "f").write_text("a" * 1024)
        printed.add(run(UNTORN, *ops, flags=["--jobs", jobs]).out)
    assert len(printed) == 1


def test_a_checker_that_wrecks_its_image_does_not_spoil_the_next(run):
    wreck = """sh -c '[ -f "$0/f" -a ! -e "$0/x" ] && rm "$0/f" && mkdir "$0/f" "$0/x"'"""
    ended = run(wreck, "write f 0 bb", flags=["--jobs", 1])
    assert (ended.code, "4 images, 0 bad" in ended.out) == (0, True)


@pytest.mark.parametrize(
    ("checker", "ops", "message"),
    [
        ("true", ["fsync f", "ack"], "changed nothing"),
        ("true", ["write f 0 aa"], "stored nothing new"),
        ("true", ["write f 0 b", "unlink absent"], "the program failed"),
        ("false", ["write f 0 b"], "the checker rejects the final state"),
    ],
)
def test_there_is_no_verdict_where_a_pass_would_mean_nothing(run, checker, ops, message):
    ended = run(checker, *ops)
    assert (ended.code, ended.out) == (2, "")
    assert "no verdict" in ended.err
    assert message in ended.err


def test_a_program_that_outlasts_the_timeout_has_no_verdict(recordable, cli, folder, monkeypatch):
    monkeypatch.setattr("crashsim._commands.run._LEAST_PROGRAM_S", 0)
    ended = cli("run", "--dir", folder, "--checker", "true", "--timeout", 0.2, "sleep", 100)
    assert ended.code == 2
    assert "still running after 200ms, and was ended. --timeout allows" in ended.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give either --pool"),
        (["--dir", "db", "--pool", "file"], "give either --pool"),
        (["--dir", "absent"], "create it first"),
        (["--dir", "file"], "is not a folder"),
        (["--pool", "db"], "use --dir"),
        (["--dir", "db", "--model", "word"], "is for --pool"),
        (["--pool", "file", "--model", "ext4"], "is for --dir"),
        (["--dir", "db", "--model", "xfs"], "posix"),
        (["--dir", "db", "--seconds", "nan"], "--seconds"),
        (["--dir", "db", "--max-images", "0"], "--max-images"),
        (["--dir", "db", "--keep", "db/kept"], "would change"),
        (["--dir", "db", "--save", "absent/saved"], "--save"),
        (["--dir", "db", "--checker", "./absent"], "was not found"),
    ],
)
def test_bad_input_is_refused_before_the_program_runs(cli, folder, monkeypatch, flags, message):
    monkeypatch.chdir(folder.parent)
    Path("file").write_bytes(bytes(4096))
    ended = cli("run", "--checker", "true", *flags, "--", "touch", "ran")
    assert (ended.code, message in ended.err, Path("ran").exists()) == (2, True, False)


@pytest.mark.parametrize("checker", ["true", "sh -c 'test -s {}/f'", "sh -c 'grep -q aaaa $0/f'"])
def test_a_pass_warns_if_the_checker_accepts_garbage(run, folder, checker):
    ended = run(checker.format(folder), "write f 0 b")
    assert (ended.code, "WARNING" in ended.out) == (0, "$0" not in checker)


def test_save_replaces_only_a_recording(run, folder, tmp_path):
    saved = tmp_path / "saved"
    saved.write_text("precious")
    ended = run("true", "create g", flags=["--save", saved])
    assert (ended.code, saved.read_text(), (folder / "g").exists()) == (2, "precious", False)
    saved.write_text("")
    assert [run("true", f"create {name}", flags=["--save", saved]).code for name in "gh"] == [0, 0]


@pytest.mark.parametrize(
    ("script", "cause"),
    [(b"true\n", "#!/bin/sh"), (b"#!/bin/sh\r\n", "CRLF"), (b"#!/absent -e\n", "'/absent'")],
)
def test_a_script_that_cannot_start_is_refused_at_once(run, folder, tmp_path, script, cause):
    (tmp_path / "check").write_bytes(script)
    (tmp_path / "check").chmod(0o755)
    ended = run(tmp_path / "check", "create g")
    assert (ended.code, cause in ended.err, (folder / "g").exists()) == (2, True, False)


def test_a_rejected_final_state_points_to_a_change_of_mode(recordable, cli, folder):
    program = ["sh", "-c", 'echo >"$0"; chmod +x "$0"', folder / "f"]
    ended = cli("run", "--dir", folder, "--checker", "sh -c 'test -x $0/f'", "--", *program)
    assert (ended.code, "changes of mode" in ended.err) == (2, True)


def test_a_file_made_with_no_name_goes_by_its_later_one(recordable, cli, folder):
    script = (
        "import os, sys; d = os.open(sys.argv[1], 0)\n"
        "f = os.open(sys.argv[1], os.O_WRONLY | os.O_TMPFILE); os.write(f, b'new')\n"
        "os.link(f'/proc/self/fd/{f}', 'f', dst_dir_fd=d)"
    )
    checker = "sh -c '! test -e $0/f || grep -q new $0/f'"
    ended = cli(
        "run", "--dir", folder, "--checker", checker, "--", sys.executable, "-c", script, folder
    )
    if "Operation not supported" in ended.err:
        pytest.skip("this file system has no O_TMPFILE")
    assert (ended.code, "fdatasync of 'f'" in ended.out) == (1, True)


def test_ordered_admits_that_it_has_not_seen_the_order_of_mapped_stores(cc, cli, folder):
    (folder / "f").write_bytes(bytes(4096))
    program = [cc("docs/examples/programs/flag.c"), folder / "f"]
    ended = cli("run", "--dir", folder, "--model", "ordered", "--checker", "true", *program)
    assert "can miss a wrong order" in ended.out


def test_only_the_first_signal_interrupts():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with unwinding_on_signals():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(number)
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_checkers_daemon_and_removes_the_images(number, calls, folder, tmp_path):
    images, pipe = tmp_path / "images", tmp_path / "pipe"
    images.mkdir()
    os.mkfifo(pipe)
    daemon = f"(setsid sh -c 'echo up; exec sleep 100' >{pipe} &); sleep 100"
    flags = ["--dir", folder, "--checker", shlex.join(["sh", "-c", daemon])]
    command = [sys.executable, "-m", "crashsim", "run", *flags, calls, folder, "1", "create f"]
    with (
        subprocess.Popen(
            ["env", "--default-signal", f"TMPDIR={images}", *command], stderr=subprocess.DEVNULL
        ) as running,
        pipe.open() as from_daemon,
    ):
        assert from_daemon.readline() == "up\n"
        assert list(images.iterdir())
        running.send_signal(number)
        if number == signal.SIGKILL:
            # The supervisors clean up, after the command has gone.
            deadline_s = time.monotonic() + 30
            while list(images.iterdir()) and time.monotonic() < deadline_s:
                time.sleep(0.01)
        else:
            assert running.wait(30) == 128 + number
        os.set_blocking(from_daemon.fileno(), False)
        assert os.read(from_daemon.fileno(), 1) == b""
    assert not list(images.iterdir())


def test_it_needs_no_privilege(calls):
    if os.geteuid() or not shutil.which("setpriv"):
        pytest.skip("this needs root and setpriv, to give up")
    # Still root by name, so that it can read the checkout, but with none of root's powers.
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    with tempfile.TemporaryDirectory() as folder:
        run = [sys.executable, "-m", "crashsim", "run", "--dir", folder, "--checker", "true"]
        ended = subprocess.run([*powerless, *run, calls, folder, "1", "create f"], stdout=-1)
    assert (ended.returncode, b"2 images, 0 bad" in ended.stdout) == (0, True)
