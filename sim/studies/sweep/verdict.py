"""A ranking in plain sentences."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from sim.reporting.caveats import config_warnings, misses
from sim.reporting.phrases import failures, listed, number, rounded, times
from sim.reporting.results import scenarios
from sim.running.rebuild import stored
from sim.studies.sweep import crash_check
from sim.studies.sweep.crossovers import crossovers
from sim.studies.sweep.observed import anchors
from sim.studies.sweep.ranking import (
    LOGGING_PARTS,
    Entry,
    Ranking,
    headline,
    known_error,
    rankings,
    readable,
)

CHECKPOINT_KEY = "wal.checkpoint_size"
_PAGES_IN_A_MIB = 128
_CXL_CAVEAT = (
    "On cxl, durability is assumed: the device is modelled as if a flushed line survived a power "
    "failure, which depends on the product and the platform."
)


def summary(results: pd.DataFrame, clients: int | None) -> str:
    frame = readable(results)
    groups = [rankings(title, rows) for title, rows in scenarios(frame)]
    paragraphs = preface(groups, clients)
    paragraphs += [failures(len(results) - len(frame))] if len(frame) < len(results) else []
    for each in groups:
        ranking = headline(each, clients)
        sentences = [*verdict(ranking, each), *caveats([ranking])]
        paragraphs.append("\n".join([f"{heading(ranking)} (simulated).", *sentences]))
    if found := crossovers(frame):
        paragraphs.append("\n".join(["Crossovers.", *found]))
    return "\n\n".join([*paragraphs, *unsafe_reports(results)])


def unsafe_reports(results: pd.DataFrame) -> list[str]:
    return [f"{title}.\n{text}".strip() for title, text in crash_check.unsafe(results).items()]


def preface(groups: Sequence[list[Ranking]], clients: int | None) -> list[str]:
    """What to know before any verdict: how the baseline meets the real server, and any warning."""
    found = anchors(groups, [headline(each, clients) for each in groups])
    found.sort(key=lambda anchor: anchor.agrees)
    doubts = config_warnings(each[0].baseline.row for each in groups)
    return [*doubts, *(anchor.text for anchor in found)]


def heading(ranking: Ranking) -> str:
    return f"{ranking.scenario}, {ranking.clients} client{'s' if ranking.clients > 1 else ''}"


def premises(ranking: Ranking) -> str:
    """The settings that matter most and that no input file gives."""
    settings = stored(ranking.baseline.row, "settings")
    keys = ["host.cores", "workload.cpu_per_txn"]
    listing = stored(ranking.baseline.row, "provenance").get("workload", {}).get("digest")
    if listing:
        keys += ["workload.statements", "workload.hot_rows"]
    elif ranking.baseline.logs_page_images:
        timed = ranking.baseline.row.get("checkpoint_interval_s", 0) > 0
        keys += [CHECKPOINT_KEY, *["wal.checkpoint_timeout"] * timed]
    values = ", ".join(f"{key}={settings[key]}" for key in keys if key in settings)
    text = f"Simulated with {values}; --set changes them." if values else "Simulated."
    if any(entry.needs_patch for entry in ranking.contenders):
        text += f" Every design but stock needs a patched {engine(ranking)}."
    if listing and settings.get("workload.hot_rows") == 0:
        text += " No row is contended here. If yours are, a faster commit may gain far more."
    return text


def verdict(ranking: Ranking, each: Sequence[Ranking]) -> list[str]:
    """A few sentences: what another device alone buys, and the winner or the group that ties.

    `each` is the scenario's ranking at every client count.
    """
    if not ranking.contenders and (unsafe := list(_unsafe(ranking))):
        return ["There is no winner.", *unsafe]
    if not ranking.contenders:
        return [f"No durable design was simulated: {ranking.baseline.name} is only a ceiling."]
    best, baseline = ranking.contenders[0], ranking.baseline
    limit = best.bottleneck[0]
    who = "It" if len(ranking.leaders) == 1 else "The first"
    if baseline in ranking.leaders or math.isnan(ranking.speedup(best)):
        logging = f"{best.share(*LOGGING_PARTS):.0%}"
        second = f"{who} spends {logging} of a transaction on logging. Its bottleneck: {limit}."
    else:
        ratio = times(ranking.speedup(best))
        gain = f"is {ratio} as quick as" if best.open_loop else f"has {ratio} the throughput of"
        second = f"{who} {gain} the baseline, {baseline.name}. Its bottleneck: {limit}."
    return [
        *_device_alone(ranking),
        _winner(ranking) + unchecked(ranking) + _patches(ranking),
        second,
        *_unsafe(ranking),
        *_overload(ranking),
        *_by_clients(ranking, each),
        *_lag(best),
        *_at_risk(best),
    ]


def caveats(shown: Sequence[Ranking]) -> list[str]:
    """What the model assumes, or is known to get wrong, in the rankings that are shown."""
    entries = [entry for ranking in shown for entry in ranking.contenders]
    assumed = [_CXL_CAVEAT] if any(entry.on_cxl for entry in entries) else []
    assumed += dict.fromkeys(text for entry in entries for text in _distant_checkpoints(entry))
    assumed += dict.fromkeys(text for entry in entries for text in _data_files(entry))
    reasons: dict[str, dict[str, None]] = {}
    for entry in entries:
        if entry.unchecked and (text := crash_check.explanation(entry.row)):
            reasons.setdefault(text, {})[entry.row["design"]] = None
    assumed += [
        f"Why {listed(designs)} went unchecked: {text}" for text, designs in reasons.items()
    ]
    return [*assumed, *misses(entry.row for entry in entries)]


def details(ranking: Ranking) -> Iterator[str]:
    """The reasons behind a verdict, for the report."""
    if not ranking.contenders:
        return
    best = ranking.contenders[0]
    for entry in dict.fromkeys([best, ranking.baseline]):
        yield (
            f"With {entry.name}, logging takes {entry.share(*LOGGING_PARTS):.0%} of a "
            f"transaction. The bottleneck: {entry.bottleneck[0]} ({entry.bottleneck[1]})."
        )
    yield from _by_device(ranking)
    yield from _standby(best)
    if crash_check.status(best.row) == "safe" and (covered := crash_check.explanation(best.row)):
        yield f"The crash check of {best.name}: {covered}"
    if ranking.ceilings and not best.open_loop:
        ceiling = ranking.ceilings[0]
        yield (
            f"{ceiling.row['design']} is not durable, so it is a ceiling and no contender: the "
            f"best reaches {best.score.value / ceiling.score.value:.0%} of it."
        )


def group(entries: Iterable[Entry]) -> str:
    """All their names, as in `stock and aio on nvme; streaming on cxl`."""
    designs: dict[str, list[str]] = {}
    for entry in entries:
        designs.setdefault(entry.row["device"], []).append(str(entry.row["design"]))
    return "; ".join(f"{listed(each, len(each))} on {device}" for device, each in designs.items())


def device_gains(ranking: Ranking) -> str:
    """The baseline's design on each other device, as in `2.10x on cxl`; "" if there is none."""
    baseline = ranking.baseline
    moved = [e for e in ranking.contenders if e.row["design"] == baseline.row["design"]]
    gains = [
        f"{times(ranking.speedup(e))} on {e.row['device']}{_tie(e, baseline)}"
        for e in moved
        if e is not baseline and ranking.speedup(e) > 0
    ]
    return listed(gains, len(gains)) if gains else ""


