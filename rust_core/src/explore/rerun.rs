//! Running a case again, crash by crash.

use std::ops::Range;

use super::case::{Case, CrashedRun};
use super::cuts::digest_of;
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
    /// For each recovery, the ranges that it read, if they are known.
    pub reads: Vec<Option<Vec<Range<usize>>>>,
    /// For each recovery, a digest of what it did.
    pub writes: Vec<u64>,
    /// Whether the last recovery had returned, and `resume` begun.
    pub has_resumed: bool,
}

/// An experiment: after one crash, some words go back to what they were before the program.
pub(super) struct Clearing {
    pub crash: usize,
    pub words: Vec<usize>,
}

impl Case {
    /// Runs the case. Without `judges`, it stops before the last recovery.
    pub(crate) fn rerun(
        &self,
        runner: &mut Runner<'_>,
        recording: &Recording,
        judges: bool,
    ) -> Result<Rerun, Failure> {
        self.rerun_with(runner, recording, judges, None)
    }

    pub(super) fn rerun_with(
        &self,
        runner: &mut Runner<'_>,
        recording: &Recording,
        judges: bool,
        clearing: Option<&Clearing>,
    ) -> Result<Rerun, Failure> {
        // Each cleared word, with the value that it had and the one that it got.
        let mut cleared: Vec<(usize, u64, u64)> = Vec::new();
        let mut done = Rerun {
            runs: Vec::new(),
            acked: recording.acked.clone(),
            verdict: Verdict::Impossible,
            reads: Vec::new(),
            writes: Vec::new(),
            has_resumed: false,
        };
        let (mut machine, mut recovery) = (recording.past.start.clone(), None);
        for (index, crash) in self.crashes.iter().enumerate() {
            let trace = recovery.as_ref().unwrap_or(&recording.past.trace);
            if !(machine.clock..=trace.clock).contains(&crash.clock) {
                return Ok(done);
            }
            machine.advance(trace, crash.clock);
            let mut crash = crash.clone();
            for &(offset, old, new) in &cleared {
                crash.words.entry(offset).and_modify(|kept| {
                    if *kept == old {
                        *kept = new
                    }
                });
            }
            let Some((mut after, crash)) = crash.strike(&machine, runner.options.size_bytes) else {
                return Ok(done);
            };
            if let Some(clearing) = clearing.filter(|clearing| clearing.crash == index) {
                for &offset in &clearing.words {
                    let new = recording.past.start.durable.word(offset);
                    cleared.push((offset, after.durable.word(offset), new));
                    after.durable.set_word(offset, new);
                }
            }
            let ops = trace.ops_before(crash.clock).to_vec();
            let acks = ops.iter().filter(|op| op.kind == Kind::Ack).count();
            done.acked.extend_from_slice(&trace.acks[..acks]);
            done.runs.push(CrashedRun {
                next_op: trace.next_step(crash.clock).cloned(),
                is_in_resume: trace
                    .resumed_at
                    .is_some_and(|at| at <= crash.clock && at < trace.clock),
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
            let ops = run.trace.ops.iter().filter(|op| op.end_clock() > op.clock);
            done.writes
                .push(ops.fold(0, |digest, op| digest_of(&run.trace, op, digest)));
            done.reads.push(run.reads);
            done.has_resumed = run.trace.resumed_at.is_some();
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
