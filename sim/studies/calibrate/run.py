"""Measures, writes the config, and says what was seen."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from models.devices import PROFILE_NAMES
from models.devices.probe import probe_ns_per_op
from sim.common import output
from sim.common.errors import InputError
from sim.common.terminal import aligned, note, wrapped
from sim.common.units import format_size, format_time
from sim.config.grid import Part
from sim.config.settings import declared
from sim.config.write_toml import document
from sim.studies.calibrate import disk, memory
from sim.studies.calibrate.host import host_part
from sim.studies.calibrate.measure import Case, Measurements, measure

_MEDIA = {
    "DAX": "is on DAX: a device that is mapped directly, such as PMEM or CXL memory.",
    "DRAM": "is in DRAM (tmpfs). It is not persistent, and stands for an NVDIMM at best.",
    "disk": "is on a disk, so designs that need PMEM cannot run on this profile. For one of "
    "memory, give a folder on a DAX file system, or /dev/shm.",
}
#: Rounds that disagree by more than this share get a warning.
_NOISY = 0.25
#: No disk makes a write durable in less.
_FASTEST_SYNC_NS = 8000


def calibrate(folder: Path, out: Path | None) -> str:
    """Returns what to print: a summary, or without `out` the config itself."""
    folder = Path(os.path.expanduser(folder))
    if not folder.is_dir():
        cause = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {cause}; give a folder on the device that you want measured")
    if out is not None:
        output.check_path(out, (".toml",))
    found = measure(folder)
    parts = config_parts(found, out.stem if out else "machine")
    remarks = [f"{folder} {_MEDIA[found.medium]}", *_remarks(found, parts["device"])]
    heading = [f"Written by `sim calibrate`: medians of {found.rounds} rounds.", *remarks]
    config = document(parts, heading=heading)
    if out is None:
        note("\n".join(map(wrapped, remarks)))
        return config.removesuffix("\n")
    output.write_bytes(config.encode(), out)
    return "\n\n".join(
        [
            "\n".join(map(wrapped, remarks)),
            _table(parts),
            f"Wrote {out}. Next: python -m sim sweep {shlex.quote(str(out))}",
        ]
    )


def config_parts(found: Measurements, name: str) -> dict[str, Part]:
    """The sections of the config. `name` is the device's in results."""
    device = disk.disk_part(found) if found.medium == "disk" else memory.memory_part(found)
    label = f"{name}-measured" if name in PROFILE_NAMES else name
    profile = replace(device.value, description=f"{found.medium}, measured on this machine.")
    return {"device": replace(device, value=profile, label=label), "host": host_part(found)}


def _remarks(found: Measurements, device: Part) -> list[str]:
    remarks = []
    steady, figure = Case("store"), "ns"
    if found.medium == "disk":
        steady, figure = disk.COMMIT, "mean_ns"
        commit_ns = found.median(steady, figure)
        remarks.append(
            f"A write of 8 KiB and its fdatasync take {format_time(commit_ns, 3)}, and "
            f"{format_time(probe_ns_per_op(device.value, *steady), 3)} on the fitted profile."
        )
        if commit_ns < _FASTEST_SYNC_NS:
            remarks.append("warning: no disk is so fast. It is a RAM disk, or syncs are ignored.")
        if not disk.has_direct_io(found):
            remarks.append("It has no direct I/O, so the disk's queue is assumed.")
    elif memory.can_flush(found):
        steady = Case("clwb")
        case, error = memory.worst_miss(found, device.value)
        remarks.append(
            f"On appends of 256 B to 4 KiB the profile is at worst {error:+.0%} off, for "
            f"{case.name} of {format_size(case.amount)}."
        )
    else:
        remarks.append(
            "warning: pmwal has cache flushes only for x86-64, so flushes, non-temporal stores and "
            f"loads were not measured. They are those of {memory.STAND_INS[found.medium]}."
        )
    if not found.has(Case("transfer")):
        remarks.append(
            "Line transfers and wake-ups are assumed: measuring them takes two cores, on Linux."
        )
    if (spread := found.spread(steady, figure)) > _NOISY:
        remarks.append(f"warning: the rounds differ by {spread:.0%}. Is the machine busy?")
    return remarks


def _table(parts: Mapping[str, Part]) -> str:
    rows = [["setting", "value", "origin"]]
    kinds: Counter[str] = Counter()
    for section, part in parts.items():
        for key, setting in declared(part.value).items():
            if origin := part.origin(key):
                kinds[origin.kind] += 1
                if origin.kind != "assumed":
                    rows.append([f"{section}.{key}", setting.format(part.get(key), 3), origin.kind])
    rest = f"{kinds['assumed']} other values are assumed, and marked so."
    return "\n".join([*aligned(rows, [1]), rest])
