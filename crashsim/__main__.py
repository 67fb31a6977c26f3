"""`python -m crashsim`."""

from sim.common.command import run

if __name__ == "__main__":
    run("crashsim._commands.app", "python -m crashsim")
