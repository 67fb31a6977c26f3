"""How long a sweep simulates a point: in short batches, until it reaches `run.precision`."""

from models.designs import DESIGNS
from models.server.transactions import CPU_GROUP, Source
from models.settings.config import Run
from models.simulate import default_transactions
from sim.config.points import Job
from sim.running.study import StoppingRule

#: A batch is this share of a full-length run, and at least so many transactions.
_BATCH_SHARE = 1 / 32
_MIN_BATCH = 64
_MIN_BATCH_PER_CLIENT = 4
_WARMUP_PER_CLIENT = 3
#: At the default precision, a noisy point gives up at this share of the full length. Its many
#: batches then give about the interval that four full-length runs would.
_MAX_SHARE = 1 / 2
#: A tighter precision raises that limit with its square, by this factor at most.
_MAX_GROWTH = 100


def stopping_rule(job: Job, replications: int) -> StoppingRule | None:
    """`None` if each replication must be a single run of the full or the given length."""
    config, run = job.config, job.config.run
    # A backlog, a standby's lag and a checkpoint's wave of page images all need time to show.
    evolves = config.workload.rate_per_s or config.standby.wait != "off" or run.from_checkpoint
    # So may a user's design: a short batch would never fill a buffer that it drains too slowly.
    unknown = config.design not in DESIGNS
    if run.transactions or not run.precision or replications < 2 or evolves or unknown:
        return None
    full = default_transactions(config)
    length = max(int(full * _BATCH_SHARE), _MIN_BATCH, _MIN_BATCH_PER_CLIENT * config.clients)
    # Only whole passes over a short listing have its exact load, and only whole groups of draws
    # have the exact mean CPU time.
    period = Source(config).period
    length = _whole(length, period if 1 < period <= full else CPU_GROUP)
    growth = min(_MAX_GROWTH, max(1, Run().precision / run.precision) ** 2)
    batch = job.changed("run.transactions", min(length, full))
    warmup = run.warmup or _whole(_WARMUP_PER_CLIENT * config.clients + length // 10, CPU_GROUP)
    return StoppingRule(
        batch=batch.changed("run.warmup", warmup),
        precision=run.precision,
        max_transactions=replications * full * _MAX_SHARE * growth,
    )


def _whole(count: int, group: int) -> int:
    """The nearest multiple of `group`, and at least one."""
    return group * max(1, round(count / group))
