"""How a recorded program starts and ends."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rust_core
from rust_core import CheckError, InvalidArgument

pytestmark = pytest.mark.usefixtures("recorder")

#: Leaves a grandchild in a session of its own, and the ids of both in the folder.
DAEMON = """
import signal
r, w = os.pipe()
if not os.fork():
    os.setsid()
    if os.fork(): os._exit(0)
    os.write(w, b'%d' % os.getpid()); signal.pause()
open('pids', 'w').write(f'{os.getpid()} {int(os.read(r, 20))}')
"""


def running(folder):
    def is_running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
        except (FileNotFoundError, ProcessLookupError):
            return False

    first, second = (folder / "pids").read_text().split()
    return list(filter(is_running, (first, second)))


def test_ctrl_c_ends_the_whole_tree(python, folder):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            python(folder, DAEMON + "os.kill(os.getppid(), signal.SIGINT); signal.pause()")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert running(folder) == []


def test_a_refusal_ends_the_whole_tree(python, folder):
    with pytest.raises(CheckError, match="outside the folder"):
        python(folder, DAEMON + "os.rename('f', '../f'); signal.pause()")
    assert running(folder) == []


def test_a_timeout_ends_a_tree_that_keeps_growing_or_has_stopped(folder):
    script = "while :; do sleep 100 & sleep 0.02; done & kill -STOP $$"
    with pytest.raises(CheckError, match="still running after 500ms"):
        rust_core._record_program(["sh", "-c", script], folder=folder, cwd=folder, timeout=0.5)


def test_processes_that_outlive_the_program_are_killed_with_a_note(python, folder):
    assert python(folder, DAEMON).notes == ["processes that outlived the program by 5s were killed"]
    assert running(folder) == []


def test_a_thread_may_exec_and_job_control_works(python, folder):
    code = """
        import signal, threading
        if not (child := os.fork()): os.kill(os.getpid(), signal.SIGSTOP); print(2); os._exit(0)
        os.waitpid(child, os.WUNTRACED); print(1); os.kill(child, signal.SIGCONT); os.wait()
        threading.Thread(target=os.execlp, args=('sh', 'sh', '-c', 'echo 3; echo $X >f')).start()
        signal.pause()
    """
    assert python(folder, code, env={"X": "given"}).output() == b"1\n2\n3\n"
    assert (folder / "f").read_text() == "given\n"


def test_our_other_children_are_left_alone(python, folder):
    with subprocess.Popen(["sh", "-c", "exit 7"]) as other:
        python(folder, "os.write(fd, b'a')")
        assert other.wait() == 7


def test_where_tracing_is_forbidden_it_says_so(folder):
    # A process has only one tracer, so under the recorder no child can be traced.
    code = "import rust_core; open('f', 'w').write(rust_core._why_not_recordable())"
    rust_core._record_program([sys.executable, "-c", code], folder=folder, cwd=folder, timeout=120)
    assert "does not let us trace a child process: ptrace" in (folder / "f").read_text()


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        (["true"], {}, "either a pool or a folder"),
        ([], {"folder": "db"}, "no program"),
        (["./absent"], {"folder": "db"}, 'cannot run "./absent": No such file'),
        (["db/f"], {"folder": "db"}, 'cannot run "db/f": Permission denied'),
        (["a\0b"], {"folder": "db"}, "NUL"),
        (["true"], {"folder": "db/f"}, "db/f is not a folder"),
        (["true"], {"folder": "absent"}, "the folder absent does not exist"),
        (["true"], {"pool": "absent"}, "the pool absent does not exist"),
        (["true"], {"pool": "db"}, "not a regular file"),
        (["true"], {"folder": "db", "timeout": 0}, "must be above 0"),
    ],
)
def test_bad_arguments_are_named(folder, monkeypatch, command, options, message):
    monkeypatch.chdir(folder.parent)
    with pytest.raises(InvalidArgument, match=message):
        rust_core._record_program(command, **options)


def test_a_target_beyond_the_limit_is_refused_before_the_program_runs(folder):
    os.truncate(folder / "f", 3 << 30)
    with pytest.raises(CheckError, match="the limit is 2147483648 bytes in the pool"):
        rust_core._record_program(["touch", folder / "ran"], pool=folder / "f")
    assert not (folder / "ran").exists()


def test_the_program_runs_on_one_core_but_is_told_of_all(python, folder):
    before = os.sched_getaffinity(0)
    code = """
        os.write(fd, b'a'); print(sorted(os.sched_getaffinity(0)))
        print(open('/proc/self/status').read().split('Cpus_allowed_list:')[1].split()[0])
    """
    told, real = python(folder, code).output().decode().splitlines()
    assert (told, int(real) in before) == (str(sorted(before)), True)
    assert os.sched_getaffinity(0) == before
