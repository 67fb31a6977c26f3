"""Prices a program on each device that was asked for."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from models.cost import Operation, price
from sim.common.errors import unknown
from sim.common.install import require_rust_core
from sim.common.terminal import note
from sim.config.grid import Setup, expand
from sim.config.plan import Choice, Plan, from_arguments
from sim.config.sources import load_parts
from sim.studies.cost.tables import TABLES, Priced

if TYPE_CHECKING:
    from rust_core import Region

DEFAULT_DEVICE = "optane-100"


def cost(
    program: "Callable[[Region], object]",
    device: object = DEFAULT_DEVICE,
    size: int = 4096,
    setup: "Callable[[Region], object] | None" = None,
    *,
    by: str = "device",
    settings: Mapping[str, object] | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Run a `crashsim` program once, and charge its stores, flushes, fences and loads to a device.

    The program's own computing is left out, unless it calls `mem.compute(time_ns)`. Threads are
    charged one after another, in one recorded order.

    Args:
        program: `program(mem)`, as for `crashsim.check`. Each `mem.ack()` ends one unit of work.
        device: One device or several, as for `sweep`.
        size: The bytes in `mem`.
        setup: `setup(mem)` runs first, and is not charged.
        by: "device" for the totals, "ack" for each acknowledgement, "source" for each source line.
        settings: Changes to the devices, such as `{"device.eadr": [False, True]}`.
        seed: Picks the order of `run_threads`.
    """
    require_rust_core()
    from crashsim._search.trace import operations

    check_grouping(by)
    setups = load_devices(from_arguments({"device": device}, settings))
    recorded = [Operation(*fields) for fields in operations(program, size, setup, seed=seed)]
    return TABLES[by](price_on(setups, recorded))


def check_grouping(by: str) -> None:
    if by not in TABLES:
        raise unknown("value of `by`:", str(by), TABLES)


def load_devices(plan: Plan) -> list[Setup]:
    """Each device with each combination of its settings."""
    devices = load_parts("device", plan.axes.get("device", (Choice(DEFAULT_DEVICE),)))
    setups, notes = expand({"device": devices}, plan.settings)
    # A config's only note is that its other tables are left out, and no price depends on them.
    measured = [part for part in devices if any(path.suffix != ".toml" for path in part.files)]
    for text in dict.fromkeys([*(text for part in measured for text in part.notes), *notes]):
        note(text)
    return setups


def price_on(
    setups: Sequence[Setup], operations: Sequence[Operation], file_bytes: Sequence[int] = ()
) -> list[Priced]:
    return [
        Priced(
            {"device": setup.parts["device"].label, **setup.columns},
            price(operations, setup.parts["device"].value, file_bytes=file_bytes),
        )
        for setup in setups
    ]
