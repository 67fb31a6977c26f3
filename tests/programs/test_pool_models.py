"""The litmus tests of x86 persistency, compiled from C and recorded as real processes."""

import json
import struct
from pathlib import Path
from random import Random

import pytest

from crashsim._programs.pool_crashes import PoolCrashes, operations_of
from crashsim._programs.tree import File
from rust_core import _record_program

ALL = json.loads((Path(__file__).parents[2] / "rust_core/tests/data/litmus.json").read_text())
LITMUS = [litmus for litmus in ALL if all(op[0] == 0 for op in litmus["ops"])]
MAIN = """
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    char *pool = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    %s
    _exit(write(1, "end", 3) != 3);
}
"""


def statement(_, name, offset=0, value=0):
    store = {"store": "movq %1, (%0)", "ntstore": "movnti %1, (%0)"}
    text = store.get(name, name if name.endswith("fence") else f"{name} (%0)")
    return f'asm volatile("{text}" :: "r"(pool + {offset}), "r"({value}L) : "memory");'


@pytest.fixture(scope="module")
def program(cc, tmp_path_factory):
    if " clwb" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no clwb")
    branches = [
        f'if (!strcmp(argv[2], "{t["name"]}")) {{ {" ".join(statement(*op) for op in t["ops"])} }}'
        for t in LITMUS
    ]
    source = tmp_path_factory.mktemp("litmus") / "litmus.c"
    source.write_text(MAIN % "\n".join(branches))
    return cc(source, "-static")


@pytest.mark.parametrize("litmus", LITMUS, ids=lambda litmus: litmus["name"])
def test_a_litmus_program_has_the_listed_outcomes(litmus, program, tmp_path):
    pool = tmp_path / "pool"
    pool.write_bytes(bytes(4096))
    operations = operations_of(_record_program([program, pool, litmus["name"]], pool=pool))
    for model in ("word", "line", "eadr"):
        crashes = PoolCrashes(operations, File(0o644, bytes(4096), 4096), model)
        anywhere, at_end = set(), set()
        for tier in crashes.tiers(10_000, Random(0)):
            for image in tier.images:
                [(_, data)] = crashes.tree(image).chunks()
                outcome = [
                    struct.unpack_from("<Q", data, at)[0] for at in litmus["observe"].values()
                ]
                anywhere.add(tuple(outcome))
                if image.acked_bytes:
                    at_end.add(tuple(outcome))
        assert anywhere == set(map(tuple, litmus["anywhere"][model])), model
        assert at_end == set(map(tuple, litmus["at_end"][model])), model
