"""Fits a memory's profile to the times of sequential, fenced writes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from models.devices import PmemProfile
from models.devices.pmem import LINE_BYTES
from models.devices.profile import GIB
from sim.devicefit.figures import Figure, tables

#: First guesses. The model has corners, so the fit starts from every combination.
_GUESSES = {
    "store_line_ns": (10,),
    "clwb_latency_ns": (100,),
    "clwb_line_ns": (40,),
    "clwb_dimm_bytes_per_s": (1e9,),
    "ntstore_issue_ns": (3,),
    "ntstore_latency_ns": (80, 160),
    "ntstore_line_ns": (10, 40),
    "ntstore_dimm_bytes_per_s": (2e9,),
    "writers_per_dimm": (3, 10),
    "writer_slowdown": (0.1,),
}
#: A figure that misses by more than about this counts less, so that a few odd ones do not rule.
_OUTLIER = 0.05


def expected_ns_per_op(profile: PmemProfile, op: str, size_bytes: int, threads: int) -> float:
    """What the device model gives in a steady state, in closed form, for whole cache lines."""
    lines = size_bytes / LINE_BYTES
    if op == "clwb":
        issue_ns, least_ns = profile.store_line_ns, profile.clwb_latency_ns
        line_ns = profile.clwb_line_ns
    else:
        issue_ns, least_ns = profile.ntstore_issue_ns, profile.ntstore_latency_ns
        line_ns = profile.ntstore_line_ns
    own_ns = lines * issue_ns + max(least_ns, (lines - 1) * line_ns)
    return max(own_ns, threads * size_bytes * 1e9 / _peak_bytes_per_s(profile, op, threads))


def fit_pmem(start: PmemProfile, figures: Sequence[Figure]) -> PmemProfile:
    """`start` with a new value for each parameter that it marks as fitted."""
    if start.name == "optane-100":
        figures = [*figures, *_fast20_ntstore()]

    def errors(profile: PmemProfile) -> list[float]:
        ratios = [
            expected_ns_per_op(replace(profile, dimms=f.dimms or 1), f.op, f.size_bytes, f.threads)
            / f.measured_ns
            for f in figures
        ]
        if start.name == "optane-100":
            one_dimm, fast20 = replace(profile, dimms=1), tables()["fast20"]
            ratios += [
                _peak_bytes_per_s(one_dimm, "ntstore", threads) / (gib_s * GIB)
                for threads, gib_s in zip(fast20["threads"], fast20["one_dimm_gib_s"], strict=True)
            ]
        return [math.log(ratio) for ratio in ratios]

    return _minimise(start, errors)


def _peak_bytes_per_s(profile: PmemProfile, op: str, threads: int) -> float:
    one = profile.clwb_dimm_bytes_per_s if op == "clwb" else profile.ntstore_dimm_bytes_per_s
    crowd = max(0.0, threads / profile.dimms - profile.writers_per_dimm)
    slowdown = min(1 + crowd * profile.writer_slowdown, profile.media_line_bytes / LINE_BYTES)
    return profile.dimms * one / slowdown


def _fast20_ntstore() -> list[Figure]:
    """One thread's latencies. That machine has no fenced non-temporal runs with more."""
    fast20 = tables()["fast20"]
    return [
        Figure("optane-100", "ntstore", size_bytes, 1, 6, time_ns, fitted=True)
        for size_bytes, time_ns in zip(fast20["size_bytes"], fast20["ntstore_ns"], strict=True)
    ]


def _minimise(start: PmemProfile, errors: Callable[[PmemProfile], list[float]]) -> PmemProfile:
    free = [name for name, origin in start.origins.items() if origin.kind == "fitted"]

    def profile_at(logs: Any) -> PmemProfile:
        values: dict[str, Any] = dict(zip(free, map(math.exp, logs), strict=True))
        return replace(start, **values)

    def residuals(logs: Any) -> list[float]:
        return errors(profile_at(logs))

    results = [
        least_squares(
            residuals,
            [math.log(value) for value in guess],
            bounds=(-7, 25),
            loss="soft_l1",
            f_scale=_OUTLIER,
        )
        for guess in product(*(_GUESSES[name] for name in free))
    ]
    best = min(results, key=lambda result: result.cost)
    # The optimiser leaves such a value wherever rounding takes it, which differs between machines.
    decided = np.flatnonzero(np.asarray(best.jac).any(axis=0))
    if loose := [name for index, name in enumerate(free) if index not in decided]:
        raise ValueError(f"no figure of {start.name} decides {', '.join(loose)}: mark it assumed")
    return profile_at(best.x)
