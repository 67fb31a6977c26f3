"""`sim.check_design`."""

import inspect
import os
from collections.abc import Mapping
from dataclasses import replace

import crashsim
from models.designs import Design, load_design
from models.devices import PROFILE_NAMES, load_profile
from models.params import ConfigError
from models.recording.run import DEVICES
from models.settings.config import Config, Workload
from sim.common.errors import InputError, unknown
from sim.config.design_settings import own_settings
from sim.config.settings import apply, unknown_key, without_unit
from sim.studies.design_check.search import Search, combined
from sim.studies.design_check.verdict import default_runs, is_durable


def check_design(
    design: type[Design] | str | os.PathLike[str],
    *,
    device: str | None = None,
    settings: Mapping[str, object] | None = None,
    runs: int | None = None,
    seed: int = 0,
) -> crashsim.Report:
    """Crash short runs of a design at every point, as a sweep does for its column `crash_check`.

    Args:
        design: A subclass of `sim.Design`, a built-in design's name, or the path of a file.
        device: "pmem", "block", or a profile of that kind. By default, each kind that it runs on.
        settings: Values of `design.*`, `wal.*` and `aio.*`, such as `{"design.batch": "4KiB"}`.
        runs: How many runs to record, each with other clients, record sizes and delays.
        seed: Seeds those runs.

    Raises:
        CrashViolation: A crash can lose an acknowledged commit, or recovery accepts lost bytes.
        CheckError: There is no verdict, such as for metadata without a `recover`.
        InputError: An argument is wrong.
    """
    __tracebackhide__ = True
    found = _find(design)
    runs = default_runs(found) if runs is None else runs
    if not isinstance(runs, int) or runs < 1 or not isinstance(seed, int):
        raise InputError(
            f"runs is {runs!r} and seed {seed!r}, expected whole numbers, runs above 0"
        )
    reports = []
    for kind in _kinds(found, device):
        config = Config(found.__name__, load_profile(DEVICES[kind]), Workload(), 1)
        config = _with_settings(config, found, settings or {})
        if not is_durable(found, config):
            raise crashsim.CheckError(f"{found.__name__} sets `durable = False`: nothing to check")
        reports.append(Search(found, config, seed).run(runs))
    warnings = list(dict.fromkeys(each for report in reports for each in report.warnings))
    return replace(combined(reports, "\n".join(map(str, reports))), warnings=warnings)


def _find(design: object) -> type[Design]:
    if isinstance(design, str | os.PathLike):
        try:
            return load_design(os.fspath(design))
        except ConfigError as error:
            raise InputError(str(error)) from error
    if not (isinstance(design, type) and issubclass(design, Design)):
        raise InputError(
            f"design is {design!r}, expected a subclass of sim.Design, a name or a file"
        )
    if inspect.isabstract(design):
        missing = " and ".join(sorted(design.__abstractmethods__))
        raise InputError(f"{design.__name__} must define {missing}")
    return design


def _kinds(design: type[Design], device: str | None) -> list[str]:
    if device is None:
        return ["pmem"] if design.needs_pmem else list(DEVICES)
    if device not in (names := (*DEVICES, *PROFILE_NAMES)):
        raise unknown("device", str(device), names)
    kind = device if device in DEVICES else load_profile(device).kind
    if design.needs_pmem and kind != "pmem":
        raise InputError(f"{design.__name__} needs PMEM, and the device is {device!r}")
    return [kind]


def _with_settings(config: Config, design: type[Design], settings: Mapping[str, object]) -> Config:
    own = own_settings(design)
    for name, given in settings.items():
        section, _, key = name.partition(".")
        if section == "wal":
            config = replace(config, wal=apply(config.wal, section, {key: given}))
        elif section == "aio":
            config = replace(config, aio=apply(config.aio, section, {key: given}))
        elif section == "design":
            key, value = without_unit(name, given)
            if key not in own:
                raise unknown_key(name, own)
            pair = own[key].field, own[key].parse(value, name)
            config = replace(config, design_settings=(*config.design_settings, pair))
        else:
            raise InputError(
                f"a check takes only design.*, wal.* and aio.*, and was given {name!r}"
            )
    try:
        config.check()
    except ConfigError as error:
        raise InputError(str(error)) from error
    return config
