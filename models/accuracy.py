"""How far to trust a result, as plain data for verdicts and reports.

`sim validate` is the evidence, and its tests hold this file to what that finds.
"""

from collections.abc import Mapping

#: The mean error in tps against real PostgreSQL, where logging is much of the work.
KNOWN_ERROR = 0.05
#: The error of a lead between two designs, as a share of the time that they spend logging.
_LEAD_ERROR = 0.15

#: By the item of `sim validate` that is not reproduced.
MISSES = {
    "A2": "On a real NVDIMM, mapped-files beat stock by 5% for TPC-B and 95% for 1 KB inserts, far "
    "more than in the model: stock on PMEM may be slower than simulated.",
    "B5": "On real Optane, NTT found flush-per-insert slower than stock for TPC-B, which the model "
    "does not reproduce: treat flush-per-insert as too fast.",
    "B6": "On real Optane, NTT found mapped-file-switch slower than flush-per-commit, which the "
    "model reproduces only with small pages: try device.page_size=4KiB.",
    "C1": "Freund saw AIO gain about 4 times on cloud storage, far more than its WAL writes can "
    "give in the model: his prototype also changed the I/O of data files.",
    "C2": "Freund saw buffered AIO speed up COPY, which the model shows only with data.device set.",
    "C3": "Where a drive was the limit, Freund's buffered writes of data files were 21 to 38% "
    "slower than in the model, which lets write-back use all of its bandwidth.",
    "C4": "Freund's pg_prewarm with direct AIO took 29% less time than in the model.",
}
#: What the section `engines` does not reproduce.
ENGINES_MISS = (
    "On real Optane, the model fitted on one thread made MariaDB 21 to 41% too fast on 4 and 8 "
    "threads: take workload.cpu_per_txn from a run under load."
)
#: What is known of any point with data files, and of one whose tables are on a hard disk.
DATA_FILES_MISS = (
    "Data files are checked only against real scans, checkpoints and COPY, with a mean error of "
    "14%. The known error that decides ties is the log's alone."
)
HARD_DISK_MISS = (
    "The model seeks for every request to hdd, so sequential I/O there is far too slow."
)


def lead_error(log_share: float) -> float:
    """The lead that one design needs over another to be ahead on real hardware too.

    `log_share` is the share of a transaction's time that logging takes, in the design where it is
    larger. The rest is the same work in both, so it adds no error to their difference.
    """
    return _LEAD_ERROR * log_share


def known_misses(
    design: str, device_kind: str, device_base: str, clients: int, settings: Mapping[str, object]
) -> list[str]:
    """The published results that are not reproduced and bear on a point, a sentence each.

    `device_base` is the built-in profile that the device started from, or "". `settings` are by
    dotted key, with values as `sim show` prints them.
    """
    optane = device_base.startswith("optane")
    huge_pages = settings.get("device.page_size") not in ("4KiB", 4096)
    tables, script = settings.get("data.device", "none") != "none", settings.get("workload.script")
    direct = bool(settings.get("data.direct"))
    applies = {
        "A2": design == "stock" and device_kind == "pmem" and clients > 2,
        "B5": design == "flush-per-insert" and optane,
        "B6": design == "mapped-file-switch" and optane and huge_pages,
        "C1": design == "aio" and device_base == "ebs-gp3",
        "C2": design == "aio"
        and device_kind == "block"
        and settings.get("aio.direct") is False
        and not tables,
        "C3": tables and not direct and script not in ("scan", "prewarm"),
        "C4": tables and direct and script == "prewarm",
    }
    misses = [MISSES[item] for item, bears in applies.items() if bears]
    if tables:
        on = device_base if settings["data.device"] == "same" else settings["data.device"]
        misses += [DATA_FILES_MISS, HARD_DISK_MISS] if on == "hdd" else [DATA_FILES_MISS]
    other_engine = settings.get("wal.page_size", 8192) not in ("8KiB", 8192)
    return [*misses, ENGINES_MISS] if other_engine and clients > 1 else misses
