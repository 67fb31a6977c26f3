"""Crash tests of logs: the real one, and broken ones that show that the tests can fail."""
