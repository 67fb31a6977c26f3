#!/usr/bin/env python3
"""Holds `crashsim run` against the known crash behaviour of SQLite, Redis and PostgreSQL.

    scripts/check-programs.py [WORD...]     only the cases whose titles hold every word

It needs sqlite3, redis-server, and PostgreSQL's pg_config. All cases take about 15 minutes.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "docs/examples/programs"
MODELS = ("posix", "ext4", "ordered")
#: The example checkers' exit statuses.
FAULTS = {"1": "broken", "3": "lost"}
SQLITE = {
    ("DELETE", "EXTRA"): ("passes",) * 3,
    ("DELETE", "FULL"): ("lost",) * 3,
    ("DELETE", "OFF"): ("broken", "broken", "lost"),
    ("WAL", "FULL"): ("passes",) * 3,
    ("WAL", "NORMAL"): ("lost",) * 3,
    ("WAL", "OFF"): ("broken", "broken", "lost"),
}
REDIS = ("broken", "broken", "passes")
POSTGRES = {
    "": "passes",
    "synchronous_commit=off": "lost",
    "fsync=off": "broken",
    "full_page_writes=off": "broken",
}

Command = list[str | Path]
#: Fills a folder, and returns the checker, the program, and the seconds to search for.
SetUp = Callable[[Path], tuple[str, Command, int]]


def quietly(*command: str | Path, **options: object) -> None:
    subprocess.run(command, check=True, capture_output=True, text=True, **options)


def sqlite(journal: str, synchronous: str, folder: Path) -> tuple[str, Command, int]:
    quietly("sqlite3", folder / "x.db", f"PRAGMA journal_mode={journal}; CREATE TABLE t (x)")
    load = [f"PRAGMA synchronous={synchronous}", ".read load.sql"]
    return "./check-sqlite.sh", ["sqlite3", folder / "x.db", *load], 45


def redis(folder: Path) -> tuple[str, Command, int]:
    quietly("./load-redis.sh", folder, env=os.environ | {"INCREMENTS": "0"})
    return "./check-redis.sh", ["./load-redis.sh", folder], 45


def postgres(setting: str, folder: Path) -> tuple[str, Command, int]:
    as_user = []
    if os.geteuid() == 0:
        as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        shutil.chown(folder, "nobody", "nogroup")
    quietly(*as_user, "initdb", "--no-sync", "--wal-segsize=1", folder)
    table = "CREATE TABLE t AS SELECT generate_series(1, 200) id, false is_set"
    quietly(*as_user, "postgres", "--single", "-D", folder, "postgres", input=table)
    checker = " ".join([*as_user, "./check-postgres.sh"])
    load = [*as_user, "./load-postgres.sh", folder, *(["-c", setting] if setting else [])]
    return checker, load, 120


def cases() -> Iterator[tuple[str, SetUp, str, str]]:
    for (journal, synchronous), verdicts in SQLITE.items():
        for model, verdict in zip(MODELS, verdicts, strict=True):
            title = f"SQLite {journal} {synchronous}"
            yield title, partial(sqlite, journal, synchronous), model, verdict
    for model, verdict in zip(MODELS, REDIS, strict=True):
        yield "Redis", redis, model, verdict
    for setting, verdict in POSTGRES.items():
        yield f"PostgreSQL {setting or 'defaults'}", partial(postgres, setting), "ext4", verdict


def search(set_up: SetUp, model: str, *, sees_output: bool) -> tuple[str, str]:
    """The verdict in a word, and all that `crashsim run` printed."""
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        # A copy, since PostgreSQL's user may be unable to read the checkout.
        shutil.copytree(EXAMPLES, name, dirs_exist_ok=True)
        os.mkdir("db")
        checker, program, seconds = set_up(Path("db").resolve())
        checker = checker if sees_output else f"env PMWAL_ACKED=/dev/null {checker}"
        flags = ["--dir", "db", "--model", model, "--checker", checker, "--seconds", str(seconds)]
        command = [sys.executable, "-m", "crashsim", "run", *flags, "--", *program]
        ended = subprocess.run(command, capture_output=True, text=True)
    status = re.search(r"^Image \d+: the checker exited with (\d+)", ended.stdout, re.MULTILINE)
    fault = FAULTS.get(status[1] if status else "", "unknown")
    return "passes" if ended.returncode == 0 else fault, ended.stderr + ended.stdout


def check(title: str, set_up: SetUp, model: str, expected: str) -> bool:
    start_s = time.monotonic()
    found, text = search(set_up, model, sees_output=True)
    elapsed_s = time.monotonic() - start_s
    # The search stops at the first lost commit, so look again for damage alone.
    if found == "lost" and (worse := search(set_up, model, sees_output=False))[0] != "passes":
        found, text = worse
    coverage = re.findall(
        r"^([\d,]+ images?|Exhaustive|Complete up to tier \d+)", text, re.MULTILINE
    )
    print(f"{title:34}{model:9}{found:8}{elapsed_s:4.0f} s  {', '.join(coverage)}", flush=True)
    if found != expected:
        print(f"expected: {expected}\n{text}", flush=True)
    return found == expected


def main() -> None:
    programs = subprocess.run(["pg_config", "--bindir"], check=True, capture_output=True, text=True)
    os.environ["PATH"] = f"{programs.stdout.strip()}:{os.environ['PATH']}"
    wanted = [c for c in cases() if all(word in f"{c[0]} {c[2]}" for word in sys.argv[1:])]
    results = [check(*case) for case in wanted]
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
