"""Runs the points of a study on workers, and caches what is finished."""
