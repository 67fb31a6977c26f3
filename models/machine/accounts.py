"""The accounts that a process's time is charged to."""

#: The parts of a transaction's time. They add up to its latency.
PARTS = (
    "cpu",
    "row_lock",
    "insert",
    "insert_lock",
    "write_lock",
    "write",
    "flush",
    "map",
    "other",
)
