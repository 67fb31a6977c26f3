"""The host's settings, from the microbenchmarks of its cores."""

from models.settings.config import Host
from sim.config.grid import Part
from sim.studies.calibrate.measure import SLEEPS_NS, Case, Measurements
from sim.studies.calibrate.values import Measured, Values, with_measured

#: A quicker call came before the thread was asleep, and never entered the kernel.
_SYSTEM_CALL_NS = 300


def host_part(found: Measurements) -> Part:
    copy = Case("copy")
    values = {
        "cores": Measured(found.cores, "the cores that it could use"),
        "copy_bytes_per_s": Measured(found.median(copy, "bytes_per_s"), "8 KiB copies, uncached"),
        "cached_copy_bytes_per_s": Measured(
            found.median(copy, "cached_bytes_per_s"), "8 KiB copies within 128 KiB"
        ),
        "local_atomic_ns": Measured(found.median(Case("atomic")), "a locked add"),
    }
    if found.has(Case("transfer")):
        values |= _between_cores(found)
    return with_measured(Host(), {}, values)


def _between_cores(found: Measurements) -> Values:
    calls_ns = {sleep: found.median(Case("wake", sleep), "waker_ns") for sleep in SLEEPS_NS}
    longest = SLEEPS_NS[-1]
    switch_ns = next((ns for ns in calls_ns.values() if ns > _SYSTEM_CALL_NS), calls_ns[longest])
    delay_ns = found.median(Case("wake", longest), "delay_ns")
    long_sleep = f"a sleep of {longest // 1000} us"
    return {
        "atomic_ns": Measured(found.median(Case("transfer")), "half a ping-pong between two cores"),
        "switch_ns": Measured(switch_ns, "the waker's call, for a thread that has just slept"),
        "wake_call_ns": Measured(calls_ns[longest], f"the waker's call, after {long_sleep}"),
        "wake_ns": Measured(
            delay_ns - switch_ns, f"until a thread runs after {long_sleep}, less `switch`"
        ),
    }
