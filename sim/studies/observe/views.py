"""What PostgreSQL 14 to 18 says of itself. Every query that `observe` sends is here."""

from collections import Counter
from typing import Any, LiteralString, NamedTuple

from sim.common.errors import InputError
from sim.studies.observe.connection import Session

OLDEST, NEWEST = 14, 18

_SETTINGS = """
SELECT name, setting, unit, vartype FROM pg_settings WHERE name IN (
    'checkpoint_completion_target', 'checkpoint_timeout', 'commit_delay', 'commit_siblings',
    'fsync', 'full_page_writes', 'max_wal_size', 'synchronous_commit', 'track_activities',
    'track_counts', 'track_wal_io_timing', 'wal_buffers', 'wal_recycle', 'wal_segment_size',
    'wal_sync_method', 'wal_writer_delay', 'wal_writer_flush_after')
"""
#: To bytes and nanoseconds. `commit_delay` has no unit in `pg_settings`, and is in microseconds.
_UNITS = {"B": 1, "kB": 1 << 10, "8kB": 8 << 10, "MB": 1 << 20, "us": 1e3, "ms": 1e6, "s": 1e9}

_IDENTITY = """
SELECT pg_is_in_recovery() AS is_standby, pg_has_role('pg_read_all_stats', 'usage') AS may_see,
    quote_ident(current_user) AS role, pid, extract(epoch FROM backend_start)::float8 AS started_s
FROM pg_stat_activity WHERE pid = pg_backend_pid()
"""

# A transaction gets an ID at its first write, so the IDs count the transactions that write.
_COUNTERS = """
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int8 AS xids, wal_records AS records,
    wal_fpi AS images, wal_bytes, wal_buffers_full AS buffers_full, databases.*, io.*, checkpoints.*
FROM pg_stat_wal, (
    SELECT sum(xact_commit) AS commits, sum(xact_rollback) AS rollbacks FROM pg_stat_database
) databases, """
_IO_BEFORE_18 = """(
    SELECT wal_write AS writes, wal_write_time AS write_ms, wal_sync AS syncs,
        wal_sync_time AS sync_ms FROM pg_stat_wal
) io, """
_IO = """(
    SELECT sum(writes) AS writes, sum(write_time) AS write_ms, sum(fsyncs) AS syncs,
        sum(fsync_time) AS sync_ms FROM pg_stat_io WHERE object = 'wal' AND context = 'normal'
) io, """
_CHECKPOINTS_BEFORE_17 = """(
    SELECT checkpoints_timed + checkpoints_req AS checkpoints FROM pg_stat_bgwriter
) checkpoints"""
_CHECKPOINTS = """(
    SELECT num_timed + num_requested AS checkpoints FROM pg_stat_checkpointer
) checkpoints"""

# A session counts once it has done anything since ours began, which leaves out a pool's spares.
_ACTIVITY = """
SELECT backend_type = 'client backend' AS is_client, state, wait_event_type AS wait_type,
    wait_event, client_addr IS NULL OR client_addr << '127/8' OR client_addr = '::1' AS is_local,
    count(*) AS processes
FROM pg_stat_activity
WHERE pid <> pg_backend_pid() AND CASE backend_type
    WHEN 'client backend' THEN state = 'active' OR state_change > to_timestamp(%s)
    ELSE wait_event_type = 'IO' END
GROUP BY 1, 2, 3, 4, 5
"""

#: What a client's process can be doing, besides the waits that go by their own names.
RUNNING, WAL, ROW_LOCK = "running", "waiting for WAL", "waiting for locks"
IDLE, IN_TRANSACTION = "idle", "idle in transaction"


class Server(NamedTuple):
    version: int
    #: By PostgreSQL's names: switches as bools, and numbers in bytes and nanoseconds.
    settings: dict[str, Any]
    #: The process that serves our session, and when it started.
    pid: int
    started_s: float


def read_server(session: Session) -> Server:
    """Refuses a server on which a commit's time cannot be seen."""
    version = session.info.server_version // 10_000
    if version < OLDEST:
        raise InputError(f"the server is PostgreSQL {version}; its views of WAL came in {OLDEST}")
    (own,) = session.execute(_IDENTITY).fetchall()
    if own["is_standby"]:
        raise InputError("the server is a standby, and commits nothing; watch its primary")
    if not own["may_see"]:
        raise InputError(
            "this role cannot see what other sessions do. As a superuser, run: "
            f"GRANT pg_monitor TO {own['role']}"
        )
    settings = {row["name"]: _value(row) for row in session.execute(_SETTINGS)}
    for name in ("track_activities", "track_counts"):
        if not settings[name]:
            raise InputError(f"{name} is off, so the views are empty. {how_to_enable(name)}")
    return Server(version, settings, own["pid"], own["started_s"])


def how_to_enable(setting: str) -> str:
    return f"As a superuser, run: ALTER SYSTEM SET {setting} = on; and then SELECT pg_reload_conf()"


def read_counters(session: Session, server: Server) -> dict[str, float]:
    """Totals of the whole cluster, since all its databases share one log."""
    io: LiteralString = _IO if server.version >= 18 else _IO_BEFORE_18
    checkpoints: LiteralString = _CHECKPOINTS if server.version >= 17 else _CHECKPOINTS_BEFORE_17
    (row,) = session.execute(_COUNTERS + io + checkpoints).fetchall()
    return {name: float(value or 0) for name, value in row.items()}


def ping(session: Session) -> None:
    session.execute("SELECT 1")


class Sample(NamedTuple):
    """Numbers of processes, at one moment or summed over many."""

    #: The clients' processes, by what they are doing.
    clients: Counter[str]
    #: "local" for clients on the server's machine; "write" and "sync" for any process in that
    #: system call on the log.
    others: Counter[str]


def add_sample(session: Session, server: Server, total: Sample) -> None:
    for row in session.execute(_ACTIVITY, [server.started_s]):
        call = (row["wait_event"] or "").lower().removeprefix("wal")
        if row["wait_type"] == "IO" and call in ("write", "sync"):
            total.others[call] += row["processes"]
        if row["is_client"]:
            doing = activity(row["state"], row["wait_type"], row["wait_event"])
            total.clients[doing] += row["processes"]
            total.others["local"] += row["processes"] * row["is_local"]


def activity(state: str | None, wait_type: str | None, wait_event: str | None) -> str:
    if wait_type is None or wait_event is None:
        return RUNNING
    if wait_type == "Client":
        return IDLE if state == "idle" else IN_TRANSACTION
    # Such as WALWrite, WALInsert and WALSync. PostgreSQL 17 changed the case of some.
    if wait_event.lower().startswith("wal"):
        return WAL
    return ROW_LOCK if wait_type == "Lock" else f"{wait_type}:{wait_event}"


def _value(row: dict[str, Any]) -> object:
    if row["vartype"] == "bool":
        return row["setting"] == "on"
    if row["vartype"] not in ("integer", "real"):
        return row["setting"]
    unit = "us" if row["name"] == "commit_delay" else row["unit"]
    return float(row["setting"]) * _UNITS.get(unit, 1)
