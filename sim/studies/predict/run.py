"""The files of `sim predict`: the runs that it reads, and the table and config that it writes."""

import io
import math
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import mean
from typing import TYPE_CHECKING

from models.params import ConfigError, Origin, key_of
from models.settings.config import MAX_CLIENTS, Host, Wal
from models.settings.workloads import WORKLOADS
from sim.common import output
from sim.common.errors import InputError
from sim.common.terminal import aligned, note, progress
from sim.common.text import line_error
from sim.common.units import format_time
from sim.common.workers import open_workers
from sim.config.evidence import Evidence
from sim.config.grid import Part, expand
from sim.config.plan import Choice
from sim.config.settings import declared
from sim.config.sources import load_parts
from sim.config.write_toml import document
from sim.studies.predict import fit as fitting
from sim.studies.predict.runs_file import COLUMNS, Run, RunsFile, read_runs

# pandas is imported late, so that a bad file is refused quickly.
if TYPE_CHECKING:
    import pandas as pd

MAX_PREDICTIONS = 2000
MAX_WORKLOADS = 20
_MAX_SYNC_US = 10e6
#: A value whose logarithm has a larger standard error is called open rather than fitted.
_OPEN_SPREAD = 0.5
_POOR_FIT = 0.2
_SHOWN = ("workload", "scale", "cores", "sync_us", "commit_delay_us", "clients")


def predict(
    runs: "str | os.PathLike[str] | pd.DataFrame",
    *,
    save: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
) -> "pd.DataFrame":
    """The pgbench runs in a CSV file or a DataFrame, with the empty results predicted.

    `save` names a TOML file for the fit, as a config for `sweep`. What the fit found, and any
    warning, is in the frame's `attrs["notes"]`.
    """
    import pandas as pd

    notes: list[str] = []
    given = runs if isinstance(runs, pd.DataFrame) else Path(runs)
    table, rows = _predict(given, None, Path(save) if save else None, jobs, notes.append)
    frame = pd.read_csv(io.StringIO(pd.DataFrame(rows, columns=table.header).to_csv(index=False)))
    if isinstance(runs, pd.DataFrame) and len(frame) == len(runs):
        # Text has lost the index, and the types of the user's own columns.
        own = [name for name in runs.columns if name in frame and name not in COLUMNS]
        frame = frame.set_axis(runs.index)
        frame[own] = runs[own]
    frame.attrs["notes"] = notes
    return frame


def predict_command(path: Path, out: Path | None, save: Path | None, jobs: int | None) -> str:
    """Fit, predict, and write. Returns the table to print."""
    table, rows = _predict(path, out, save, jobs, note)
    header = [*_SHOWN, "tps", "commits_per_sync"]
    places = [table.header.index(name) for name in header]
    shown = [
        [*(row[place] for place in places), "measured" if run.tps else "simulated"]
        for row, run in zip(rows, table.runs, strict=True)
    ]
    return "\n".join(aligned([[*header, "tps is"], *shown], range(1, len(header))))


def _predict(
    runs: "Path | pd.DataFrame",
    out: Path | None,
    save: Path | None,
    jobs: int | None,
    tell: Callable[[str], None],
) -> tuple[RunsFile, list[list[str]]]:
    path = runs if isinstance(runs, Path) else Path("DataFrame")
    if out is not None:
        output.check_path(out, (".csv",))
    if save is not None:
        output.check_path(save, (".toml",))
    output.check_distinct([out, save], [path])
    table, notes = read_runs(path, None if isinstance(runs, Path) else runs.to_csv(index=False))
    parts = _workloads(path, table.runs)
    wanted = [run for run in table.runs if run.tps is None or run.commits_per_sync is None]
    distinct = len(set(map(fitting.conditions, wanted)))
    _check(path, table.runs, parts, distinct)
    for text in [*notes, *(text for part in parts.values() for text in part.notes)]:
        tell(text)

    with open_workers(jobs) as workers:
        tell(f"fitting the host to {sum(bool(run.tps) for run in table.runs):,} runs")
        fit = fitting.fit(table.runs, {n: part.value for n, part in parts.items()}, workers)
        for text in [*_findings(fit), *(f"warning: {text}" for text in _warnings(fit))]:
            tell(text)
        with progress("predict", distinct, lines=tell is note) as advance:
            results = fitting.predict(wanted, fit, workers, advance)
    by_run = dict(zip(wanted, results, strict=True))
    rows = table.filled([by_run.get(run) for run in table.runs])

    if out is not None:
        import pandas as pd

        output.write(pd.DataFrame(rows, columns=table.header), out)
        tell(f"wrote {out}")
    if save is not None:
        output.write_bytes(_config_text(path, table.runs, parts, fit).encode(), save)
        tell(f"wrote {save}")
    return table, rows


def _workloads(path: Path, runs: list[Run]) -> dict[str, Part]:
    """What each name in the `workload` column stands for: a built-in one, or a file beside."""
    parts: dict[str, Part] = {}
    for run in runs:
        if run.workload in parts:
            continue
        if len(parts) == MAX_WORKLOADS:
            raise line_error(path, run.line, f"more than {MAX_WORKLOADS} workloads, the limit")
        name = run.workload.lower() if run.workload.lower() in WORKLOADS else run.workload
        try:
            setups, _ = expand(
                {"workload": load_parts("workload", [Choice(name, path.parent)])}, {}
            )
        except (InputError, ConfigError) as error:
            raise line_error(path, run.line, str(error)) from None
        part = setups[0].parts["workload"]
        if len(setups) > 1 or part.value.rate_per_s:
            raise line_error(path, run.line, f"{name} must be one workload, with no rate")
        parts[run.workload] = part
    return parts


