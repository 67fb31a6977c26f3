"""The commands of `python -m crashsim`."""

from crashsim._commands import fuzz, inspect, mutants, replay, run, storelog
from sim.common.command import new_app

app = new_app("Test persistent-memory logs and programs against crashes.")

# Whatever follows the program's name is its own, even without `--`.
app.command("run", context_settings={"allow_interspersed_args": False})(run.main)
app.command("fuzz")(fuzz.main)
app.command("mutants")(mutants.main)
app.command("storelog")(storelog.main)
app.command("replay")(replay.main)
app.command("inspect")(inspect.main)
