"""Prints settings as TOML that `sim.config.read_toml` reads back to the same values."""

import textwrap
from collections.abc import Iterable, Mapping

import tomlkit

from sim.common.errors import InputError
from sim.config.evidence import Evidence
from sim.config.grid import Part
from sim.config.read_toml import CONFIG_FORMAT
from sim.config.settings import Value, declared
from sim.config.sources import BLANK_WORKLOAD

_WIDTH = 100


def document(
    parts: Mapping[str, Part | list[Part]],
    top: Mapping[str, Value | list[Value]] | None = None,
    heading: Iterable[str] = (),
    evidence: Evidence | None = None,
) -> str:
    """A config: the comments of `heading`, the keys of `top`, and a table for each part."""
    lines = [*_comments(heading), f"format = {CONFIG_FORMAT}"]
    lines += [f"{key} = {_literal(value)}" for key, value in (top or {}).items()]
    if evidence and evidence.warnings:
        lines += ["warnings = [", *(f"    {_literal(text)}," for text in evidence.warnings), "]"]
    if evidence and evidence.observed:
        known = [(key, value) for key, value in evidence.observed._asdict().items() if value]
        lines += ["", "[observed]", *(f"{key} = {_literal(value)}" for key, value in known)]
    for section, held in parts.items():
        each = held if isinstance(held, list) else [held]
        for part in each:
            lines += ["", f"[[{section}]]" if len(each) > 1 else f"[{section}]", *_identity(part)]
            for key, setting in declared(part.value).items():
                lines += [*_comments([setting.spec.doc]), f"{key} = {_entry(part, key)}"]
    return "\n".join(lines) + "\n"


def _identity(part: Part) -> list[str]:
    if not part.label:
        return []
    lines = _comments([getattr(part.value, "description", ""), *part.notes])
    if part.base.encode(errors="replace").decode() != part.base:
        raise InputError(f"the path {part.base} is not UTF-8, so TOML cannot hold it: rename it")
    if part.base:
        lines.append(f"base = {_literal(part.base)}")
    else:
        lines.append(f"kind = {_literal(getattr(part.value, 'kind', BLANK_WORKLOAD))}")
    if part.label != part.base:
        lines.append(f"name = {_literal(part.label)}")
    return lines


def _entry(part: Part, key: str) -> str:
    setting, origin = declared(part.value)[key], part.origin(key)
    value = _literal(setting.plain(part.get(key)))
    if origin is None:
        return value
    plausible = ""
    if origin.plausible:
        ends = [setting.plain(setting.number(end)) for end in origin.plausible]
        plausible = f", plausible = {_literal(ends)}"
    return f"{{ value = {value}{plausible}, {origin.kind} = {_literal(origin.source)} }}"


def _literal(value: Value | list[Value]) -> str:
    # A file's name may hold lone surrogates, which UTF-8 cannot.
    text = tomlkit.item(value).as_string().encode(errors="replace").decode()
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _comments(texts: Iterable[str]) -> list[str]:
    printable = ("".join(c if c.isprintable() else " " for c in text) for text in texts)
    return [f"# {line}" for text in printable for line in textwrap.wrap(text, _WIDTH - 2)]
