"""A ranking in plain sentences."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from sim.reporting.phrases import failures, interval, listed, number, times
from sim.reporting.results import finished, scenarios
from sim.running.rebuild import stored
from sim.studies.sweep.ranking import LOGGING_PARTS, SMALL_GAP, Entry, Ranking, headline, rankings
from sim.studies.sweep.run import SWEEP

CXL_CAVEAT = (
    "On cxl, durability is assumed: the device is modelled as if a flushed line survived a power "
    "failure, which depends on the product and the platform."
)


def summary(results: pd.DataFrame, clients: int | None) -> str:
    frame = finished(SWEEP, results)
    paragraphs = [failures(len(results) - len(frame))] if len(frame) < len(results) else []
    for title, rows in scenarios(frame):
        each = rankings(title, rows)
        ranking = headline(each, clients)
        paragraphs.append("\n".join([f"{heading(ranking)} (simulated).", *verdict(ranking, each)]))
    return "\n\n".join(paragraphs)


def heading(ranking: Ranking) -> str:
    return f"{ranking.scenario}, {ranking.clients} client{'s' if ranking.clients > 1 else ''}"


def premises(ranking: Ranking) -> str:
    """The settings that matter most and that no input file gives."""
    settings = stored(ranking.baseline.row, "settings")
    keys = ["host.cores", "workload.cpu_per_txn"]
    listing = stored(ranking.baseline.row, "provenance").get("workload", {}).get("digest")
    if listing:
        keys += ["workload.statements", "workload.hot_rows"]
    values = ", ".join(f"{key}={settings[key]}" for key in keys if key in settings)
    text = f"Simulated with {values}; --set changes them." if values else "Simulated."
    if listing and settings.get("workload.hot_rows") == 0:
        text += " No row is contended here. If yours are, a faster commit may gain far more."
    return text


def verdict(ranking: Ranking, each: Sequence[Ranking]) -> list[str]:
    """The first sentence names the winner, or says that there is none.

    `each` is the scenario's ranking at every client count.
    """
    if not ranking.contenders:
        return [f"No durable design was simulated: {ranking.baseline.name} is only a ceiling."]
    best, baseline = ranking.contenders[0], ranking.baseline
    sentences = [_winner(ranking)]
    if best is not baseline and not (best.overloaded or baseline.overloaded):
        ratio = times(ranking.speedup(best))
        gain = f"is {ratio} as quick as" if best.open_loop else f"has {ratio} the throughput of"
        caveat = ", which is too close to call" if _overlap(best, baseline) else ""
        sentences.append(
            f"It {gain} the baseline, {baseline.name} ({_figure(baseline)}){caveat}. Logging takes "
            f"{best.share(*LOGGING_PARTS):.0%} of its transactions' time, against "
            f"{baseline.share(*LOGGING_PARTS):.0%}."
        )
    limits = "Its bottleneck: {} ({}).".format(*best.bottleneck)
    if best is not baseline:
        limits += " The baseline's: {} ({}).".format(*baseline.bottleneck)
    sentences += [limits, *_overload(ranking), *_by_clients(ranking, each)]
    sentences += [*_near_misses(ranking), *_by_device(ranking), *_standby(best)]
    if ranking.ceilings and not best.open_loop:
        ceiling = ranking.ceilings[0]
        sentences.append(
            f"{ceiling.row['design']} is not durable, so it is a ceiling and no contender: the "
            f"best reaches {best.score.value / ceiling.score.value:.0%} of it."
        )
    if any(entry.on_cxl for entry in ranking.contenders):
        sentences.append(CXL_CAVEAT)
    return sentences


def _winner(ranking: Ranking) -> str:
    best, *others = ranking.contenders
    if best.overloaded:
        tps = interval(best.row["tps"], best.row["tps_ci95"])
        return f"Nothing keeps up with workload.rate. {best.name} comes first, with {tps} tps."
    if not others:
        return f"{best.name} is the only contender, with {_figure(best)}."
    if math.isnan(best.score.margin):
        return (
            "Too close to call, since one replication gives no interval. "
            f"{best.name} came first with {_figure(best)}."
        )
    if len(ranking.leaders) > 1:
        return (
            f"Too close to call: {best.name} comes first with {_figure(best)}, but its interval "
            f"overlaps that of {listed(entry.name for entry in ranking.leaders[1:])}."
        )
    lead, second = ranking.lead, others[0].name
    if others[0].overloaded:
        margin = "and nothing else keeps up"
    elif lead < SMALL_GAP:
        margin = f"but only {lead:.1%} ahead of {second}, which is a tie in practice"
    elif lead < 1:
        margin = f"{lead:.1%} ahead of {second}"
    else:
        margin = f"{times(1 + lead)} as fast as {second}"
    return f"The winner is {best.name} with {_figure(best)}, {margin}."


def _overlap(one: Entry, other: Entry) -> bool:
    """False without intervals, which the verdict's first sentence has already said."""
    return abs(one.score.value - other.score.value) <= one.score.margin + other.score.margin


