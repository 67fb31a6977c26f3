"""Flags and checks that several commands share."""

from typing import Annotated

from typer import Option

from sim.common.errors import unknown

MODELS = ("word", "line", "eadr")

Model = Annotated[
    str, Option(metavar="M", help="What a crash may keep: word (as x86 promises), line or eadr.")
]


def require_model(model: str) -> None:
    if model not in MODELS:
        raise unknown("model", model, MODELS)
