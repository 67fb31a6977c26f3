"""The commands of `python -m crashsim`."""

from crashsim._commands import fuzz, inspect, mutants, replay, storelog
from sim.common.command import new_app

app = new_app("Test persistent-memory logs and programs against crashes.")

app.command("fuzz")(fuzz.main)
app.command("mutants")(mutants.main)
app.command("storelog")(storelog.main)
app.command("replay")(replay.main)
app.command("inspect")(inspect.main)
