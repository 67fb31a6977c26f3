"""Runs the user's checker program on images. No shell is involved."""

import fcntl
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Literal

from crashsim._programs import supervisor
from crashsim._programs.text import printable
from crashsim._programs.tree import File, Folder, Node, Owner, remove, restore
from sim.common.errors import InputError

_SHOWN_OUTPUT_BYTES = 600
#: As much as Linux reads of a script's first line.
_SHEBANG_BYTES = 256
_SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "2>", "2>&1", "&"}

Outcome = Literal["consistent", "inconsistent", "killed", "hung"]


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    #: What the checker did, such as "exited with 1".
    cause: str = ""
    #: The last lines that it printed.
    output: tuple[str, ...] = ()

    @property
    def is_bad(self) -> bool:
        return self.outcome != "consistent"


class Checker:
    """A command that takes an image's path as its last argument. Threads may share it."""

    def __init__(self, command: str, timeout_s: float, image_name: str) -> None:
        self.words, self._timeout_s, self.image_name = _split(command), timeout_s, image_name
        #: Whom to give the images to, if not to the user who runs this.
        self.owner: Owner | None = None
        self._slots: list[_Slot] = []
        self._idle: SimpleQueue[_Slot] = SimpleQueue()

    @contextmanager
    def started(self, jobs: int) -> Iterator[None]:
        """Room for `jobs` runs at once. At the end no process and no image is left."""
        with ExitStack() as stack:
            for _ in range(jobs):
                self._slots.append(stack.enter_context(_open_slot()))
                self._idle.put(self._slots[-1])
            yield

    def stop(self) -> None:
        """End the runs that are under way, and refuse more. They get no Ctrl-C of their own."""
        for slot in self._slots:
            slot.stop()

    def run(self, image: Node, acked: bytes, variables: Mapping[str, str]) -> Verdict:
        slot = self._idle.get()
        try:
            beside = Folder(0o700, {self.image_name: image})
            whole = Folder(0o700, {"acked": File(0o600, acked, len(acked)), "image": beside})
            restore(slot.folder, whole, self.owner)
            command = [*self.words, os.path.join(slot.folder, "image", self.image_name)]
            acked_path = os.path.join(slot.folder, "acked")
            environment = {**os.environ, **variables, "PMWAL_ACKED": acked_path}
            status = slot.run(command, environment, self._timeout_s)
            if status == 0:
                return Verdict("consistent")
            lines = slot.last_lines()
        finally:
            self._idle.put(slot)
        if status is None:
            return Verdict("hung", f"hung: it was still running after {self._timeout_s:g} s", lines)
        if status < 0:
            cause = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            return Verdict("killed", cause, lines)
        return Verdict("inconsistent", f"exited with {status}", lines)


@dataclass
class _Slot:
    """A folder for one image at a time, and the supervisor that runs the checker on it."""

    folder: str
    process: "subprocess.Popen[bytes]"
    output: int

    def run(self, command: list[str], environment: dict[str, str], timeout_s: float) -> int | None:
        """The exit status, or None if the time ran out."""
        assert self.process.stdin
        assert self.process.stdout
        os.ftruncate(self.output, 0)
        request = {"command": command, "environment": environment, "timeout_s": timeout_s}
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        if not (line := self.process.stdout.readline()):
            raise InputError("no verdict: the process that runs the checker was killed")
        answer = json.loads(line)
        if "error" in answer:
            raise InputError(f"the checker {command[0]!r} cannot be run: {answer['error']}")
        status: int | None = answer["status"]
        return status

    def last_lines(self) -> tuple[str, ...]:
        start = max(0, os.fstat(self.output).st_size - _SHOWN_OUTPUT_BYTES)
        text = os.pread(self.output, _SHOWN_OUTPUT_BYTES, start).decode(errors="replace")
        return tuple(printable(line) for line in text.strip().splitlines()[-5:])

    def stop(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()


@contextmanager
def _open_slot() -> Iterator[_Slot]:
    with ExitStack() as stack:
        folder = os.path.abspath(tempfile.mkdtemp(prefix="crashsim-"))
        stack.callback(remove, folder)
        # A file and not a pipe, which would fill up or be held open.
        output = stack.enter_context(tempfile.TemporaryFile()).fileno()
        fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            start_new_session=True,
        )
        slot = _Slot(folder, stack.enter_context(process), output)
        # Before Popen closes the pipe that the supervisor answers on.
        stack.callback(process.wait)
        stack.callback(slot.stop)
        yield slot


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
    if found := shutil.which(program):
        _require_interpreter(found)
        return words
    if not os.path.isfile(program):
        raise InputError(f"the checker {program!r} was not found")
    if not os.access(program, os.X_OK):
        raise InputError(f"the checker {program!r} is not executable; name its interpreter first")
    _require_interpreter(program)
    return [os.path.abspath(program), *words[1:]]


def _require_interpreter(program: str) -> None:
    """Refuses a script that cannot start, before the user's program has changed anything."""
    if not os.access(program, os.R_OK):
        return
    with open(program, "rb") as file:
        start = file.read(_SHEBANG_BYTES)
    line = start.partition(b"\n")[0]
    words = line.removeprefix(b"#!").split()
    if b"\0" in start:
        return
    if not (line.startswith(b"#!") and words):
        cause = "a script needs a first line such as #!/bin/sh, with nothing before it"
    elif line.endswith(b"\r"):
        cause = "its lines end in CRLF, as on Windows; save it with LF"
    elif not os.path.exists(words[0]):
        cause = f"its first line names {os.fsdecode(words[0])!r}, which was not found"
    else:
        return
    raise InputError(f"the checker {program!r} cannot be run: {cause}")