def _overload(ranking: Ranking) -> Iterator[str]:
    behind = [entry for entry in ranking.contenders if entry.overloaded]
    if behind:
        names = listed(f"{entry.name} ({number(entry.row['tps'])} tps)" for entry in behind)
        yield (
            f"Overloaded at this rate and client count: {names}. There the backlog grows for as "
            "long as the run lasts, so latency and speedup mean nothing. To compare capacities, "
            "sweep without workload.rate."
        )


def _near_misses(ranking: Ranking) -> Iterator[str]:
    """Long runs separate pairs by margins that the model itself cannot vouch for."""
    best, *others = ranking.contenders
    near = [e for e in others if (1 + SMALL_GAP) * e.score.value > best.score.value]
    if any(entry not in ranking.leaders for entry in near):
        count = f"{len(near)} other pairs are" if len(near) > 1 else f"{near[0].name} is"
        yield (
            f"{count} within {SMALL_GAP:.0%} of the best. That is less than the model's own "
            "error, so choose among them on other grounds."
        )


def _by_device(ranking: Ranking) -> Iterator[str]:
    """What a change of design buys on each device, and what a change of device alone does."""
    baseline = ranking.baseline
    others = [e for e in ranking.contenders if e is not baseline and ranking.speedup(e) > 0]
    bests: dict[str, Entry] = {}
    for entry in others:
        bests.setdefault(entry.row["device"], entry)
    if len({*bests, baseline.row["device"]}) < 2:
        return

    def gains(entries: Iterable[Entry]) -> str:
        return "; ".join(
            f"{e.name}, {times(ranking.speedup(e))}{' (too close to call)' * _overlap(e, baseline)}"
            for e in entries
        )

    yield f"The best alternative to the baseline on each device: {gains(bests.values())}."
    moved = [entry for entry in others if entry.row["design"] == baseline.row["design"]]
    if any(entry not in bests.values() for entry in moved):
        yield f"A change of device alone: {gains(moved)}."


def _by_clients(ranking: Ranking, each: Sequence[Ranking]) -> Iterator[str]:
    """Group commit hides a slow disk from a saturated server, so one count can mislead."""
    comparable = [
        one
        for one in each
        if one.contenders
        and one.baseline.name == ranking.baseline.name
        and one.speedup(one.contenders[0]) > 0
    ]
    if ranking not in comparable:
        return
    low, high = (pick(comparable, key=lambda one: _gain(one, 0)) for pick in (min, max))
    if _gain(high, -1) > max(_gain(low, +1), (1 + SMALL_GAP) * _gain(low, 0)):
        ends = (f"{times(_gain(one, 0))} at {one.clients}" for one in (low, high))
        yield f"The best speedup depends on the number of clients: from {' to '.join(ends)}."
    peak = max(comparable, key=lambda one: one.baseline.score.value)
    best = max(one.contenders[0].score.value for one in comparable) / peak.baseline.score.value
    if not ranking.baseline.open_loop and _gain(ranking, 0) > (1 + SMALL_GAP) * best:
        yield (
            f"Peak against peak, the gain is only {times(best)}: the baseline reaches "
            f"{_figure(peak.baseline)} with {peak.clients} clients."
        )


def _gain(ranking: Ranking, side: int) -> float:
    """The best pair's speedup: as measured, or the least (-1) or most (+1) that intervals allow."""
    best = ranking.contenders[0]
    noise = sum(entry.score.margin / entry.score.value for entry in (best, ranking.baseline))
    return ranking.speedup(best) * (1 + (side * noise if noise > 0 else 0))


def _standby(entry: Entry) -> Iterator[str]:
    if entry.standby_share:
        row = entry.row
        yield (
            f"With {entry.name}, a commit waits {number(row['standby_wait_us'])} us for the "
            f"standby, whose replay lags by {number(row['standby_lag_us'])} us."
        )
        if row["standby_replay_load"] > 1 and not entry.waits_for_apply:
            yield (
                f"Replay keeps up with only {1 / row['standby_replay_load']:.0%} of this load, so "
                "that lag grows for as long as the load lasts; `replay.record` sets its speed."
            )
        if stored(row, "provenance").get("workload", {}).get("digest"):
            yield "The standby repeats the listing, so a short one flatters its caches."


def _figure(entry: Entry) -> str:
    if entry.open_loop:
        latency = interval(entry.row["latency_mean_us"], entry.row.get("latency_mean_ci95_us"))
        return f"a mean latency of {latency} us"
    return f"{interval(entry.row['tps'], entry.row['tps_ci95'])} tps"
