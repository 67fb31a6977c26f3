"""`python -m sim cost` on recordings of real programs."""

import csv
import subprocess
import sys

import pytest

from models.devices import load_profile
from models.devices.probe import probe_ns_per_op
from rust_core import _record_program, _why_not_recordable
from sim.common.command import run

pytestmark = pytest.mark.skipif(bool(_why_not_recordable()), reason=str(_why_not_recordable()))

FILE_PROGRAM = """
import os, sys
file = os.open(sys.argv[1], os.O_WRONLY)
for page in range(5):
    os.pwrite(file, b"x" * 8192, page * 8192)
    os.fdatasync(file)
    os.write(1, b"done")
    os.write(1, b"\\n")
"""

MAPPING_PROGRAM = """
import mmap, os, sys
pages = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)
pages[0] = 1
os.write(1, b"stored\\n")
pages.flush()
os.write(1, b"synced\\n")
"""

POOL_PROGRAM = """#include <emmintrin.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int argc, char **argv) {
    volatile long *pool = mmap(0, 4096, PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    for (long count = 1; count <= 4; count++) {
        pool[0] = count;
        _mm_clflush((void *)pool);
        _mm_sfence();
        write(1, "done\\n", 5);
    }
}
"""


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder, saved = tmp_path_factory.mktemp("data"), tmp_path_factory.mktemp("saved") / "log.rec"
    (folder / "log").write_bytes(bytes(5 * 8192))
    command = [sys.executable, "-S", "-c", FILE_PROGRAM, str(folder / "log")]
    _record_program(command, folder=folder).save(saved)
    return saved


@pytest.fixture
def cost(capsys):
    def call(*arguments, code=0):
        with pytest.raises(SystemExit) as ended:
            run("sim.cli.app", "sim", ["cost", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert ended.value.code == code, err
        return err if code else out

    return call


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_writes_and_syncs_cost_what_the_devices_probe_gives(cost, recording, tmp_path):
    printed = cost(recording, "--device", "optane-100,nvme", "--out", tmp_path / "cost.csv")
    rows = rows_of(tmp_path / "cost.csv")
    assert [row["device"] for row in rows] == ["optane-100", "nvme"]
    for row in rows:
        assert (row["acks"], row["fences"], row["media_bytes"]) == ("5", "5", "40960")
        probed_ns = probe_ns_per_op(load_profile(row["device"]), "fdatasync", 8192, 1)
        assert float(row["time_ns_per_ack"]) == pytest.approx(probed_ns, rel=0.05)
    assert "For each acknowledgement, of 5" in printed
    assert "the program's own computing is left out" in printed


def test_declared_computing_comes_once_before_each_acknowledgement(cost, recording, tmp_path):
    cost(recording, "--compute=3us", "--by=ack", "--out", tmp_path / "cost.csv")
    assert [row["computing_ns"] for row in rows_of(tmp_path / "cost.csv")] == ["3000"] * 5


def test_a_store_into_a_mapped_file_is_paid_for_by_its_sync(cost, tmp_path):
    (folder := tmp_path / "data").mkdir()
    (folder / "pages").write_bytes(bytes(8192))
    command = [sys.executable, "-S", "-c", MAPPING_PROGRAM, str(folder / "pages")]
    _record_program(command, folder=folder).save(tmp_path / "map.rec")
    cost(tmp_path / "map.rec", "--device=nvme", "--by=ack", "--out", tmp_path / "cost.csv")
    stored, synced = rows_of(tmp_path / "cost.csv")
    assert (stored["time_ns"], synced["fences"], synced["media_bytes"]) == ("0", "1", "4096")


def test_a_rewrite_in_a_c_program_is_shown_at_its_line(cost, tmp_path):
    (tmp_path / "counter.c").write_text(POOL_PROGRAM)
    (tmp_path / "pool").write_bytes(bytes(4096))
    subprocess.run(["cc", "-g", "-w", "counter.c", "-o", "counter"], cwd=tmp_path, check=True)
    command = [str(tmp_path / "counter"), str(tmp_path / "pool")]
    _record_program(command, pool=tmp_path / "pool").save(tmp_path / "counter.rec")
    (line,) = [line for line in cost(tmp_path / "counter.rec").splitlines() if "waits" in line]
    assert "counter.c:8" in line
    assert "just-flushed line 3 times" in line


def test_a_file_that_is_no_recording_is_refused_by_name(cost, recording, tmp_path):
    (tmp_path / "notes.txt").write_text("my thesis\n")
    (tmp_path / "half.rec").write_bytes(recording.read_bytes()[:-20])
    for name in ("notes.txt", "half.rec", "missing.rec"):
        assert name in cost(tmp_path / name, code=2)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--device=floppy", "unknown device"),
        ("--compute=5", "expected a time"),
        ("--compute=-1us", "expected 0 to 1h"),
        ("--by=source", "give that too"),
        ("--out=cost.txt", "must end in"),
    ],
)
def test_a_bad_flag_is_named(cost, recording, flag, cause):
    assert cause in cost(recording, flag, code=2)
