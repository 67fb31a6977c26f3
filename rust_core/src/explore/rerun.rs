//! Running a case again, crash by crash.

use super::case::{Case, CrashedRun};
use super::explain::Timeline;
use super::report::Failure;
use super::runner::{Reading, Recording, Runner};
use super::subject::{Cause, Fault};
use crate::medium::emulated::run::Origin;
use crate::medium::emulated::trace::{Ack, Kind};

pub(crate) enum Verdict {
    Passed,
    Failed(Cause),
    /// The code no longer reaches one of the crash states.
    Impossible,
}

pub(crate) struct Rerun {
    pub runs: Vec<CrashedRun>,
    pub acked: Vec<Ack>,
    pub verdict: Verdict,
}

impl Case {
    /// Runs the case. Without `judges`, it stops before the last recovery.
    pub(crate) fn rerun(
        &self,
        runner: &mut Runner<'_>,
        recording: &Recording,
        judges: bool,
    ) -> Result<Rerun, Failure> {
        let mut done = Rerun {
            runs: Vec::new(),
            acked: recording.acked.clone(),
            verdict: Verdict::Impossible,
        };
        let (mut machine, mut recovery) = (recording.past.start.clone(), None);
        for (index, crash) in self.crashes.iter().enumerate() {
            let trace = recovery.as_ref().unwrap_or(&recording.past.trace);
            if !(machine.clock..=trace.clock).contains(&crash.clock) {
                return Ok(done);
            }
            machine.advance(trace, crash.clock);
            let Some((after, crash)) = crash.strike(&machine, runner.options.size_bytes) else {
                return Ok(done);
            };
            let ops = trace.ops_before(crash.clock).to_vec();
            let acks = ops.iter().filter(|op| op.kind == Kind::Ack).count();
            done.acked.extend_from_slice(&trace.acks[..acks]);
            done.runs.push(CrashedRun {
                next_op: trace.next_step(crash.clock).cloned(),
                crash,
                ops,
                machine,
            });
            let is_last = index + 1 == self.crashes.len();
            if is_last && !judges {
                break;
            }
            let origin = Origin::new(after.clone(), None);
            let run = runner.recover(
                &origin,
                Reading::Labelled,
                &done.acked,
                self.resumes || !is_last,
            );
            match run.outcome {
                Ok(()) => (machine, recovery) = (after, Some(run.trace)),
                Err(Fault::Stop(cause)) => return Err(Failure::Program(cause)),
                Err(Fault::Late) => return Err(timeout(runner, &done)),
                Err(Fault::Wrong(cause)) => {
                    done.verdict = Verdict::Failed(cause);
                    return Ok(done);
                }
            }
        }
        done.verdict = Verdict::Passed;
        Ok(done)
    }
}

pub(super) fn timeout(runner: &Runner<'_>, done: &Rerun) -> Failure {
    Failure::TimedOut(format!(
        "recovery did not return within {:?}. If it is only slow, raise `timeout`. Its state:\n\n{}",
        runner.options.timeout,
        Timeline::of(&done.runs)
    ))
}
