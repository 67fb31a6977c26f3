"""Commits to pmwal's own log or store, or checks what a crash left of it.

python ours.py wal|kv load|check PATH      a file, or a folder in which `load` creates one
"""

import os
import sys

from rust_core import Kv, Wal

CAPACITY_BYTES = 4096
#: More than fits, so that the log wraps around and the store compacts.
VALUES = [bytes([n]) * 600 for n in range(1, 10)]


def load_wal(wal: Wal) -> None:
    for value in VALUES:
        lsn = wal.append_and_commit(value)
        print("committed")
        wal.truncate(lsn)


def check_wal(wal: Wal, commits: int) -> bool:
    """The last commit is there, unless the next is, and perhaps one record beside it."""
    found = [data for _, data in wal.records()]
    ends = range(commits, commits + 2)
    return any(found == VALUES[max(0, end - size) : end] for end in ends for size in (1, 2))


def load_kv(kv: Kv) -> None:
    for value in VALUES:
        with kv.transaction() as transaction:
            transaction.put(b"whole", value)
            transaction.put(b"first", value[:1])
        print("committed")


def check_kv(kv: Kv, commits: int) -> bool:
    states = [{}, *({b"whole": value, b"first": value[:1]} for value in VALUES)]
    return dict(kv) in states[commits : commits + 2]


kind, action, path = sys.argv[1:]
opener, load, check = (Wal, load_wal, check_wal) if kind == "wal" else (Kv, load_kv, check_kv)
path = os.path.join(path, kind) if os.path.isdir(path) else path
exists = os.path.exists(path)
if action == "load":
    load(opener.open(path) if exists else opener.create(path, CAPACITY_BYTES))
else:
    with open(os.environ["PMWAL_ACKED"]) as acked:
        commits = len(acked.readlines())
    is_sound = check(opener.open(path), commits) if exists else commits == 0
    sys.exit(0 if is_sound else f"wrong after {commits} commits")
