"""`sim replay`."""

from typing import Annotated

from typer import Option

from sim.cli import options
from sim.common import flags


def main(
    config: options.Config = None,
    prefetch: Annotated[
        list[str] | None, Option(metavar="A,B", help="none, pread or fadvise. Default: all three.")
    ] = None,
    device: options.Devices = None,
    workload: options.Workloads = None,
    settings: options.Settings = None,
    seed: flags.Seed = None,
    replications: options.Replications = None,
    jobs: flags.Jobs = None,
    scheduler: flags.Scheduler = None,
    out: options.Out = None,
    report: options.Report = None,
    sensitivity: options.Sensitivity = True,
    timeline: options.Timeline = None,
    resume: options.Resume = True,
) -> None:
    """Compare ways to prefetch during crash recovery.

    \b
    The device holds the tables, and defaults to nvme.
      replay --device nvme,ebs-gp3 --set wal.full_page_writes=on,off
      replay --workload waldump.txt --set replay.in_flight=1,4,16 --report report.html
    """
    from sim.cli.run_study import run_and_answer
    from sim.running.runner import open_runner
    from sim.studies.replay.run import REPLAY

    axes = {"prefetch": prefetch, "device": device, "workload": workload}
    plan = REPLAY.load_plan(config, options.plan_of(axes, settings, seed, replications))
    with open_runner(jobs, scheduler, resume=resume, verbose=True) as runner:
        run_and_answer(REPLAY, plan, runner, out, timeline, report, sensitivity=sensitivity)
