"""Turns a row of results back into a simulation, so that a report can vary it."""

import dataclasses
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from models.designs import DESIGNS
from models.settings.config import Config, Workload
from sim import inputs
from sim.common.digest import SOURCE_DIGEST
from sim.common.errors import InputError
from sim.common.install import version
from sim.config.design_classes import swept_class
from sim.config.design_files import (
    CLASS_PREFIX,
    DesignSource,
    class_source,
    file_digest,
    find_design,
)
from sim.config.design_settings import own_settings
from sim.config.plan import Choice
from sim.config.points import PLAIN_SECTIONS, Job, Point
from sim.config.settings import apply, declared
from sim.config.sources import BLANK_DEVICES

Row = Mapping[Any, Any]


def stored(row: Row, column: str) -> dict[str, Any]:
    """A row's `settings` or `provenance`; empty if the column was dropped."""
    text = row.get(column)
    if not isinstance(text, str) or not text:
        return {}
    try:
        found = json.loads(text)
    except ValueError:
        found = None
    if not isinstance(found, dict):
        raise InputError(f"the column {column} of a row on {row['device']} is damaged")
    return found


class Rebuilder:
    """Finds the files that results name: where they were, or else in `folder`."""

    def __init__(self, folder: Path, points: Iterable[Point] = ()) -> None:
        """The listings that `points` hold are not read again."""
        self._folder = folder
        traces = (point.job.config.workload.trace for point in points)
        self._traces = {trace.digest: trace for trace in traces if trace}

    def job(self, row: Row) -> Job:
        """Raises `InputError` if the row's simulation cannot be repeated as it was."""
        settings, origin = stored(row, "settings"), stored(row, "provenance")
        if not (settings and origin and {"seed", "replications", "version"} <= row.keys()):
            raise InputError("the results have lost their settings, provenance or seed")
        if row["version"] != version():
            raise InputError(f"the results are from pmwal {row['version']}: run the sweep again")
        # A checkout's code changes while its version stays the same.
        if origin.get("code", SOURCE_DIGEST) != SOURCE_DIGEST:
            raise InputError("pmwal's code has changed since the sweep: run it again")
        try:
            design = self._design(origin["design"]) if "design" in row else None
            trace = self._trace(origin["workload"]["base"], origin["workload"]["digest"])
            blank = {
                "device": dataclasses.replace(
                    BLANK_DEVICES[origin["device"]["kind"]], name=row["device"]
                ),
                "workload": Workload(name=row["workload"], trace=trace),
                **PLAIN_SECTIONS,
            }
        except (KeyError, TypeError):
            raise InputError("the column provenance is damaged") from None
        sections: dict[str, Any] = {}
        for section, start in blank.items():
            keys = [key for key in declared(start) if f"{section}.{key}" in settings]
            sections[section] = apply(start, section, {k: settings[f"{section}.{k}"] for k in keys})
        name, clients = (design.name, int(row["clients"])) if design else ("", 0)
        own = own_settings(design.load()) if design else {}
        fields = tuple((s.field, s.parse(settings[k], k)) for k, s in own.items() if k in settings)
        config = Config(name, clients=clients, design_settings=fields, **sections)
        config.check()
        return Job(config, design)

    def _design(self, origin: Mapping[str, str]) -> DesignSource:
        source, digest = origin["source"], origin["digest"]
        if source in DESIGNS:
            return find_design(Choice(source))
        if source.startswith(CLASS_PREFIX):
            design = class_source(swept_class(digest, source))
            if design.digest != digest:
                raise InputError(
                    f"the {source}, or a global that it uses, has changed since the sweep"
                )
            return design
        path = self._find(source)
        # Checked before it is loaded, since loading runs it.
        if file_digest(path) != digest:
            raise InputError(f"{path} has changed since the sweep")
        return find_design(Choice(str(path)))

    def _trace(self, source: str, digest: str) -> Any:
        if digest and digest not in self._traces:
            path = self._find(source)
            trace, _ = inputs.read_workload(path)
            if trace.digest != digest:
                raise InputError(f"{path} has changed since the sweep")
            self._traces[digest] = trace
        return self._traces.get(digest)

    def _find(self, source: str) -> Path:
        for path in (Path(source), self._folder / Path(source).name):
            if path.is_file():
                return path.resolve()
        raise InputError(f"{Path(source).name} is no longer at {source}, nor beside the results")
