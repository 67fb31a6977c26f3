"""Reads the TOML that users write: a sweep's config, a device or a workload. See docs/sweeps.md."""

import re
import shlex
import tomllib
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from sim.common.errors import InputError, unknown
from sim.common.text import line_error, read_text
from sim.common.units import parse_count
from sim.config.evidence import read_evidence
from sim.config.plan import (
    Choice,
    Claim,
    File,
    Given,
    Plan,
    choices,
    distinct,
    given,
    items,
    parse_seed,
)
from sim.inputs import recognise, where_to_give

#: Raise it only when an old release would misread a new file.
CONFIG_FORMAT = 1
SHIPPED_CONFIGS = {path.stem: path for path in sorted(Path(__file__).parent.glob("shipped/*.toml"))}

#: tomllib reads this much in a second or two. Items are lines, values and the parts of keys.
MAX_TOML_CHARS = 4 << 20
MAX_TOML_ITEMS = 150_000
#: tomllib's time and memory grow with the square of a key's parts, and Python refuses long numbers.
_EXCESSES = {
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""": (
        "a key of over 32 parts"
    ),
    r"(?<!\w)(?:0[xob])?[\da-fA-F_]{301}": "a number of over 300 digits",
}

_KINDS = {"device": ("pmem", "block"), "workload": ("custom",)}
_ORIGIN_KINDS = ("measured", "fitted", "assumed")
_ABOUT_KEYS = ("observed", "warnings")
#: Keys of a device's or workload's table that say which one it is.
_IDENTITY_KEYS = ("name", "base", "kind", "description", "format")


def read_toml(path: Path) -> dict[str, Any]:
    """The file's table, after a check of its format."""
    text = read_text(path)
    if len(text) > MAX_TOML_CHARS or sum(map(text.count, "\n,.[{\\")) > MAX_TOML_ITEMS:
        _refuse_other_kinds(path)
        raise InputError(
            f"{path} holds more than {MAX_TOML_CHARS >> 20} MiB, or {MAX_TOML_ITEMS:,} lines and "
            "values, the limit for TOML"
        )
    for pattern, excess in _EXCESSES.items():
        if match := re.search(pattern, text):
            raise line_error(path, text.count("\n", 0, match.start()) + 1, f"{excess}, the limit")
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} has lists or tables that are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        _refuse_other_kinds(path)
        raise InputError(
            f"{path} is not valid TOML: {error}. Names, and values with units, need quotes: "
            '"90ns". To choose devices and also set them, write name = "..." under [device]'
        ) from None
    version = table.pop("format", CONFIG_FORMAT)
    if type(version) is not int or version < 1:
        raise InputError(f"{path}: format is {version!r}, expected {CONFIG_FORMAT}")
    if version > CONFIG_FORMAT:
        raise InputError(
            f"{path} has format {version}, and this release reads up to {CONFIG_FORMAT}: "
            "upgrade pmwal"
        )
    return table


def _refuse_other_kinds(path: Path) -> None:
    if (kind := recognise(path)) and kind != "toml":
        raise InputError(f"{path} is not a config but {where_to_give(kind)}") from None


def is_new_name(name: str, built_in: Collection[str]) -> bool:
    """Whether a name is the user's own, and not a path or a misspelt built-in one."""
    return bool(re.fullmatch(r"[^./]+", name)) and not get_close_matches(name.lower(), built_in, 1)


def read_plan(config: File, axes: Collection[str], sections: Collection[str]) -> Plan:
    """A file or a shipped config. `axes` are its top-level lists, and `sections` its tables."""
    path = Path(config).expanduser()
    if not path.is_file():
        path = SHIPPED_CONFIGS.get(str(config), path)
    table = read_toml(path)
    try:
        return _plan(table, path, axes, sections)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_definition(
    path: Path, section: str, built_in: Collection[str]
) -> tuple[Choice, list[str]]:
    """The one device or workload in a file: its `[section]`, or else its top level.

    The choice's name is what it starts from, and is empty if the file does not say. It comes with
    notes for the user.
    """
    table = read_toml(path)
    notes = []
    is_part = isinstance(table.get(section), dict | list)
    rest = [key for key in table if key != section] if is_part else []
    try:
        notes += [f"warning: {text}" for text in read_evidence(table, path.name).warnings]
        if _has_tables(table.get(section)):
            if len(table[section]) > 1:
                raise InputError(f"it holds several of [[{section}]]: give it as the config")
            table = table[section][0]
        elif isinstance(table.get(section), dict):
            table = table[section]
        choice = definition(table, path, section, built_in)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if rest:
        # In a config, a table that does not say what it is changes the default workload.
        stands_alone = choice.name or (
            choice.settings and is_new_name(table.get("name", ""), built_in)
        )
        first = "" if stands_alone else f'add kind = "custom" under [{section}] and '
        notes.append(
            f"warning: --{section} takes only [{section}] from {path}, and leaves out "
            f"{', '.join(rest)}. To use all of it, {first}give it as the config: "
            f"sweep {shlex.quote(str(path))}"
        )
    return choice, notes


