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
    from sim.config import plan
    from sim.running import study as experiment
    from sim.running.runner import open_runner
    from sim.studies.sweep.table import ranking_table

    flags = {"design": design, "device": device, "workload": workload, "clients": clients}
    axes = {axis: options.joined(values, f"--{axis}") for axis, values in flags.items()}
    asked = plan.from_arguments(axes, plan.parse_set(settings or ()), seed, replications)
    asked = experiment.load_plan(config, asked)
    workers = open_runner(jobs, scheduler, resume=resume, verbose=True)
    outputs = {"out": out, "timeline": timeline, "report": report}
    run_and_answer(experiment, asked, workers, ranking_table, **outputs, sensitivity=sensitivity)
