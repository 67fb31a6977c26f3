"""`crashsim mutants`."""

import textwrap
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from crashsim._commands.options import Model, require_model
from sim.common.errors import EXIT_FAILED
from sim.common.install import require_rust_core


def main(
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Only these, with their full reports.")
    ] = None,
    model: Model = "word",
    only_list: Annotated[bool, Option("--list", help="Name each fault, and run nothing.")] = False,
    save: Annotated[
        Path | None, Option(metavar="FOLDER", help="Write each violation there, for `replay`.")
    ] = None,
) -> None:
    """Show that the search catches broken logs. Exits 1 if it misses one."""
    require_rust_core()
    from crashsim._logs.catalog import MUTANTS, mutant
    from crashsim._logs.smallest_case import hunt

    require_model(model)
    chosen = {name: mutant(name) for name in names or MUTANTS}
    width = max(map(len, [*chosen, "mutant"])) + 2
    if only_list:
        for name, each in chosen.items():
            print(f"{name:<{width}}{each.fault}")
        return
    if save:
        save.mkdir(parents=True, exist_ok=True)
    print(f"{'mutant':<{width}}verdict  seconds  stores lost  smallest case")
    missed = 0
    for name in chosen:
        catch = hunt(name, model)
        violation = catch.violation
        verdict, lost = ("MISSED", "-") if violation is None else ("caught", len(violation.lost))
        case = f"{'' if violation else 'none up to: '}{catch.case}"
        print(f"{name:<{width}}{verdict:<7}{catch.seconds:9.3f}{lost:>13}  {case}", flush=True)
        missed += violation is None
        if violation and names:
            print(f"\n{textwrap.indent(str(violation), '    ')}\n")
        if violation and save:
            violation.save(save / f"{name}.json")
    print(f"\n{len(chosen) - missed} of {len(chosen)} caught under model {model}.")
    if missed and model != "word":
        print(f"Model {model} promises more than x86 does, so some of these are no faults there.")
    if missed:
        raise typer.Exit(EXIT_FAILED)
