"""The profile of a disk, from timed system calls. The fit is the one that fio's results get."""

from dataclasses import replace
from typing import Any

from models.devices import BlockProfile
from models.params import Origin
from sim.config.grid import Part
from sim.config.settings import declared
from sim.devicefit.block import Measurement, fit_block, with_unmeasured_queue, with_values
from sim.studies.calibrate.measure import LONG_WRITE_BYTES, PAGE_BYTES, Case, Measurements
from sim.studies.calibrate.values import SOURCE, Measured, Values, with_measured

#: What a log's commit does.
COMMIT = Case("fdatasync")


def disk_part(found: Measurements) -> Part:
    part = with_measured(BlockProfile(), {}, _calls(found) | _tail(found))
    fields = declared(part.value)
    origins = {fields[key].field: origin for key, origin in part.origins.items() if origin}
    profile = replace(part.value, origins=origins)
    if profile.p999_ratio < profile.p99_ratio:
        why = Origin("assumed", "no less than the 99th percentile", (profile.p99_ratio, 50))
        profile = with_values(profile, why, p999_ratio=profile.p99_ratio)
    if not has_direct_io(found):
        profile = with_unmeasured_queue(profile, found.median(COMMIT, "mean_ns"))
    points = [
        _point(case.name, case, found)
        for case in found.samples
        if case.name in ("fdatasync", "direct", "dsync") and found.has(case)
    ]
    profile = fit_block(profile, points, f"{SOURCE}: the mean times of synced and direct writes")
    return with_measured(profile, profile.origins, {})


def has_direct_io(found: Measurements) -> bool:
    return found.has(Case("direct"))


def _point(op: Any, case: Case, found: Measurements) -> Measurement:
    return Measurement(op, case.amount, case.threads, found.median(case, "mean_ns"))


def _calls(found: Measurements) -> Values:
    write = Case("write")
    longer_ns = max(1.0, found.excess_ns(Case("write", LONG_WRITE_BYTES), write))
    byte_ns = longer_ns / (LONG_WRITE_BYTES - PAGE_BYTES)
    values = {
        "copy_bytes_per_s": Measured(1e9 / byte_ns, "pwrite of 128 KiB, less one of 8 KiB"),
        "write_call_ns": Measured(
            found.median(write) - PAGE_BYTES * byte_ns, "pwrite of 8 KiB, less its copy"
        ),
        "sync_call_ns": Measured(
            found.median(COMMIT, "cpu_ns") - found.median(write), "CPU time of fdatasync"
        ),
        "open_ns": Measured(found.median(Case("open")), "open and close"),
    }
    if has_direct_io(found):
        cpu_ns = found.median(Case("direct"), "cpu_ns")
        values["direct_call_ns"] = Measured(cpu_ns, "CPU time of pwrite with O_DIRECT")
    return values


def _tail(found: Measurements) -> Values:
    # A slow disk makes too few syncs in a round to have a 99th percentile.
    if 2 * len(found.samples[COMMIT].get("p99_ns", ())) <= found.rounds:
        return {}
    ratio = found.median(COMMIT, "p99_ns") / found.median(COMMIT, "mean_ns")
    # Rare stalls can lift the mean over the percentile, which is no tail that the model has.
    return {"p99_ratio": Measured(ratio, "pwrite of 8 KiB and fdatasync")} if ratio > 1 else {}
