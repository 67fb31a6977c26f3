"""A small process that runs one checker at a time, and ends all that the checker leaves behind.

A server that a checker starts leaves its process group and loses its parent. Left running, it
would spoil later images. On Linux such orphans become this process's children, so it finds them.

It is run by its path and imports nothing of ours. Each line of input is a request in JSON, and
each line of output the answer. The end of the input ends the checker too, so none outlives a
pipeline that was killed; nor does the folder of images, which is its argument. What checkers print
goes to this process's standard error, a file.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_KEPT_OUTPUT_BYTES = 1 << 20
_WATCH_INTERVAL_S = 0.05
#: After a longer gap we were frozen, as in a paused container, and so was the checker.
_LONGEST_GAP_S = 1


def main() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    for line in sys.stdin:
        request = json.loads(line)
        try:
            answer = _run(request["command"], request["environment"], request["timeout_s"])
        except OSError as error:
            answer = {"error": error.strerror}
        os.write(1, json.dumps(answer).encode() + b"\n")


def _run(command: list[str], environment: dict[str, str], timeout_s: float) -> dict[str, object]:
    pid = os.posix_spawnp(
        command[0],
        command,
        environment,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, 2, 1),
        ],
        setpgroup=0,
        # Python ignores these.
        setsigdef=[signal.SIGPIPE, signal.SIGXFSZ],
    )
    watched_s, ran_s, has_hung = time.monotonic(), 0.0, False

    def watch(*_: object) -> None:
        nonlocal watched_s, ran_s, has_hung
        now_s = time.monotonic()
        watched_s, ran_s = now_s, ran_s + min(now_s - watched_s, _LONGEST_GAP_S)
        is_abandoned = bool(select.select([0], [], [], 0)[0])
        if is_abandoned or ran_s >= timeout_s:
            has_hung = True
            _kill(-pid)
            _kill(pid)
        # A checker that prints as it follows a cycle of pointers would fill the disk.
        if os.fstat(2).st_size > _KEPT_OUTPUT_BYTES:
            os.ftruncate(2, 0)

    signal.signal(signal.SIGALRM, watch)
    signal.setitimer(signal.ITIMER_REAL, min(timeout_s, _WATCH_INTERVAL_S), _WATCH_INTERVAL_S)
    # Orphans are reaped as they end, or a script that waits for its server to go would wait on.
    while (ended := os.wait())[0] != pid:
        pass
    signal.setitimer(signal.ITIMER_REAL, 0)
    _kill(-pid)
    _end_orphans()
    return {"status": None if has_hung else os.waitstatus_to_exitcode(ended[1])}


def _end_orphans() -> None:
    """The children of each that is killed become ours in turn, until there are none."""
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0]:
                continue
            killed = [pid for pid in _children() if _kill(pid)]
            if not killed:
                return
            for pid in killed:
                os.waitpid(pid, 0)


def _children() -> list[int]:
    children = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            # The fields after the name, which may hold anything, are the state and the parent.
            if file.read().rpartition(b")")[2].split()[1:2] == [b"%d" % os.getpid()]:
                children.append(int(pid))
    return children


def _kill(pid: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal.SIGKILL)
        return True
    return False


if __name__ == "__main__":
    try:
        main()
    finally:
        shutil.rmtree(sys.argv[1], ignore_errors=True)
