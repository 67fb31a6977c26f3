"""The logs that can be tested, by name: the real one, and the mutants."""

from dataclasses import dataclass
from typing import Any

from crashsim._logs import examples
from crashsim._logs.examples import Example
from rust_core import Region, Wal, _without
from sim.common.errors import unknown

POLICIES = ("flush-per-insert", "flush-per-commit", "streaming")
#: The smallest region on which the log has each format.
FORMAT_SIZES = {1: 512, 2: 4160}


@dataclass(frozen=True)
class Site:
    """A call in the log's source. `turn` picks one of the header's two copies."""

    file: str
    call: str
    turn: int | None = None


@dataclass(frozen=True)
class Broken:
    """The real log, on a medium that drops or weakens one of its calls."""

    site: Site

    def create(self, mem: Region, policy: str) -> Wal:
        return Wal.create(self._medium(mem), policy=policy)

    def open(self, mem: Region, policy: str) -> Wal:
        return Wal.open(self._medium(mem), policy=policy)

    def _medium(self, mem: Region) -> Region:
        return _without(mem, f"wal/{self.site.file}", self.site.call, self.site.turn)


@dataclass(frozen=True)
class Mutant:
    log: Broken | type[Example]
    fault: str
    #: The workload in which `crashsim mutants` searches for the fault.
    workload: str
    #: The policies that run the broken call.
    policies: tuple[str, ...] = POLICIES
    #: The formats of the log that do. The example logs have just one.
    formats: tuple[int, ...] = (1,)


def _removal(site: Site, fault: str, workload: str, policies: tuple[str, ...] = POLICIES) -> Mutant:
    return Mutant(Broken(site), fault, workload, policies, tuple(FORMAT_SIZES))


def _example(log: type[Example], workload: str) -> Mutant:
    return Mutant(log, str(log.__doc__).rstrip("."), workload)


MUTANTS = {
    "commit-flush": _removal(
        Site("commit.rs", "flush"), "A commit flushes nothing", "commit", POLICIES[:2]
    ),
    "commit-fence": _removal(Site("commit.rs", "fence"), "A commit does not fence", "commit"),
    "streaming-cached": _removal(
        Site("sink.rs", "ntstore"), "Streaming stores through the cache", "commit", POLICIES[2:]
    ),
    "header-first-flush": _removal(
        Site("header.rs", "flush", 0), "The header's first copy is not flushed", "truncate"
    ),
    "header-first-fence": _removal(
        Site("header.rs", "fence", 0), "The header's first copy is not fenced", "truncate"
    ),
    "header-second-flush": _removal(
        Site("header.rs", "flush", 1), "The header's second copy is not flushed", "truncate"
    ),
    "header-second-fence": _removal(
        Site("header.rs", "fence", 1), "The header's second copy is not fenced", "truncate"
    ),
    "recovery-rewrite": _removal(
        Site("recovery.rs", "ntstore"), "Recovery leaves what it read in the cache", "restart"
    ),
    "recovery-flush": Mutant(
        Broken(Site("recovery.rs", "flush")),
        "Recovery does not flush the header that it read",
        "restart",
        formats=(2,),
    ),
    "recovery-fence": _removal(
        Site("recovery.rs", "fence"), "Recovery does not fence what it read", "restart"
    ),
    "old-page-replayed": _example(examples.OldPageReplayed, "retry"),
    "successor-revived": _example(examples.SuccessorRevived, "retry"),
    "append-after-torn-tail": _example(examples.AppendAfterTornTail, "retry"),
    "torn-tail-refused": _example(examples.TornTailRefused, "commit"),
    "length-trusted": _example(examples.LengthTrusted, "commit"),
    "writer-leaves-hole": _example(examples.WriterLeavesHole, "writers"),
    "streamed-without-fence": _example(examples.StreamedWithoutFence, "commit"),
    "unaligned-ends-cached": _example(examples.UnalignedEndsCached, "commit"),
    "retired-before-applied": _example(examples.RetiredBeforeApplied, "commit"),
}

#: The logs that the mutants are variants of. No test may find fault with them.
SOUND = {
    "wal": Wal,
    "checksum-log": examples.ChecksumLog,
    "tail-log": examples.TailLog,
    "redo-log": examples.RedoLog,
}


def mutant(name: str) -> Mutant:
    if name not in MUTANTS:
        raise unknown("mutant", name, MUTANTS)
    return MUTANTS[name]


def log_named(name: str) -> Any:
    """Something with `create(mem, policy=)` and `open(mem, policy=)`."""
    return SOUND.get(name) or mutant(name).log


def is_example(name: str) -> bool:
    log = log_named(name)
    return isinstance(log, type) and issubclass(log, Example)


def format_at(size_bytes: int) -> int:
    """The format of a new log on a region of this size."""
    return max(each for each, least_bytes in FORMAT_SIZES.items() if size_bytes >= least_bytes)
