"""Turns a row of results back into a simulation, so that a report can vary it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from models.designs import DESIGNS
from models.settings.config import Config, Workload
from sim import inputs
from sim.common.digest import SOURCE_DIGEST
from sim.common.errors import InputError
from sim.common.install import version
from sim.config.design_files import DesignSource, file_digest, find_design
from sim.config.plan import Choice
from sim.config.points import PLAIN_SECTIONS, Job
from sim.config.settings import apply, declared
from sim.config.sources import BLANK_DEVICES
from sim.reporting.results import Row, stored


class Rebuilder:
    """Finds the files that results name: where they were, or else in `folder`."""

    def __init__(self, folder: Path, traces: Mapping[str, Any]) -> None:
        self._folder = folder
        self._traces = dict(traces)

    def job(self, row: Row) -> Job:
        """Raises `InputError` if the row's simulation cannot be repeated as it was."""
        settings, origin = stored(row, "settings"), stored(row, "provenance")
        if not (settings and origin and {"seed", "replications", "version"} <= row.keys()):
            raise InputError("the results have lost their settings, provenance or seed")
        if row["version"] != version():
            raise InputError(f"the results are from pmwal {row['version']}: run the sweep again")
        # A clone changes between releases, and new runs must not be compared with the old ones.
        if origin.get("code", SOURCE_DIGEST) != SOURCE_DIGEST:
            raise InputError("pmwal's code has changed since the sweep: run it again")
        try:
            design = self._design(origin["design"]["source"], origin["design"]["digest"])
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
        config = Config(design=design.name, clients=int(row["clients"]), **sections)
        config.check()
        return Job(config, design)

    def _design(self, source: str, digest: str) -> DesignSource:
        if source in DESIGNS:
            return find_design(Choice(source))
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
