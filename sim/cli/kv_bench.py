"""`sim kv-bench`. Its flags are spelt as pmemkv-bench spells them."""

from pathlib import Path
from typing import Annotated

from typer import Option


def main(
    engine: Annotated[
        str, Option(metavar="NAME", help="pmemkv's engine names are accepted; pmwal's store runs.")
    ] = "pmwal",
    db: Annotated[
        Path, Option(metavar="FILE", help="The store: created if missing, and never removed.")
    ] = Path("/dev/shm/pmemkv_test_db"),
    db_size_in_gb: Annotated[
        float,
        Option("--db_size_in_gb", metavar="GIB", help="Size of a new store; 0 fits it to the run."),
    ] = 0,
    benchmarks: Annotated[
        str | None,
        Option(
            metavar="A,B",
            help="Default: fillseq, fillrandom, readseq, readrandom, readmissing, deleteseq, "
            "deleterandom, readwhilewriting, readrandomwriterandom. There is also txfillrandom.",
        ),
    ] = None,
    num: Annotated[int, Option(metavar="N", help="Keys for each thread.")] = 1_000_000,
    reads: Annotated[int, Option(metavar="N", help="Reads for each thread; -1 means --num.")] = -1,
    threads: Annotated[int, Option(metavar="N", help="Measured threads.")] = 1,
    key_size: Annotated[int, Option("--key_size", metavar="BYTES", help="Of each key.")] = 8,
    value_size: Annotated[
        int, Option("--value_size", metavar="BYTES", help="Of each value.")
    ] = 100,
    readwritepercent: Annotated[
        int, Option(metavar="N", help="Gets in each 100 operations of readrandomwriterandom.")
    ] = 90,
    tx_size: Annotated[
        int, Option("--tx_size", metavar="N", help="Puts in each transaction of txfillrandom.")
    ] = 10,
    disjoint: Annotated[
        int, Option(metavar="0|1", help="Split the keys among the threads, in fills and reads.")
    ] = 0,
    histogram: Annotated[
        int, Option(metavar="0|1", help="Print histograms of latency after the CSV.")
    ] = 0,
    policy: Annotated[
        str, Option(metavar="P", help="The log's: flush-per-insert, flush-per-commit or streaming.")
    ] = "flush-per-commit",
    msync: Annotated[
        int, Option(metavar="0|1", help="On an ordinary file, msync in place of cache flushes.")
    ] = 0,
    device: Annotated[
        str | None,
        Option(metavar="D", help="Add an estimate for this device: a profile, or a file of one."),
    ] = None,
) -> None:
    """Measure the key-value store, as pmemkv-bench does.

    It takes pmemkv-bench's flags and prints its CSV. The benchmarks change the keys in --db.
    """
    from sim.common.install import require_rust_core

    require_rust_core()
    from sim.studies.kvbench import settings
    from sim.studies.kvbench.run import run

    asked = settings.Settings(
        engine=engine,
        db=db,
        db_size_in_gb=db_size_in_gb,
        benchmarks=settings.names(benchmarks),
        num=num,
        reads=num if reads == -1 else reads,
        threads=threads,
        key_size=key_size,
        value_size=value_size,
        readwritepercent=readwritepercent,
        tx_size=tx_size,
        disjoint=settings.switch(disjoint, "--disjoint"),
        histogram=settings.switch(histogram, "--histogram"),
        policy=policy,
        msync=settings.switch(msync, "--msync"),
        device=device,
    )
    run(asked)
