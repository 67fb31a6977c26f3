"""What the recorder makes of each call on a folder."""

import os
import subprocess

import pytest

import rust_core
from rust_core import CheckError


def summary(recording):
    """Each event as its kind, its file's first path, and the fields that it uses."""
    paths = [file.path for file in recording.files()]
    lines = []
    for event in recording.events():
        words = [event.kind] if event.kind == "output" else [event.kind, paths[event.file]]
        if "write" in event.kind.split("_"):
            words += [event.offset, event.data.rstrip(b"\0").decode() or f"zeros*{len(event.data)}"]
        elif event.kind in ("allocate", "msync"):
            words += [event.offset, event.size_bytes]
        elif event.kind == "truncate":
            words.append(event.size_bytes)
        elif event.kind == "output":
            words.append(event.data.decode().strip())
        words += [f"{paths[name[0]]}/{name[1]}" for name in (event.name, event.to) if name]
        lines.append(" ".join(map(str, words + ["failed"] * (not event.ok))))
    return "; ".join(lines)


CALLS = {
    "offsets": (
        "os.write(fd, b'a'); os.writev(os.dup(fd), [b'b', b'c']); os.pwrite(fd, b'd', 9)\n"
        "os.pwritev(fd, [b'e', b'f'], 5); os.write(fd, b'g'); os.write(fd, b'')",
        "write f 0 a; write f 1 bc; write f 9 d; write f 5 ef; write f 3 g",
    ),
    "appends": (
        "a = os.open('f', os.O_WRONLY | os.O_APPEND); os.write(a, b'a'); os.pwrite(a, b'b', 0)\n"
        "os.pwritev(fd, [b'c'], 0, os.RWF_APPEND)",
        "write f 3 a; write f 4 b; write f 5 c",
    ),
    "synced writes": (
        "os.write(os.open('f', os.O_WRONLY | os.O_DSYNC), b'a')\n"
        "os.write(os.open('f', os.O_WRONLY | os.O_SYNC), b'b')\n"
        "os.pwritev(fd, [b'c'], 1, os.RWF_DSYNC); os.pwritev(fd, [b'd'], -1, os.RWF_SYNC)",
        "write_sync f 0 a; write_sync f 0 b; write_sync f 1 c; write_sync f 0 d",
    ),
    "copies in the kernel": (
        "g = os.open('g', os.O_CREAT | os.O_WRONLY); os.sendfile(g, fd, 1, 2)\n"
        "os.copy_file_range(fd, g, 2, 0, 7); os.copy_file_range(fd, g, 1, 0)",
        "create g ./g; write g 0 ld; write g 7 ol; write g 2 o",
    ),
    "lengths": (
        "os.ftruncate(fd, 9); os.truncate('f', 2); os.open('f', os.O_WRONLY | os.O_TRUNC)\n"
        "os.posix_fallocate(fd, 4, 8); L = ctypes.c_long\n"
        "assert libc.fallocate(fd, 1, L(0), L(99)) == libc.fallocate(fd, 3, L(10), L(50)) == 0",
        "truncate f 9; truncate f 2; truncate f 0; allocate f 4 8; write f 10 zeros*2",
    ),
    "syncs": (
        "os.write(fd, b'a'); os.fsync(fd); os.fdatasync(fd); os.fsync(os.open('.', 0))\n"
        "os.fsync(os.open('..', 0)); L = ctypes.c_long; libc.sync_file_range(fd, L(0), L(0), 7)",
        "write f 0 a; fsync f; fdatasync f; fsync .; writeback f",
    ),
    "names": (
        "os.mkdir('d/'); os.link('f', 'd/g'); os.rename('f', 'd/g'); os.symlink('d/h', 's')\n"
        "open('s', 'w'); d = os.open('d', 0); os.rename('h', '../f', src_dir_fd=d, dst_dir_fd=d)\n"
        "os.unlink(os.path.abspath('d/g')); os.rmdir('d')",
        "create d ./d; link f d/g; create s ./s; create d/h d/h; rename d/h d/h ./f; "
        "unlink f d/g; unlink d ./d",
    ),
    "exchange": (
        "os.mkdir('d'); assert libc.syscall(316, -100, b'f', -100, b'd', 2) == 0",
        "create d ./d; exchange f ./f ./d",
    ),
    "openat2": (
        "how = (ctypes.c_uint64 * 3)(os.O_CREAT | os.O_WRONLY, 0o600, 0)\n"
        "os.write(libc.syscall(437, -100, b'g', how, ctypes.c_long(24)), b'a')",
        "create g ./g; write g 0 a",
    ),
    "a file keeps its number without a name": (
        "os.unlink('f'); os.write(fd, b'a'); os.close(fd)\n"
        "for name in ('../outside', 'g'): open(name, 'w').write('b'); os.unlink(name)",
        "unlink f ./f; write f 0 a; create g ./g; write g 0 b; unlink g ./g",
    ),
    "calls that fail or do nothing": (
        "libc.mkdir(b'f', 0); libc.unlink(b'none'); libc.unlink(None); libc.write(99, b'a', 1)\n"
        "libc.write(os.open('f', os.O_CREAT), b'a', 1); libc.write(1, None, 1); os.write(fd, b'b')",
        "write f 0 b",
    ),
    "sockets and FIFOs": (
        "import socket; socket.socket(socket.AF_UNIX).bind('s'); os.unlink('s'); os.mkfifo('p')\n"
        "if not os.fork(): open('p', 'w').write('a'); os._exit(0)\n"
        "os.write(fd, open('p', 'rb').read()); os.wait()",
        "write f 0 a",
    ),
    "mappings": (
        "os.ftruncate(fd, 8192); m = mmap.mmap(fd, 8192); m[4096] = 97; m.flush(4096, 1)\n"
        "mmap.mmap(fd, 8192, mmap.MAP_PRIVATE)[0] = 98; m[512] = 99; print('ack')\n"
        "m.resize(16384); m[12288] = 100; m.flush(12288, 4096); m[1024] = 101; m.close()",
        "truncate f 8192; mapped_write f 4096 a; msync f 4096 4096; mapped_write f 512 c; "
        "output ack; truncate f 16384; mapped_write f 12288 d; msync f 12288 4096; "
        "mapped_write f 1024 e",
    ),
    "a child's mapping": (
        "m = mmap.mmap(fd, 3)\nif not os.fork(): m[0] = 97; m.flush(); os._exit(0)\nos.wait()",
        "mapped_write f 0 ald; msync f 0 4096",
    ),
}


