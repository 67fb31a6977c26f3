"""What one run is asked to do, checked before it touches a file."""

from dataclasses import dataclass
from pathlib import Path

from sim.common.errors import InputError, unknown
from sim.common.units import split_list

FILLS = ("fillseq", "fillrandom", "txfillrandom")
READS = ("readseq", "readrandom", "readmissing")
DELETES = ("deleteseq", "deleterandom")
MIXED = ("readwhilewriting", "readrandomwriterandom")
DEFAULT_BENCHMARKS = (*FILLS[:2], *READS, *DELETES, *MIXED)

ENGINE = "pmwal"
_PMEMKV_ENGINES = (
    *("cmap", "vsmap", "vcmap", "csmap", "radix", "stree", "tree3", "robinhood"),
    *("blackhole", "dram_vcmap"),
)
#: The generator of random keys stays below this.
_MAX_KEYS = 2**31 - 1
_MAX_ENTRY_BYTES = 1 << 28
_MAX_SIZE_GIB = 1 << 20


@dataclass(frozen=True)
class Settings:
    """The flags. Rust reads the numbers by these names."""

    engine: str
    db: Path
    db_size_in_gb: float
    benchmarks: tuple[str, ...]
    num: int
    reads: int
    threads: int
    key_size: int
    value_size: int
    readwritepercent: int
    tx_size: int
    disjoint: bool
    histogram: bool
    policy: str
    msync: bool
    device: str | None

    def __post_init__(self) -> None:
        if self.engine not in (ENGINE, *_PMEMKV_ENGINES):
            raise unknown("engine", self.engine, (ENGINE, *_PMEMKV_ENGINES))
        limits = {
            "db_size_in_gb": (0, _MAX_SIZE_GIB),
            "threads": (1, 1024),
            "num": (1, _MAX_KEYS),
            "reads": (1, _MAX_KEYS),
            "key_size": (1, _MAX_ENTRY_BYTES),
            "value_size": (0, _MAX_ENTRY_BYTES),
            "readwritepercent": (0, 100),
            "tx_size": (1, _MAX_KEYS),
        }
        for name, (least, most) in limits.items():
            if not least <= (value := getattr(self, name)) <= most:
                raise InputError(f"--{name} is {value}, expected {least} to {most:,}")
        # Missing keys are counted down from the highest, and must not meet the others.
        keys = max(self.num, self.reads) + self.reads * ("readmissing" in self.benchmarks)
        if keys > (possible := 256 ** min(self.key_size, 8)):
            raise InputError(
                f"--key_size={self.key_size} allows {possible:,} distinct keys, and this run "
                f"needs {keys:,}; raise it, or lower --num and --reads"
            )
        if self.msync and self.device is not None:
            raise InputError("--device would add its cost to that of msync; leave out --msync")

    @property
    def record_bytes(self) -> int:
        """What a key and its value take in the store at most, with headers and rounding."""
        return self.key_size + self.value_size + 35

    @property
    def capacity_bytes(self) -> int:
        """The size of a new store. Unless it is given, the store stays under half full."""
        if self.db_size_in_gb:
            return int(self.db_size_in_gb * 2**30)
        in_flight = min(self.tx_size, self.num) if "txfillrandom" in self.benchmarks else 1
        # The store keeps room for two more records.
        return max(1 << 20, 2 * self.record_bytes * (self.num + in_flight + 2))


def names(text: str | None) -> tuple[str, ...]:
    """The benchmarks of `--benchmarks`."""
    known = (*DEFAULT_BENCHMARKS, "txfillrandom")
    chosen = DEFAULT_BENCHMARKS if text is None else split_list(text.rstrip(","), "--benchmarks")
    for name in chosen:
        if name not in known:
            raise unknown("benchmark", name, known)
    return tuple(chosen)


def switch(value: int, flag: str) -> bool:
    """A flag that is 0 or 1."""
    if value not in (0, 1):
        raise InputError(f"{flag} is {value}, expected 0 or 1")
    return bool(value)
