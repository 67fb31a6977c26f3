"""Crash-checks a design: records short runs of it, and crashes each with `crashsim.check`."""