def definition(
    table: Mapping[str, Any], path: Path, section: str, built_in: Collection[str]
) -> Choice:
    """The device or workload that a table defines. It goes by `path` if it has no name."""
    name = table.get("name", "")
    if not isinstance(name, str):
        raise InputError(f"name is {name!r}, expected the name of one {section}")
    start = _start(table, section) or ""
    if not start and (name in built_in or (name and (path.parent / name).is_file())):
        start, name = name, ""
    settings = distinct(_settings(_without_identity(table), f"{section}.", path))
    return Choice(str(start), path.parent, settings, name or path.name)


def _plan(
    table: dict[str, Any], path: Path, axes: Collection[str], sections: Collection[str]
) -> Plan:
    seed, replications = table.pop("seed", None), table.pop("replications", None)
    about: dict[str, Any] = {key: table.pop(key) for key in _ABOUT_KEYS if key in table}
    chosen: dict[str, tuple[Choice, ...]] = {}
    settings: list[tuple[str, Given]] = []
    for key, value in table.items():
        if key == "settings" and isinstance(value, dict):
            settings += _settings(value, "", path)
        elif key in axes and key in sections and _has_tables(value):
            chosen[key] = tuple(_one_choice(each, key, path) for each in value)
        elif key in axes and key in sections and isinstance(value, dict):
            names = choices(value["name"], f"{key}.name", path.parent) if "name" in value else ()
            if len(names) == 1 or value.keys() & {"base", "kind"}:
                chosen[key] = (_one_choice(value, key, path),)
            else:
                chosen |= {key: names} if names else {}
                settings += _settings(_without_identity(value), f"{key}.", path)
        elif key in axes:
            chosen[key] = choices(value, key, path.parent)
        elif key.partition(".")[0] in sections and ("." in key or isinstance(value, dict)):
            settings += _settings({key: value}, "", path)
        elif key in (*sections, "settings"):
            raise InputError(f"{key} is {value!r}, expected a table: [{key}], then its settings")
        else:
            known = dict.fromkeys(
                [*axes, "seed", "replications", *sections, "settings", "observed"]
            )
            raise unknown("key", key, known)
    return Plan(
        chosen,
        distinct(settings),
        None if seed is None else parse_seed(seed),
        None if replications is None else parse_count(replications, "replications"),
        evidence=read_evidence(about, path.name),
    )


def _start(table: Mapping[str, Any], section: str) -> object:
    """What a definition starts from, or `None`."""
    kind = str(table["kind"]).lower() if "kind" in table else None
    if kind is not None and kind not in _KINDS[section]:
        raise unknown(f"kind of {section}", str(table["kind"]), _KINDS[section])
    if "base" in table and "kind" in table:
        raise InputError(f"a {section} starts from a base or from a kind, not from both")
    if not isinstance(table.get("base", ""), str):
        raise InputError(f"base is {table['base']!r}, expected one name or file")
    return table.get("base", kind)


def _has_tables(value: object) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _one_choice(table: object, section: str, path: Path) -> Choice:
    """A device or workload with settings of its own."""
    if not isinstance(table, dict):
        return Choice(str(table), path.parent)
    own = distinct(_settings(_without_identity(table), f"{section}.", path))
    names = choices(table["name"], f"{section}.name") if "name" in table else ()
    start = _start(table, section)
    if start is not None and isinstance(table.get("name", ""), str):
        return Choice(str(start), path.parent, own, table.get("name") or Path(str(start)).name)
    if len(names) != 1 or start is not None:
        raise InputError(f"this [{section}] table needs one name, a base, or both")
    return Choice(names[0].name, path.parent, own)


def _without_identity(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in _IDENTITY_KEYS}


def _settings(table: Mapping[str, Any], prefix: str, path: Path) -> Iterator[tuple[str, Given]]:
    for name, entry in table.items():
        key = prefix + name
        if isinstance(entry, dict) and "." not in key:
            yield from _settings(entry, f"{key}.", path)
            continue
        claim = None
        if isinstance(entry, dict):
            claim, entry = _claim(entry, key, path), entry["value"]
        values = items(entry, key) if isinstance(entry, list) else [entry]
        yield given(key, values, column=isinstance(entry, list), claim=claim, where=f"{path}: ")


def _claim(entry: Mapping[str, Any], key: str, path: Path) -> Claim | None:
    kinds: list[Any] = [kind for kind in _ORIGIN_KINDS if kind in entry]
    if "value" not in entry or len(kinds) > 1 or entry.keys() - {"value", "plausible", *kinds}:
        raise InputError(
            f"{key} has the keys {', '.join(entry) or '(none)'}; expected value, at most one of "
            "measured, fitted and assumed, and optionally plausible"
        )
    ends = entry.get("plausible")
    if ends is not None and (not isinstance(ends, list) or len(ends) != 2):
        raise InputError(f"{key}.plausible is {ends!r}, expected [lowest, highest]")
    if not kinds and ends is None:
        return None
    kind: Any = kinds[0] if kinds else "assumed"
    source = str(entry.get(kind, f"set in {path.name}"))
    return Claim(kind, source, (ends[0], ends[1]) if ends else None)
