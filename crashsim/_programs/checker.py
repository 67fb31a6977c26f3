"""Runs the user's checker program on one image. No shell is involved."""

import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from crashsim._programs.reader import printable
from sim.common.errors import InputError

_SHOWN_OUTPUT_BYTES = 600
_KEPT_OUTPUT_BYTES = 1 << 20
_WATCH_INTERVAL_S = 0.05
_SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&"}

Outcome = Literal["consistent", "inconsistent", "killed", "hung"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    #: What the checker did, such as "exited with 1".
    cause: str = ""
    #: The last lines that it printed.
    output: tuple[str, ...] = ()


class Checker:
    """A command that takes an image's path as its last argument. Threads may share it."""

    def __init__(self, command: str, timeout_s: float) -> None:
        self._words, self._timeout_s = _split(command), timeout_s
        self._running: set[int] = set()
        self._lock = threading.Lock()
        self._stopped = False

    def run(self, image: Path) -> Verdict:
        # A file and not a pipe, which a child of the checker could hold open after it has gone.
        with tempfile.TemporaryFile() as output:
            fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
            status = self._wait(self._start(image, output.fileno()), output.fileno())
            if status == 0:
                return Verdict("consistent")
            output.seek(max(0, os.fstat(output.fileno()).st_size - _SHOWN_OUTPUT_BYTES))
            text = output.read(_SHOWN_OUTPUT_BYTES).decode(errors="replace")
        lines = tuple(printable(line) for line in text.strip().splitlines()[-5:])
        if status is None:
            return Verdict("hung", f"hung: it was still running after {self._timeout_s:g} s", lines)
        if status < 0:
            cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            return Verdict("killed", cause, lines)
        return Verdict("inconsistent", f"exited with {status}", lines)

    def stop(self) -> None:
        """End the checkers that are running. In their own sessions, they get no Ctrl-C."""
        with self._lock:
            self._stopped = True
            for pid in self._running:
                _kill_group(pid)

    def _start(self, image: Path, output: int) -> "subprocess.Popen[bytes]":
        try:
            process = subprocess.Popen(
                [*self._words, str(image)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(
                f"the checker {self._words[0]!r} cannot be run: {error.strerror}. "
                "A script needs a first line such as #!/bin/sh that names a program"
            ) from None
        with self._lock:
            self._running.add(process.pid)
            if self._stopped:
                _kill_group(process.pid)
        return process

    def _wait(self, process: "subprocess.Popen[bytes]", output: int) -> int | None:
        """The exit status, or None if the time ran out."""
        hung, ended = threading.Event(), threading.Event()
        deadline_s = time.monotonic() + self._timeout_s

        def watch() -> None:
            while not ended.wait(min(self._timeout_s, _WATCH_INTERVAL_S)):
                if time.monotonic() >= deadline_s:
                    hung.set()
                    return _kill_group(process.pid)
                # A checker that prints as it follows a cycle of pointers would fill the disk.
                if os.fstat(output).st_size > _KEPT_OUTPUT_BYTES:
                    os.ftruncate(output, 0)

        # `wait(timeout)` polls, and would add milliseconds to every image.
        watcher = threading.Thread(target=watch)
        watcher.start()
        status = process.wait()
        ended.set()
        watcher.join()
        with self._lock:
            self._running.discard(process.pid)
        return None if hung.is_set() else status


def _kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def _split(command: str) -> list[str]:
    try:
        words = [command] if os.path.isfile(command) else shlex.split(command)
    except ValueError as error:
        raise InputError(f"--checker cannot be split into words: {error}") from None
    if not words:
        raise InputError("--checker is empty")
    if operators := _SHELL_OPERATORS.intersection(words):
        raise InputError(
            f"--checker holds {min(operators)!r}, but no shell runs it: put that in a script"
        )
    program = words[0] = os.path.expanduser(words[0])
    if shutil.which(program):
        return words
    if not os.path.isfile(program):
        raise InputError(f"the checker {program!r} was not found")
    if not os.access(program, os.X_OK):
        raise InputError(f"the checker {program!r} is not executable; name its interpreter first")
    return [os.path.abspath(program), *words[1:]]