def _check(path: Path, runs: list[Run], parts: dict[str, Part], predictions: int) -> None:
    if not any(run.tps for run in runs):
        raise InputError(f"{path} has no row with a tps, so there is nothing to fit the host to")
    if predictions > MAX_PREDICTIONS:
        raise InputError(
            f"{path} asks for {predictions:,} different runs, and the limit is {MAX_PREDICTIONS:,}"
        )
    limits = {
        "clients": MAX_CLIENTS,
        "cores": declared(Host())["cores"].spec.maximum,
        "scale": declared(WORKLOADS["tpcb"])["scale"].spec.maximum,
        "sync_us": _MAX_SYNC_US,
        "commit_delay_us": (declared(Wal())["commit_delay"].spec.maximum or 0) / 1e3,
    }
    for run in runs:
        for name, limit in limits.items():
            if limit and (value := getattr(run, name) or 0) > limit:
                raise line_error(path, run.line, f"{name} is {value:g}, over the limit {limit:g}")
        if run.scale is None and parts[run.workload].value.script == "tpcb":
            raise line_error(path, run.line, f"scale is empty, and {run.workload} needs one")


def _findings(fit: fitting.Fit) -> list[str]:
    def line(key: str, value_ns: float, spread: float) -> str:
        low, high = (format_time(value_ns * math.exp(z * spread), 2) for z in (-2, 2))
        open_ = "; these runs leave it open" if spread > _OPEN_SPREAD else ""
        return f"  {key} = {format_time(value_ns, 3)} ({low} to {high}{open_})"

    lines = [
        line(f"host.{key_of(name)}", getattr(fit.host, name), fit.spreads[name])
        for name in fitting.HOST_PRIORS
    ]
    for name, workload in fit.workloads.items():
        if name in fit.spreads:
            lines.append(line(f"{name}: cpu_per_txn", workload.cpu_per_txn_ns, fit.spreads[name]))
    errors = [abs(error) for error in fit.errors]
    lines.append(
        f"the fit misses the {len(errors)} runs that it used by {mean(errors):.1%} on average, "
        f"and {max(errors):.1%} at most"
    )
    return lines


def _warnings(fit: fitting.Fit) -> list[str]:
    """They are saved with the fit, so each stands on its own."""
    warnings = [
        f"the CPU time of {name} is a guess, and so is any run of it that the cores limit. Add a "
        "measured run with a fast sync or many clients."
        for name in fit.workloads
        if fit.spreads.get(name, math.inf) > _OPEN_SPREAD
    ]
    errors = [abs(error) for error in fit.errors]
    if mean(errors) > _POOR_FIT / 2 or max(errors) > 2 * _POOR_FIT:
        warnings.append(
            f"the host is a poor fit to its runs, off by {mean(errors):.0%} on average and "
            f"{max(errors):.0%} at most, so doubt the predictions. Check the units (sync_us is in "
            "microseconds), and whether something else limited the runs, such as data-file I/O."
        )
    return warnings


def _config_text(path: Path, runs: list[Run], parts: dict[str, Part], fit: fitting.Fit) -> str:
    """The fitted host and workloads, with the cores and scale that most measured runs had."""

    def origin(name: str, value_ns: float) -> Origin:
        spread = fit.spreads.get(name, 1.0)
        # Two standard errors of an open value would reach absurd ends.
        width = 2 * spread if spread <= _OPEN_SPREAD else spread
        low, high = (float(f"{value_ns * math.exp(z * width):.2g}") for z in (-1, 1))
        if spread <= _OPEN_SPREAD:
            return Origin("fitted", path.name, (low, high))
        return Origin("assumed", f"left open by {path.name}", (low, high))

    def commonest(values: list[int | None], default: int) -> int:
        return next((value for value, _ in Counter(values).most_common() if value), default)

    measured = [run for run in runs if run.tps]
    costs = {name: float(round(getattr(fit.host, name))) for name in fitting.HOST_PRIORS}
    host = replace(Host(), cores=commonest([run.cores for run in measured], 1), **costs)
    workloads = {}
    for name, part in parts.items():
        cpu_ns = float(round(fit.workloads[name].cpu_per_txn_ns))
        scale = commonest([run.scale for run in runs if run.workload == name], part.value.scale)
        workloads[part.label] = replace(
            part,
            value=replace(part.value, cpu_per_txn_ns=cpu_ns, scale=scale),
            origins={**part.origins, "cpu_per_txn": origin(name, cpu_ns)},
        )
    heading = [
        f"The host and the workloads of {path.name}, fitted by `sim predict`.",
        "Choose devices, designs and clients with the flags of `sim sweep`.",
    ]
    return document(
        {
            "workload": list(workloads.values()),
            "host": Part(host, {key_of(name): origin(name, cost) for name, cost in costs.items()}),
        },
        heading=heading,
        evidence=Evidence(warnings=tuple(_warnings(fit))),
    )
