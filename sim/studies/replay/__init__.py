"""`sim replay`: a sweep whose points are crash recoveries. See docs/replay.md."""
