"""Prints what a search found, and how much it covered."""

import textwrap
from typing import Any

from crashsim._programs.checker import Outcome, Verdict
from crashsim._programs.crashes import Tier
from crashsim._programs.pipeline import MAX_HANGS, Budget, Failure, Tally

_OUTCOMES: dict[Outcome, str] = {
    "inconsistent": "inconsistent",
    "killed": "killed the checker with a signal",
    "hung": "made the checker hang",
}


def with_output(verdict: Verdict) -> str:
    """What the checker did, and the last lines that it printed."""
    return "\n  > ".join([f"the checker {verdict.cause}", *verdict.output])


def print_failures(failures: list[Failure[Any]]) -> None:
    for failure in failures:
        print(f"Image {failure.number}: {with_output(failure.verdict)}")
        if failure.was_shrunk:
            print("  (shrunk from the image that first failed)")
        print(textwrap.indent(failure.explanation.rstrip(), "  "), end="\n\n")


def print_verdict(tally: Tally[Any], budget: Budget, crash_points: int, model: str) -> None:
    counts = [(tally.outcomes[outcome], text) for outcome, text in _OUTCOMES.items()]
    parts = ", ".join(f"{count:,} {text}" for count, text in counts if count)
    images = f"{tally.checked:,} image{'s' * (tally.checked != 1)}"
    print(f"{images}, {tally.bad:,} bad" + (f" ({parts})" if parts else ""))
    if tally.end == "exhausted":
        print(f"Exhaustive under model {model}: these are all the distinct images.")
    elif tally.end == "violation":
        tier = len(tally.tiers) + 1
        print(f"Violation under model {model}, in tier {tier}. The search stops at the first.")
    elif tally.end == "hangs":
        print(f"Not exhaustive: stopped after {MAX_HANGS} hangs. --timeout allows a slow checker.")
    else:
        print(
            f"Sampled under model {model}, from {len(tally.moments):,} of {crash_points:,} crash "
            f"points: {_why_it_ended(tally, budget)}."
        )
    if tally.end not in ("exhausted", "violation"):
        print(_coverage(tally.tiers))


def _why_it_ended(tally: Tally[Any], budget: Budget) -> str:
    if tally.end == "seconds":
        return f"the time ran out after {budget.seconds:g} s, which --seconds raises"
    if tally.end == "repeats":
        return "random draws found no new image, though there may be some"
    return (
        f"there are more images than the limit of {budget.max_images:,}, which --max-images raises"
    )


def _coverage(tiers: list[Tier[Any]]) -> str:
    if not tiers:
        return "No tier was finished, so even the simplest crash was not tried at every point."
    names: list[str | None] = []
    for tier in tiers:
        if tier.restates:
            names.pop()
        names.append(tier.name)
    lines = [f"  - {name}" for name in names]
    return "\n".join([f"Complete up to tier {len(tiers)}. At every crash point:", *lines])
