"""Watches, fits, writes the config, and says what was seen."""

import shlex
from dataclasses import replace
from pathlib import Path

from models.devices import PROFILE_NAMES
from models.settings.config import MAX_CLIENTS
from models.settings.workloads import WORKLOADS
from sim import inputs
from sim.common import output
from sim.common.errors import InputError, unknown
from sim.common.terminal import note, progress, wrapped
from sim.config.evidence import Evidence, Observed
from sim.config.grid import Part
from sim.config.plan import Choice
from sim.config.sources import load_parts
from sim.config.write_toml import document
from sim.studies.observe import remarks
from sim.studies.observe.connection import connect
from sim.studies.observe.describe import LOOPS, describe, loop_of
from sim.studies.observe.fit import Fit, fit
from sim.studies.observe.watch import Observation, watch

MIN_SECONDS, MAX_SECONDS = 3, 3600
_FEWEST_WRITES = 50


def observe(
    conninfo: str,
    seconds: float,
    out: Path | None,
    waldump: Path | None = None,
    cores: int | None = None,
    loop: str | None = None,
) -> str:
    """Returns what to print: a summary, or without `out` the config itself."""
    if not MIN_SECONDS <= seconds <= MAX_SECONDS:
        raise InputError(f"--seconds is {seconds:g}, expected {MIN_SECONDS} to {MAX_SECONDS}")
    if loop not in (None, *LOOPS):
        raise unknown("value of --loop:", str(loop), LOOPS)
    if out is not None:
        output.check_path(out, (".toml",))
        output.check_distinct([out], [waldump] if waldump else [])
    listing = _listing(waldump) if waldump else None
    with connect(conninfo) as session, progress("watching", int(seconds), lines=True) as advance:
        seen = watch(session, seconds, advance)
    return write_config(seen, out, loop, cores, listing)


def write_config(
    seen: Observation,
    out: Path | None,
    loop: str | None = None,
    cores: int | None = None,
    listing: Part | None = None,
) -> str:
    name = out.stem if out else "server"
    name = f"{name}-observed" if name in (*PROFILE_NAMES, *WORKLOADS) else name
    fitted = fit_to(seen, name, loop, cores, listing)
    findings, unseen = remarks.findings(seen), list(remarks.unseen(seen, fitted))
    warnings = tuple(remarks.warnings(seen, fitted))
    config = document(
        fitted.parts,
        {"clients": [fitted.clients]},
        ["Written by `sim observe`.", *findings, *unseen],
        evidence=Evidence(
            Observed(round(seen.tps, 2), fitted.clients, f"sim observe, {seen.seconds:g} s"),
            warnings,
        ),
    )
    summary = [
        "\n".join(map(wrapped, findings)),
        *remarks.tables(fitted),
        "\n".join(["What could not be seen:", *(wrapped(text, "- ") for text in unseen)]),
        *(wrapped(f"warning: {text}") for text in warnings),
    ]
    if out is None:
        note("\n\n".join(summary))
        return config.removesuffix("\n")
    output.write_bytes(config.encode(), out)
    command = ["python", "-m", "sim", "sweep", str(out), "--device", f"{name},optane-100,cxl"]
    return "\n\n".join([*summary, f"Wrote {out}. Next: {shlex.join(command)}"])


def fit_to(
    seen: Observation,
    name: str,
    loop: str | None = None,
    cores: int | None = None,
    listing: Part | None = None,
) -> Fit:
    """`name` is that of the device and the workload in results."""
    writes = seen.write_tps * seen.seconds
    if writes < _FEWEST_WRITES or not (seen.flushes_per_s and seen.sessions):
        raise InputError(
            f"only {writes:.0f} transactions wrote in {seen.seconds:g} s, and a fit needs "
            f"{_FEWEST_WRITES}, with their flushes. Watch the server under load, or for longer"
        )
    parts = describe(seen, loop or loop_of(seen), cores, listing)
    for section in ("device", "workload"):
        parts[section] = replace(parts[section], label=name)
    return fit(seen, parts, min(max(1, round(seen.sessions)), MAX_CLIENTS))


def _listing(path: Path) -> Part:
    if inputs.recognise(path) != "pg_waldump":
        raise InputError(f"{path} is not the output of pg_waldump")
    (listing,) = load_parts("workload", [Choice(str(path.absolute()))])
    for text in listing.notes:
        note(text)
    return listing
