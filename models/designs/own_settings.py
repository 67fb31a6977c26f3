"""Settings that a design declares for itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from models.params import ConfigError, Spec, key_of

T = TypeVar("T", bool, int, float, str)


@dataclass
class Setting:
    """A class attribute of a design. An instance reads it as the value of its own point."""

    default: bool | int | float | str
    #: int, float, bool, or a `Literal` of the choices.
    type: Any
    spec: Spec
    name: str = ""

    def __set_name__(self, owner: object, name: str) -> None:
        self.name = name
        # Times and rates may have fractions, even if the default has none.
        if self.type is int and name.removeprefix(key_of(name)) not in ("", "_bytes"):
            self.type = float

    def __get__(self, design: Any, owner: object = None) -> Any:
        if design is None:
            return self
        value = dict(design.log.config.design_settings).get(self.name, self.default)
        # Later reads find the instance's attribute, and cost nothing.
        vars(design)[self.name] = value
        return value


def setting(
    default: T,
    doc: str = "",
    *,
    minimum: float | None = 0,
    maximum: float | None = None,
    choices: Sequence[str] = (),
) -> T:
    """Declare a setting of a design, as a class attribute whose name ends in its unit.

    `batch_bytes = sim.setting(4096)` is swept with `--set design.batch=4KiB,64KiB`. The units are
    `_ns`, `_bytes`, `_per_s` and `_bytes_per_s`. A text needs its `choices`.
    """
    kind: Any = type(default)
    if kind is str or choices:
        if default not in choices:
            raise ConfigError(
                f"a setting's default is {default!r}, expected a number, True, False, or one of "
                f"its `choices`, which are {list(choices)}"
            )
        kind = cast(Any, Literal)[tuple(choices)]
    elif kind not in (bool, int, float):
        raise ConfigError(f"a setting's default is {default!r}, expected a number, bool or text")
    return cast(T, Setting(default, kind, Spec(doc, minimum, maximum, None)))
