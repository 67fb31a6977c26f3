"""The commands of `python -m sim`."""

from typing import Annotated

import typer

from sim.cli import (
    calibrate,
    cost,
    kv_bench,
    listing,
    observe,
    predict,
    probe,
    replay,
    report,
    show,
    sweep,
    validate,
)
from sim.common.command import new_app
from sim.common.install import require_models, version

app = new_app("Simulate write-ahead log designs on persistent memory and block devices.")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"pmwal {version()}")
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    require_models()


app.command("sweep")(sweep.main)
app.command("replay")(replay.main)
app.command("report")(report.main)
app.command("probe")(probe.main)
app.command("calibrate")(calibrate.main)
app.command("cost")(cost.main)
app.command("observe")(observe.main)
app.command("predict")(predict.main)
app.command("validate")(validate.main)
app.command("kv-bench")(kv_bench.main)
app.command("list")(listing.main)
app.command("show")(show.main)