def _tie(entry: Entry, other: Entry) -> str:
    return "" if entry.beats(other) or other.beats(entry) else " (too close to call)"


def _device_alone(ranking: Ranking) -> Iterator[str]:
    if gains := device_gains(ranking):
        yield f"A change of device alone, against {ranking.baseline.name}: {gains}."


def _unsafe(ranking: Ranking) -> Iterator[str]:
    if unsafe := [entry for entry in ranking.unranked if entry.unsafe]:
        yield f"Unsafe, and so not ranked: {group(unsafe)}. A crash can lose what it acknowledged."


def unchecked(ranking: Ranking) -> str:
    """Of those that lead, or that are ahead of the baseline."""
    ahead = (e for e in ranking.contenders if e in ranking.leaders or e.beats(ranking.baseline))
    designs = list(dict.fromkeys(entry.row["design"] for entry in ahead if entry.unchecked))
    if not designs:
        return ""
    verb = "is" if len(designs) == 1 else "are"
    return f" But {listed(designs, len(designs))} {verb} unchecked, and may not survive a crash."


def _patches(ranking: Ranking) -> str:
    designs = {entry.row["design"]: entry.needs_patch for entry in ranking.leaders}
    patched = [design for design, needs in designs.items() if needs]
    if not patched:
        return ""
    who = "It needs" if len(ranking.leaders) == 1 else "All need"
    who = "All but stock need" if len(patched) < len(designs) else who
    return f" {who} a patched {engine(ranking)}."


def engine(ranking: Ranking) -> str:
    """What the user runs, going by the size of its log's pages."""
    page_size = stored(ranking.baseline.row, "settings").get("wal.page_size", "8KiB")
    return "PostgreSQL" if page_size == "8KiB" else "engine"


def _winner(ranking: Ranking) -> str:
    best, *others = ranking.contenders
    if best.overloaded:
        tps = rounded(best.row["tps"])
        return f"Nothing keeps up with workload.rate. {best.name} comes first, with {tps} tps."
    if not others:
        return f"{best.name} is the only contender, with {_figure(best)}."
    if math.isnan(best.score.margin):
        return (
            "Too close to call, since one replication gives no interval. "
            f"{best.name} came first with {_figure(best)}."
        )
    if len(leaders := ranking.leaders) > 1:
        error = known_error(*leaders)
        why = f"the model's known error of {error:.0%}"
        if best.score.value > (1 + error) * leaders[-1].score.value:
            why = "their intervals"
        return f"Too close to call, within {why}: {group(leaders)}. They have {_figure(*leaders)}."
    lead, second = ranking.lead, others[0].name
    if others[0].overloaded:
        margin = "and nothing else keeps up"
    elif lead < 1:
        margin = f"{lead:.1%} ahead of {second}"
    else:
        margin = f"{times(1 + lead)} as fast as {second}"
    return f"The winner is {best.name} with {_figure(best)}, {margin}."