@pytest.mark.parametrize(("code", "expected"), CALLS.values(), ids=CALLS)
def test_calls_become_events(python, folder, code, expected):
    assert summary(python(folder, code)) == expected


def test_a_file_from_o_tmpfile_has_a_link_and_no_creation(python, folder):
    code = """
        t = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.write(t, b'a')
        assert libc.linkat(-100, b'/proc/self/fd/%d' % t, -100, b'g', 0x400) == 0
    """
    write, link = python(folder, code).events()
    assert (write.kind, link.kind, link.name, link.file) == ("write", "link", (0, "g"), write.file)


def test_the_start_is_kept_with_modes_links_and_odd_names(python, folder):
    odd = os.fsdecode(b"\xff \n")
    (folder / "d").mkdir(0o700)
    (folder / "d" / odd).hardlink_to(folder / "f")
    (folder / "s").symlink_to("f")
    (folder / "f").chmod(0o640)
    os.mkfifo(folder / "p")
    recording = python(folder, "os.write(fd, b'new')")
    assert recording.names() == [(0, "d", 1), (1, odd, 2), (0, "f", 2), (0, "s", 3)]
    assert [(file.kind, file.mode, file.data) for file in recording.files()[1:]] == [
        ("directory", 0o700, b""),
        ("file", 0o640, b"old"),
        ("symlink", 0o777, b"f"),
    ]


def test_an_injected_failure_reaches_the_program_and_the_recording(python, folder):
    code = "os.write(fd, b'a')\nfor _ in range(3): print(libc.fsync(fd) and ctypes.get_errno())"
    assert summary(python(folder, code, fail_sync=2)) == (
        "write f 0 a; fsync f; output 0; fsync f failed; output 5; fsync f; output 0"
    )


def test_output_is_kept_byte_for_byte_however_it_is_written(python, folder):
    code = """
        os.write(fd, b'a'); os.write(1, bytes(range(256)) * 1000)
        os.writev(os.dup(1), [b'b', b'c'])
        open('/dev/stdout', 'w').write('d'); os.system('cat f'); os.write(2, b'not this')
    """
    assert python(folder, code).output() == bytes(range(256)) * 1000 + b"bcdald"


