"""What depends on the kind of file system: a warning, and a full tmpfs."""

import os
import platform
import subprocess
import sys
import tempfile

import pytest

OPEN_TWO = """
import sys, rust_core
for name in "ab":
    rust_core.Wal.create(f"{sys.argv[1]}/{name}", 4096, flush_only=len(sys.argv) > 2)
"""

OPEN_SPARSE = """
import contextlib, os, sys, rust_core
os.chdir(sys.argv[1])
rust_core.Wal.create("log", 1 << 16).close()
with open("log", "rb") as log, open("sparse log", "wb") as sparse:
    sparse.write(log.read(4096))
    sparse.truncate(1 << 16)
with open("foreign", "wb") as foreign:
    foreign.truncate(1 << 20)
with contextlib.suppress(OSError), open("ballast", "wb") as ballast:
    ballast.write(bytes(1 << 20))
for name in ("foreign", "sparse log"):
    for call in (rust_core.Wal.open, rust_core.Wal.salvage):
        try:
            call(name)
        except rust_core.Error as error:
            print(type(error).__name__)
"""


def is_in_memory(folder):
    kind = subprocess.run(["stat", "-f", "-c", "%T", folder], capture_output=True, text=True)
    return kind.stdout.strip() in ("tmpfs", "ramfs")


def warnings_with_forced_flushes(folder, *opt_out):
    command = [sys.executable, "-c", OPEN_TWO, folder, *opt_out]
    env = {**os.environ, "PMEM_IS_PMEM_FORCE": "1"}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 can do without msync")
def test_forcing_flushes_on_a_disk_warns_once_unless_the_caller_asked_for_them(tmp_path):
    if is_in_memory(tmp_path):
        pytest.skip("the temporary folder is not on a disk")
    (warning,) = warnings_with_forced_flushes(tmp_path).splitlines()
    assert "PMEM_IS_PMEM_FORCE=1 turns off msync" in warning
    assert str(tmp_path / "a") in warning
    (tmp_path / "asked").mkdir()
    assert warnings_with_forced_flushes(tmp_path / "asked", "flush_only") == ""


def test_forcing_flushes_in_memory_is_silent():
    if not is_in_memory("/dev/shm"):
        pytest.skip("there is no tmpfs at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        assert warnings_with_forced_flushes(folder) == ""


def test_sparse_files_on_a_full_tmpfs_give_errors_and_no_sigbus(tmp_path):
    # The mount is in a namespace of its own, and vanishes with the process.
    mount = 'mount -t tmpfs -o size=256k tmpfs "$0" && exec "$@"'
    on_small_tmpfs = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path]
    try:
        subprocess.run([*on_small_tmpfs, "true"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this user cannot mount a tmpfs in a namespace")
    command = [*on_small_tmpfs, sys.executable, "-c", OPEN_SPARSE, tmp_path]
    printed = subprocess.check_output(command, text=True)
    assert printed.split() == ["NotALog"] * 2 + ["FileError"] * 2
