"""`python -m sim`."""

from sim.common.command import run

if __name__ == "__main__":
    run("sim.cli.app", "python -m sim")