@pytest.mark.parametrize("flags", [(), ("-static",)], ids=["dynamic", "static"])
def test_racing_threads_and_processes_keep_their_real_order(build, line_of, folder, flags):
    recording = rust_core._record_program([build("appenders", *flags), folder / "f"], folder=folder)
    writes = [event for event in recording.events() if event.kind == "write"]
    assert b"old" + b"".join(event.data for event in writes) == (folder / "f").read_bytes()
    assert len(writes) == 4 * 100
    assert len({(event.thread, event.data) for event in writes}) == 4
    assert len({event.thread for event in writes}) == 4
    assert {event.where for event in writes} == {f"{line_of('appenders', 'write(')} in append"}
    # Its `printf` has no `fflush`, and is still in place.
    assert [event.kind for event in recording.events()[-2:]] == ["output", "fsync"]


def test_a_writer_that_is_killed_loses_no_write(python, folder):
    code = """
        for _ in range(10):
            size = os.fstat(fd).st_size
            if not (child := os.fork()):
                while True: os.write(fd, b'a' * 4096)
            while os.fstat(fd).st_size == size: os.sched_yield()
            os.kill(child, 9); os.wait()
    """
    written = sum(event.size_bytes for event in python(folder, code).events())
    assert written == (folder / "f").stat().st_size


def test_calls_that_would_bypass_the_recorder_are_denied_with_a_note(python, folder):
    code = """
        for number in (425, 206): print(libc.syscall(number, 1, None), ctypes.get_errno())
        r, w = os.pipe(); os.write(w, b'a'); os.write(fd, b'b')
        print(libc.splice(r, None, fd, None, 1, 0), ctypes.get_errno())
    """
    recording = python(folder, code)
    assert recording.output() == b"-1 38\n-1 38\n-1 22\n"
    assert ["io_uring" in recording.notes[0], "splice" in recording.notes[1]] == [True, True]


REFUSED = {
    "moved in": ("open('../t', 'w'); os.rename('../t', 'f')", "rename.*outside the folder"),
    "moved out": ("os.rename('f', '../t')", "rename.*outside the folder"),
    "linked in": ("open('../t', 'w'); os.link('../t', 'g')", "link.*outside the folder"),
    "through a symbolic link": (
        "os.mkdir('../d'); os.symlink('../d', 'wal'); os.write(os.open('wal/g', 65), b'a')",
        'write.*the symbolic link "wal" leads',
    ),
    "x32": ("libc.syscall(0x40000000 + 39)", "32-bit call"),
    "unknown flag": ("os.pwritev(fd, [b'a'], 0, 1 << 20)", "pwritev2.*flags 0x100000"),
    "too large": ("os.ftruncate(fd, 3 << 30)", "the limit is 2147483648 bytes in the folder"),
    "nothing stored": ("os.fsync(fd); print('ack')", "changed nothing in"),
    "failed": ("os.write(fd, b'a'); print('no luck'); sys.exit(3)", 'status: 3.*"no luck"'),
    "crashed": ("os.write(fd, b'a'); os.kill(os.getpid(), 9)", "failed.*SIGKILL"),
}


@pytest.mark.parametrize(("code", "message"), REFUSED.values(), ids=REFUSED)
def test_there_is_no_recording_of_what_is_not_understood(python, folder, code, message):
    with pytest.raises(CheckError, match=message):
        python(folder, code)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("printf x 1<>f", "differs at byte 0"),
        ("printf x >>f", "has 4 bytes, and not 3"),
        ("rm f", "is missing"),
        ("mkdir g", "was never created"),
    ],
)
def test_a_change_that_was_not_recorded_is_found(python, folder, change, message):
    for name in ("go", "done"):
        os.mkfifo(folder.parent / name)
    script = f"cat ../go; {change}; : >../done"
    with subprocess.Popen(["sh", "-c", script], cwd=folder) as other:
        try:
            with pytest.raises(CheckError, match=f"replaying.*{message}"):
                python(folder, "os.write(fd, b'a'); open('../go', 'w'); open('../done').read()")
        finally:
            other.kill()