def _overload(ranking: Ranking) -> Iterator[str]:
    behind = [entry for entry in ranking.contenders if entry.overloaded]
    if behind:
        names = listed(f"{entry.name} ({number(entry.row['tps'])} tps)" for entry in behind)
        yield (
            f"Overloaded at this rate and client count: {names}. There the backlog grows for as "
            "long as the run lasts, so latency and speedup mean nothing. To compare capacities, "
            "sweep without workload.rate."
        )


def _by_device(ranking: Ranking) -> Iterator[str]:
    """What a change of design buys on each device."""
    baseline = ranking.baseline
    others = [e for e in ranking.contenders if e is not baseline and ranking.speedup(e) > 0]
    bests: dict[str, Entry] = {}
    for entry in others:
        bests.setdefault(entry.row["device"], entry)
    if len({*bests, baseline.row["device"]}) < 2:
        return
    gains = (f"{e.name}, {times(ranking.speedup(e))}{_tie(e, baseline)}" for e in bests.values())
    yield f"The best alternative to the baseline on each device: {'; '.join(gains)}."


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
    error = known_error(ranking.contenders[0], ranking.baseline)
    if _gain(high, -1) <= max(_gain(low, +1), (1 + error) * _gain(low, 0)):
        return
    ends = (f"{times(_gain(one, 0))} at {one.clients}" for one in (low, high))
    text = f"The best speedup depends on the number of clients: from {' to '.join(ends)}."
    peak = max(comparable, key=lambda one: one.baseline.score.value)
    best = max(one.contenders[0].score.value for one in comparable) / peak.baseline.score.value
    if not ranking.baseline.open_loop and _gain(ranking, 0) > (1 + error) * best:
        text += (
            f" Peak against peak, the gain is only {times(best)}: the baseline reaches "
            f"{_figure(peak.baseline)} with {peak.clients} clients."
        )
    yield text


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
        if stored(row, "provenance").get("workload", {}).get("digest"):
            yield "The standby repeats the listing, so a short one flatters its caches."


def _distant_checkpoints(entry: Entry) -> Iterator[str]:
    """Said where the distance is an assumption, and page images depend on it."""
    settings, origin = stored(entry.row, "settings"), stored(entry.row, "provenance")
    timed = entry.row.get("checkpoint_interval_s", 0) > 0
    if CHECKPOINT_KEY in origin.get("assumed", ()) and entry.logs_page_images and not timed:
        yield (
            f"Checkpoints are taken to be {settings[CHECKPOINT_KEY]} of WAL apart. "
            "PostgreSQL's defaults give about 540MiB, and many more page images: "
            f"--set {CHECKPOINT_KEY}=540MiB."
        )


def _data_files(entry: Entry) -> Iterator[str]:
    """What a pass's tps means, and the settings that need a patch even with `stock`."""
    settings = stored(entry.row, "settings")
    if settings.get("data.device", "none") == "none":
        return
    script = settings.get("workload.script")
    if script in ("scan", "prewarm", "checkpoint"):
        pages = settings["workload.records"]
        unit = ", so tps is MiB/s" if pages == _PAGES_IN_A_MIB else ""
        yield f"A transaction of {entry.row['workload']} is {pages} pages of the table{unit}."
    uses_aio = settings.get("data.io_method", "sync") != "sync"
    if uses_aio and settings.get("data.async_writes") and script not in ("scan", "prewarm"):
        yield (
            "With AIO, data files are also written asynchronously here, which needs a patched "
            "PostgreSQL. Version 18 only reads that way: --set data.async_writes=false."
        )
    if (access := settings.get("data.access", "calls")) != "calls":
        yield f"data.access={access} needs a patched PostgreSQL, and is not checked on hardware."


def _at_risk(entry: Entry) -> Iterator[str]:
    if (commits := entry.row.get("commits_at_risk", 0)) > 0:
        yield (
            f"Asynchronous commits are not durable: with {entry.name}, a crash would lose about "
            f"{rounded(commits)} that were acknowledged."
        )


def _lag(entry: Entry) -> Iterator[str]:
    load = entry.row.get("standby_replay_load", 0)
    if load > 1 and not entry.waits_for_apply:
        yield (
            f"The standby's replay keeps up with only {1 / load:.0%} of this load, so its lag "
            "grows for as long as the load lasts; `replay.record` sets its speed."
        )


def _figure(*entries: Entry) -> str:
    """Their score or its range, to three digits, since the model knows no more."""
    column = "latency_mean_us" if entries[0].open_loop else "tps"
    values = sorted(entry.row[column] for entry in entries)
    ends = " to ".join(dict.fromkeys(map(rounded, (values[0], values[-1]))))
    return f"a mean latency of {ends} us" if entries[0].open_loop else f"{ends} tps"
