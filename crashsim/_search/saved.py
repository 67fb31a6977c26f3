"""The file that holds one failure: JSON, with the names of the functions and the crashes to repeat.

{"format": "pmwal-violation", "version": 1, "size": 4096, "model": "word", "seed": 0,
 "functions": {"program": {"module", "file", "name", "args", "keywords"}, "recover": ...},
 "log_format": 2, "schedule": [choices], "resumes": false, "report": [lines],
 "crashes": [{"clock": 3, "loss": "power", "words": {"offset": "little-endian hex"}}]}
"""

import dataclasses
import functools
import importlib
import inspect
import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from crashsim._search.job import SIGNATURES, Job
from sim.common.errors import InputError

FORMAT = "pmwal-violation"
VERSION = 1

MAX_FILE_BYTES = 64 << 20

# The schedule; each crash's clock, whether the power fails, and its words; whether it resumes.
Case = tuple[list[int], list[tuple[int, bool, dict[int, int]]], bool]


def record(job: Job, case: Case, report: str) -> dict[str, Any]:
    schedule, crashes, resumes = case
    return {
        "format": FORMAT,
        "version": VERSION,
        "size": int(job.size),
        "model": job.model,
        "seed": int(job.seed),
        "log_format": job.log_format,
        "functions": function_names(job),
        "schedule": schedule,
        "crashes": [
            {
                "clock": clock,
                "loss": "power" if is_power else "process",
                "words": {str(at): word.to_bytes(8, "little").hex() for at, word in words.items()},
            }
            for clock, is_power, words in crashes
        ],
        "resumes": resumes,
        "report": report.splitlines(),
    }


def function_names(job: Job) -> dict[str, dict[str, Any] | None]:
    return {role: _name(f) for role in SIGNATURES if (f := getattr(job, role)) is not None}


def _name(function: Any) -> dict[str, Any] | None:
    """How to find a function again, or None if it has no name that a new process could use."""
    args, keywords = [], {}
    if isinstance(function, functools.partial):
        function, args, keywords = function.func, list(function.args), function.keywords
    try:
        module, name = function.__module__, function.__qualname__
        file = inspect.unwrap(function).__globals__["__file__"]
        if not name.isidentifier() or not _is_json([args, keywords]):
            return None
    except (AttributeError, KeyError, RecursionError, ValueError):
        return None
    near = Path(file).resolve().is_relative_to(Path.cwd())
    file = os.path.relpath(file) if near else file
    return {"module": module, "file": file, "name": name, "args": args, "keywords": keywords}


def _is_json(value: object) -> bool:
    """Whether JSON gives a value back. `json.dumps` alone would turn the key 1 into "1"."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | int | float)


def write(path: Path, saved: dict[str, Any]) -> None:
    rows = [f" {json.dumps(key)}: {json.dumps(saved[key])}" for key in saved if key != "report"]
    rows.append(f' "report": {json.dumps(saved["report"], indent=2)}')
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


def read(path: Path, given: dict[str, Any], timeout: float | None) -> tuple[Job, Case]:
    """The job and the case in a file. The functions in `given` replace those that it names."""
    saved = _load(path)
    try:
        crashes = [_crash(crash) for crash in saved["crashes"]]
        case = [_count(choice) for choice in saved["schedule"]], crashes, saved["resumes"] is True
        size, model, seed = _count(saved["size"]), str(saved["model"]), int(saved["seed"])
        roles = [r for r in SIGNATURES if r in ("program", "recover") or r in saved["functions"]]
        names = {role: _checked_name(saved["functions"][role]) for role in roles}
        log_format = _count(saved.get("log_format", 1))
        if not crashes:
            raise ValueError("it lists no crash")
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    modules: dict[str, dict[str, Any]] = {}
    functions = {role: given.get(role) for role in SIGNATURES}
    for role, name in names.items():
        functions[role] = functions[role] or _find(path, role, name, modules)
    try:
        job = Job(**functions, size=size, model=model, seed=seed, timeout=timeout)  # type: ignore[arg-type]
        return dataclasses.replace(job, log_format=log_format), case
    except ValueError as error:
        raise InputError(f"cannot replay {path}: {error}") from None


def _load(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is not a saved violation: it is over {MAX_FILE_BYTES >> 20} MiB")
    try:
        saved = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a saved violation: {error}") from None
    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise InputError(f'{path} is not a saved violation: it lacks "format": "{FORMAT}"')
    version = saved.get("version")
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: its version is {version!r}")
    if version > VERSION:
        raise InputError(
            f"{path} has version {version}, and this pmwal reads {VERSION}: upgrade it"
        )
    return saved


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**63:
        raise ValueError(f"expected a count, found {value!r}")
    return value


def _crash(crash: dict[str, Any]) -> tuple[int, bool, dict[int, int]]:
    if crash["loss"] not in ("power", "process"):
        raise ValueError(f"a crash cannot lose {crash['loss']!r}")
    words = {_count(int(at)): bytes.fromhex(word) for at, word in crash["words"].items()}
    if any(len(word) != 8 for word in words.values()):
        raise ValueError("a word is not 8 bytes long")
    values = {at: int.from_bytes(word, "little") for at, word in words.items()}
    return _count(crash["clock"]), crash["loss"] == "power", values


def _checked_name(name: dict[str, Any] | None) -> dict[str, Any] | None:
    kinds = {"module": str, "file": str, "name": str, "args": list, "keywords": dict}
    if name is not None and not all(isinstance(name[key], kind) for key, kind in kinds.items()):
        raise ValueError(f"{name!r} does not name a function")
    return name


def _find(
    path: Path, role: str, name: dict[str, Any] | None, modules: dict[str, dict[str, Any]]
) -> Callable[..., object]:
    cure = f"Pass it yourself: crashsim.replay({str(path)!r}, {role}=...)"
    if name is None:
        raise InputError(f"{path}: {role} was not a top-level function of a file. {cure}")
    try:
        if name["file"] not in modules:
            modules[name["file"]] = _import(name["module"], _locate(name["file"], path))
        function = modules[name["file"]][name["name"]]
        return functools.partial(function, *name["args"], **name["keywords"])
    except (ImportError, KeyError, OSError, SyntaxError, TypeError, ValueError) as error:
        why = "it is gone" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path}: cannot load {name['name']} from {name['file']}: {why}. {cure}"
        ) from None


def _locate(file: str, saved: Path) -> Path:
    """A file was named from the folder of the check: this one, or else one that holds `saved`."""
    places = (folder / file for folder in (Path(), *saved.resolve().parents))
    return next((place for place in places if place.is_file()), Path(file))


def _import(module: str, file: Path) -> dict[str, Any]:
    """A module's names: by its name if it has one here, or else by its file, as for a script."""
    if module != "__main__":
        try:
            return vars(importlib.import_module(module))
        except ImportError:
            pass
    sys.path.insert(0, str(file.parent))
    try:
        return runpy.run_path(str(file), run_name=file.stem)
    finally:
        sys.path.remove(str(file.parent))
