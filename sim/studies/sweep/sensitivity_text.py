"""What the assumptions could change: in sentences, and as a table."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from sim.reporting.phrases import listed, times
from sim.reporting.results import scenarios, value_text
from sim.running.rebuild import Rebuilder
from sim.running.runner import open_runner
from sim.studies.sweep.ranking import Ranking, headline, rankings, readable
from sim.studies.sweep.screening import Assumption, Flip
from sim.studies.sweep.sensitivity import vary
from sim.studies.sweep.verdict import CHECKPOINT_KEY

_COLUMNS = (
    *("scenario", "clients", "setting", "device", "value", "low", "high"),
    *("speedup_at_low", "speedup_at_high", "changes_ranking", "changes_winner", "finding"),
)


def sensitivity(
    results: pd.DataFrame,
    *,
    clients: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    resume: bool = True,
) -> pd.DataFrame:
    """Vary each assumed setting over its plausible range, in each scenario of `results`.

    Returns a row for each setting, with the most consequential first. See docs/reports.md.
    """
    rows = []
    rebuilder = Rebuilder(Path())
    with open_runner(jobs, scheduler, resume=resume, verbose=False) as runner:
        for title, group in scenarios(readable(results)):
            ranking = headline(rankings(title, group), clients)
            for each in vary(ranking, runner, rebuilder):
                what = (title, ranking.clients, each.key, each.device)
                values = (each.value, each.low, each.high, *each.speedups(ranking))
                changes = (bool(each.flips or each.rivals), changes_winner(each, ranking))
                rows.append((*what, *values, *changes, finding(each)))
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def changes_winner(assumption: Assumption, ranking: Ranking) -> bool:
    best = ranking.contenders[0]
    return bool(assumption.rivals) or any(flip.faller is best for flip in assumption.flips)


def notable(assumptions: Sequence[Assumption], ranking: Ranking, share: float) -> list[Assumption]:
    """Those with a finding, and those that move the speedup by at least `share`."""
    return [each for each in assumptions if finding(each) or each.swing(ranking) >= share]


def name(assumption: Assumption) -> str:
    return assumption.key + (f" of {assumption.device}" if assumption.device else "")


def finding(assumption: Assumption) -> str:
    sentences = [_flip(assumption, flip) for flip in assumption.flips]
    sentences += [
        f"At {value_text(assumption.key, end, 3)}, {rival.name} may come first: it is too close "
        "to call."
        for end, rival in assumption.rivals.items()
    ]
    if assumption.error:
        sentences.append(f"Not fully tested: {assumption.error}.")
    return " ".join(sentences)


def _flip(assumption: Assumption, flip: Flip) -> str:
    side = "Above" if flip.end > assumption.value else "Below"
    verb = "pulls clear of" if flip.was_tied else "overtakes"
    value = value_text(assumption.key, flip.value, 2)
    where = f"At {value}" if flip.value == flip.end else f"{side} about {value}"
    return f"{where}, {flip.riser.name} {verb} {flip.faller.name}."


def _checkpoints(assumptions: Sequence[Assumption], ranking: Ranking) -> Iterator[str]:
    """Always said, since the default distance is far from that of an untuned server."""
    best = ranking.contenders[0]
    for each in assumptions:
        effect = each.effect(each.low, best)
        if each.key == CHECKPOINT_KEY and best.logs_page_images and each.ends and effect > 0:
            near, usual = (value_text(each.key, value, 3) for value in (each.low, each.value))
            yield (
                f"With checkpoints {near} of WAL apart in place of {usual}, {best.name} is "
                f"{times(effect)} as fast, and its speedup is {times(each.speedups(ranking)[0])}."
            )


def confidence(assumptions: Sequence[Assumption], ranking: Ranking) -> list[str]:
    """How far the verdict can be trusted."""
    if not assumptions:
        return ["These results rest on no assumed setting with a plausible range."]
    first = [name(each) for each in assumptions if changes_winner(each, ranking)]
    lower = [name(each) for each in assumptions if each.flips and name(each) not in first]
    sentences = [
        f"{len(assumptions)} assumed settings were each varied over their plausible range.",
        f"First place could change with {listed(first)}."
        if first
        else "None was found to put another pair ahead of the first, beyond the model's error.",
    ]
    if lower:
        sentences.append(f"The order further down could change with {listed(lower)}.")
    if ranking.contenders[0] is not ranking.baseline:
        ends = sorted(
            (speedup, f"{times(speedup)} ({name(each)} at {value_text(each.key, end, 3)})")
            for each in assumptions
            for speedup, end in zip(each.speedups(ranking), (each.low, each.high), strict=True)
            if speedup > 0
        )
        if ends:
            sentences.append(
                f"The speedup of {ranking.contenders[0].name} runs from about {ends[0][1]} to "
                f"about {ends[-1][1]}."
            )
    sentences += _checkpoints(assumptions, ranking)
    if untested := [name(each) for each in assumptions if each.error]:
        sentences.append(
            f"Not fully tested, since runs failed or were overloaded: {listed(untested)}."
        )
    return sentences
