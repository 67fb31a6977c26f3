"""`sim sweep`."""

from typing import Annotated

from typer import Option

from sim.cli import options
from sim.common import flags


def main(
    config: options.Config = None,
    design: Annotated[
        list[str] | None,
        Option(metavar="A,B", help="Names from `list`, or Python files. Default: all built-in."),
    ] = None,
    device: options.Devices = None,
    workload: options.Workloads = None,
    clients: Annotated[
        list[str] | None, Option(metavar="1,8,32", help="Client counts. Default: 1,4,16,32,64.")
    ] = None,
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
    """Compare designs over devices, workloads and client counts.

    \b
    What would PMEM, CXL or AIO buy on your own disk and workload?
      sweep --device fsync.txt,optane-100,cxl --workload waldump.txt --report report.html
    """
    from sim.cli.run_study import run_and_answer
    from sim.running.runner import open_runner
    from sim.studies.sweep.run import SWEEP

    axes = {"design": design, "device": device, "workload": workload, "clients": clients}
    plan = SWEEP.load_plan(config, options.plan_of(axes, settings, seed, replications))
    with open_runner(jobs, scheduler, resume=resume, verbose=True) as runner:
        run_and_answer(SWEEP, plan, runner, out, timeline, report, sensitivity=sensitivity)
