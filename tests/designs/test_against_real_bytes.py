"""The check of abstract records agrees with `crashsim.check` of the same steps on real bytes."""

from itertools import permutations
from random import Random

import crashsim
import sim

TAIL, LOG_OFFSET = -64, 64
STEPS = ("record", "flush record", "fence", "tail", "flush tail", "fence")


def as_design(steps, streams):
    class Generated(sim.Design):
        needs_pmem = True

        def insert(self, ctx, size_bytes):
            start, end = self.log.reserve(ctx, size_bytes)
            for step in steps:
                if step == "record":
                    (ctx.ntstore if streams else ctx.store)(start, end)
                elif step == "tail":
                    ctx.store(TAIL, TAIL + 8, value=end)
                elif step == "fence":
                    yield from ctx.fence()
                else:
                    ctx.flush(*((start, end) if step == "flush record" else (TAIL, TAIL + 8)))
            return end

        def commit(self, ctx, position):
            yield from ()

        def recover(self, image):
            return image.word(TAIL)

    return Generated


def check_bytes(steps, streams):
    def program(mem):
        for start, end in ((0, 72), (72, 160)):
            for step in steps:
                if step == "record":
                    (mem.ntstore if streams else mem.store)(
                        LOG_OFFSET + start, b"r" * (end - start)
                    )
                elif step == "tail":
                    mem.store(0, end.to_bytes(8, "little"))
                elif step == "fence":
                    mem.sfence()
                elif step == "flush tail":
                    mem.clwb(0)
                else:
                    for position in range(start, end, 8):
                        mem.clwb(LOG_OFFSET + position)
        mem.ack(end)

    def recover(mem, acked):
        end = int.from_bytes(mem.load(0, 8), "little")
        assert end >= max(acked, default=0)
        assert mem.equals(LOG_OFFSET, b"r" * end)

    crashsim.check(program, recover)


def passes(check, *args, **options):
    try:
        check(*args, **options)
    except crashsim.CrashViolation:
        return False
    return True


def test_the_verdicts_agree_on_reorderings_of_a_tail_pointers_steps():
    cases = [(steps, streams) for steps in sorted(set(permutations(STEPS))) for streams in (0, 1)]
    expected = {case: passes(check_bytes, *case) for case in cases}
    safe = [case for case in cases if expected[case]]
    assert 0 < len(safe) < 20
    for case in safe + Random(1).sample(cases, 100):
        # The first run has one client, as the program on bytes has.
        assert passes(sim.check_design, as_design(*case), runs=1) == expected[case], case
