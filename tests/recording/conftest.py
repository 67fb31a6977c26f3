import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import rust_core

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="session")
def recorder():
    if reason := rust_core._why_not_recordable():
        pytest.skip(reason)


@pytest.fixture(scope="session")
def build(recorder, tmp_path_factory):
    """Compiles a program of `programs/` once. Skips if the compiler or a library is missing."""
    folder = tmp_path_factory.mktemp("built")

    def build(name, *flags):
        program = folder / "".join((name, *flags))
        if not program.exists():
            probe = ["cc", "-xc", "-", "-o", folder / "probe", *flags]
            try:
                subprocess.run(probe, input=b"int main(void) {}", check=True, capture_output=True)
            except (FileNotFoundError, subprocess.CalledProcessError):
                pytest.skip(f"cc {' '.join(flags)} does not work here")
            source = PROGRAMS / f"{name}.c"
            subprocess.run(
                ["cc", "-g", "-O1", "-pthread", source, "-o", program, *flags], check=True
            )
        return program

    return build


@pytest.fixture(scope="session")
def line_of():
    """The place of the first line of a program that holds `text`, as `name.c:12`."""

    def line_of(name, text):
        lines = (PROGRAMS / f"{name}.c").read_text().splitlines()
        return f"{name}.c:{next(n for n, line in enumerate(lines, 1) if text in line)}"

    return line_of


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "db").mkdir()
    (tmp_path / "db/f").write_bytes(b"old")
    return tmp_path / "db"


@pytest.fixture
def pool(tmp_path):
    (tmp_path / "pool").write_bytes(bytes(range(256)) * 64)
    return tmp_path / "pool"


@pytest.fixture
def python(recorder):
    """Records Python code. It runs in the folder or beside the pool, with `fd` open on the file."""

    def python(target, code, **options):
        if target.is_dir():
            options |= {"folder": target, "cwd": target}
        else:
            options |= {"pool": target, "cwd": target.parent}
        start = (
            "import ctypes, mmap, os, sys; libc = ctypes.CDLL(None, use_errno=True)\n"
            f"fd = os.open({'f' if target.is_dir() else target.name!r}, os.O_RDWR)\n"
        )
        command = [sys.executable, "-IS", "-c", start + textwrap.dedent(code)]
        return rust_core._record_program(command, **{"timeout": 120} | options)

    return python
