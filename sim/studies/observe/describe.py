"""The sections of the config, with every value that follows from the watch without a fit."""

from collections.abc import Mapping
from dataclasses import replace

from models.devices import fixed_sync_profile
from models.params import Origin
from models.server.transactions import COMMIT_BYTES
from models.settings.config import Host, Wal, Workload
from sim.config.grid import Part
from sim.config.settings import declared
from sim.studies.observe.views import IDLE, IN_TRANSACTION, ROW_LOCK, RUNNING, WAL
from sim.studies.observe.watch import Observation

LOOPS = ("open", "closed")

#: Clients that pause for longer than this, and for most of their time, are waiting for work.
_PAUSE_S = 0.002
_MAX_STATEMENTS = 100


def loop_of(seen: Observation) -> str:
    idle = seen.clients.get(IDLE, 0)
    return "open" if idle > max(seen.sessions / 2, _PAUSE_S * seen.tps) else "closed"


def describe(
    seen: Observation, loop: str, cores: int | None, listing: Part | None
) -> dict[str, Part]:
    host = Part(Host())
    if cores:
        host = with_values(host, {"cores": (cores, None)})
    elif seen.cores:
        host = with_values(host, {"cores": (seen.cores, _measured("the server's CPU affinity"))})
    else:
        host = with_values(host, {"cores": (Host().cores, Origin("assumed", "not seen", (2, 64)))})
    if seen.cold_ns:
        # Of the processes that one flush wakes, the first on each core warms it for the others.
        sharing = max(1, seen.write_tps / seen.flushes_per_s / host.value.cores)
        cold = _measured("a statement after a sleep", (0, round(2 * seen.cold_ns / sharing, -2)))
        host = with_values(host, {"cold": (seen.cold_ns / sharing, cold)})
    workload = with_values(
        listing or with_values(Part(Workload()), _records(seen)),
        {
            "cpu_per_txn": (_cpu_ns(seen, host.value.cores), _measured("the server's processes")),
            "lock_after": (0.5, Origin("assumed", "rows are locked halfway", (0, 1))),
            "statements": _statements(seen, loop),
            "read_only_share": (1 - seen.write_tps / seen.tps, _measured("commits without an ID")),
            "rate": (seen.tps, _measured("pg_stat_database")) if loop == "open" else (0, None),
        },
    )
    off_cores = sum(
        count
        for doing, count in seen.clients.items()
        if doing not in (RUNNING, WAL, ROW_LOCK) and (doing != IDLE or loop == "closed")
    )
    off_cores = max(off_cores - seen.queued_clients, off_cores / 10)
    round_trip_ns = off_cores / seen.tps / workload.value.statements * 1e9
    host = with_values(host, {"round_trip": (round_trip_ns, _measured("pg_stat_activity"))})
    return {"device": _device(seen), "workload": workload, "host": host, "wal": _wal(seen)}


def with_values(part: Part, values: Mapping[str, tuple[float, Origin | None]]) -> Part:
    """A part with these settings changed, each brought within its limits."""
    changes = {}
    for key, (value, _) in values.items():
        setting = declared(part.value)[key]
        highest = value if setting.spec.maximum is None else setting.spec.maximum
        within = max(min(value, highest), setting.spec.minimum or 0)
        kind = setting.type
        changes[setting.field] = float(f"{within:.4g}") if kind is float else kind(round(within))
    origins = {key: origin for key, (_, origin) in values.items()}
    return replace(part, value=replace(part.value, **changes), origins={**part.origins, **origins})


def _measured(source: str, plausible: tuple[float, float] | None = None) -> Origin:
    return Origin("measured", source, plausible)


def _device(seen: Observation) -> Part:
    source = "the WAL's timed calls" if seen.is_timed else "samples of pg_stat_activity"
    write_ns, sync_ns = seen.flush_ns("write"), seen.flush_ns("sync")
    profile = replace(fixed_sync_profile(0), description="The WAL's disk, as the server saw it.")
    constant = Origin("assumed", "a flush takes its mean time, whatever its size")
    keys = [key for key, each in declared(profile).items() if each.field in profile.origins]
    part = Part(profile, dict.fromkeys(keys, constant))
    if seen.writes_are_durable:
        write_ns, sync_ns = 0, write_ns
    times_ns = {"write_call": write_ns, "write_latency": sync_ns}
    return with_values(part, {key: (ns, _measured(source)) for key, ns in times_ns.items()})


def _wal(seen: Observation) -> Part:
    settings = seen.settings
    values = {
        "segment_size": settings["wal_segment_size"],
        "buffer_size": settings["wal_buffers"],
        "commit_delay": settings["commit_delay"],
        "commit_siblings": settings["commit_siblings"],
        "recycle_segments": settings["wal_recycle"],
        "full_page_writes": settings["full_page_writes"],
        "checkpoint_size": seen.checkpoint_size_bytes,
        "checkpoint_timeout": settings["checkpoint_timeout"],
        "writer_delay": settings["wal_writer_delay"],
        "writer_flush_after": settings["wal_writer_flush_after"],
    }
    origin = _measured("pg_settings")
    wal = Part(Wal(writer="on"))
    return with_values(wal, {key: (value, origin) for key, value in values.items()})


def _records(seen: Observation) -> dict[str, tuple[float, Origin]]:
    """Equal records that add up to what was logged, page images included."""
    records = max(1, round(seen.rates["records"] / seen.write_tps) - 1)
    size_bytes = (seen.rates["wal_bytes"] / seen.write_tps - COMMIT_BYTES) / records
    origin = _measured("pg_stat_wal")
    return {"records": (records, origin), "record_size": (size_bytes, origin)}


def _cpu_ns(seen: Observation, cores: int) -> float:
    if seen.cores_used is None:
        # This counts some waiting for a core too.
        return min(seen.clients.get(RUNNING, 0), cores) / seen.tps * 1e9
    return (seen.cores_used["server"] + seen.client_cores) / seen.tps * 1e9


def _statements(seen: Observation, loop: str) -> tuple[float, Origin]:
    """No view counts them. One round trip finds a session idle, and the rest in its transaction."""
    idle, inside = seen.clients.get(IDLE, 0), seen.clients.get(IN_TRANSACTION, 0)
    if inside and (loop == "open" or not idle):
        return 3, Origin("assumed", "BEGIN, one statement and COMMIT", (2, 10))
    statements = min(1 + inside / (idle or 1), _MAX_STATEMENTS)
    return statements, Origin("fitted", "idle time inside and outside transactions")
