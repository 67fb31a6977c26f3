//! From a failing run of the search to the smallest case that shows the fault.
//!
//! The search tries few crashes before many and early points before late ones, so the workload is
//! nearly as short as it can be. What is left is to lose as few stores as possible, and to drop
//! the last ones if they play no part.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::case::Case;
use super::explain::{Timeline, Violation};
use super::history::CrashHistory;
use super::report::Failure;
use super::rerun::{Rerun, Verdict, timeout};
use super::runner::{Finished, Reading, Recording, Runner};
use super::stale;
use super::subject::{Cause, Fault};
use crate::medium::emulated::run::Origin;
use crate::medium::emulated::view::View;
use crate::schedule::{Schedule, Steering};

/// Each stage of shrinking stops after this many recoveries, or this long.
const STAGE_RUNS: usize = 1000;
const STAGE_TIME: Duration = Duration::from_secs(5);

/// Yields once for each recovery that a stage may run.
pub(super) fn allowance() -> impl Iterator<Item = usize> {
    let started = Instant::now();
    (0..STAGE_RUNS).take_while(move |_| started.elapsed() < STAGE_TIME)
}

pub(super) fn explain_failure(
    runner: &mut Runner<'_>,
    history: &CrashHistory<'_>,
    origin: &Arc<Origin>,
    run: Finished,
) -> Failure {
    let best = match least_lost(runner, history, origin, run) {
        Ok(best) => best,
        Err(failure) => return failure,
    };
    let Err(Fault::Wrong(cause)) = &best.outcome else {
        unreachable!("only failed runs are shrunk")
    };
    let or_else = match best.facts.assumed_checksum {
        true => ", or it does more with the result of `checksum` than compare it with a stored sum",
        false => "",
    };
    let case = Case::of(history, origin, &best.view);
    explain_case(runner, history.recording, case, cause, or_else)
}

/// Shrinks a case that has failed with `cause`. `or_else` is another reason why it may not again.
pub(super) fn explain_case(
    runner: &mut Runner<'_>,
    recording: &Recording,
    mut case: Case,
    cause: &Cause,
    or_else: &str,
) -> Failure {
    let explain = || {
        // Only a real run can show that an order is possible, and give a schedule to save.
        let mut real = None;
        if let Some(reordering) = &recording.reordering {
            let steering = Steering::following(reordering.threads.clone());
            real = Some(runner.record(Schedule::steered(steering))?.0);
        }
        let recording = real.as_ref().unwrap_or(recording);
        case.schedule.clone_from(&recording.schedule);
        let done = case.rerun(runner, recording, true)?;
        if !matches!(done.verdict, Verdict::Failed(_)) {
            return Err(Failure::NotDeterministic(format!(
                "it failed once ({cause}), but not when given the same bytes again{or_else}"
            )));
        }
        let (case, done) = restore_words(runner, recording, case, done)?;
        let (case, done) = crash_earlier(runner, recording, case, done)?;
        violation(runner, recording, case, done)
    };
    match explain() {
        Ok(violation) => Failure::Violation(Box::new(violation)),
        Err(failure) => failure,
    }
}

/// Goes on through the states of the same crash, for the failing one that differs least from
/// what loads saw before it.
fn least_lost(
    runner: &mut Runner<'_>,
    history: &CrashHistory<'_>,
    origin: &Arc<Origin>,
    mut best: Finished,
) -> Result<Finished, Failure> {
    let newest = origin.machine.visible();
    let lost_words = |view: &View| -> usize {
        let in_line = |&line: &usize| {
            let words = newest.line(line).into_iter().zip(view.image.line(line));
            words.filter(|(new, kept)| new != kept).count()
        };
        origin.machine.undecided.keys().map(in_line).sum()
    };
    let mut path = std::mem::take(&mut best.path);
    for _ in allowance() {
        if lost_words(&best.view) <= 1 || !path.advance() {
            break;
        }
        let mut run = runner.recover(
            origin,
            Reading::Along(path),
            &history.acked,
            history.resumes(),
        );
        path = std::mem::take(&mut run.path);
        match run.outcome {
            Err(Fault::Stop(cause)) => return Err(Failure::Program(cause)),
            Err(Fault::Late) => break,
            Err(Fault::Wrong(_)) if lost_words(&run.view) < lost_words(&best.view) => best = run,
            _ => {}
        }
    }
    Ok(best)
}

impl Case {
    /// This case as it really ran: it may have failed before its last crash.
    fn as_rerun(&self, done: &Rerun) -> Self {
        Self {
            schedule: self.schedule.clone(),
            crashes: done.runs.iter().map(|run| run.crash.clone()).collect(),
            resumes: self.resumes || done.runs.len() < self.crashes.len(),
        }
    }

    /// Runs a variant of a failing case. One that hangs shows nothing about that failure.
    fn try_out(
        &self,
        runner: &mut Runner<'_>,
        recording: &Recording,
    ) -> Result<Option<Rerun>, Failure> {
        match self.rerun(runner, recording, true) {
            Err(Failure::TimedOut(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Chooses the lost words to let survive next: many at a time, and then singly.
pub(super) struct Restorer {
    chunk: usize,
    start: usize,
    has_shrunk: bool,
}

impl Restorer {
    pub fn new(lost: usize) -> Self {
        Self {
            chunk: lost.max(1),
            start: 0,
            has_shrunk: false,
        }
    }

    /// Their positions among the `lost` words that are left, or `None` when none can go.
    pub fn next(&mut self, lost: usize) -> Option<Range<usize>> {
        while self.start >= lost {
            if self.chunk == 1 && !self.has_shrunk {
                return None;
            }
            *self = Self::new(self.chunk.div_ceil(2));
        }
        Some(self.start..self.start + self.chunk)
    }

    pub fn note(&mut self, still_fails: bool) {
        self.has_shrunk |= still_fails;
        self.start += if still_fails { 0 } else { self.chunk };
    }
}

/// Lets lost words survive, as long as recovery still fails.
fn restore_words(
    runner: &mut Runner<'_>,
    recording: &Recording,
    case: Case,
    mut done: Rerun,
) -> Result<(Case, Rerun), Failure> {
    let lost = |case: &Case| -> Vec<(usize, usize)> {
        let crashes = case.crashes.iter().enumerate();
        (crashes.flat_map(|(index, crash)| crash.words.keys().map(move |&at| (index, at))))
            .collect()
    };
    let mut case = case.as_rerun(&done);
    let mut restorer = Restorer::new(lost(&case).len());
    for _ in allowance() {
        let words = lost(&case);
        let Some(restored) = restorer.next(words.len()) else {
            break;
        };
        let mut smaller = case.clone();
        for (index, offset) in words.iter().skip(restored.start).take(restored.len()) {
            smaller.crashes[*index].words.remove(offset);
        }
        let next = smaller.try_out(runner, recording)?;
        let failure = next.filter(|next| matches!(next.verdict, Verdict::Failed(_)));
        restorer.note(failure.is_some());
        if let Some(next) = failure {
            (case, done) = (smaller.as_rerun(&next), next);
        }
    }
    Ok((case, done))
}

/// Moves the last crash back over stores that lost nothing, as long as recovery still fails.
fn crash_earlier(
    runner: &mut Runner<'_>,
    recording: &Recording,
    mut case: Case,
    mut done: Rerun,
) -> Result<(Case, Rerun), Failure> {
    let (events, last) = (Timeline::of(&done.runs).events, done.runs.len() - 1);
    let tail = (events.iter().rev()).take_while(|e| e.run == last && e.lost.is_empty());
    let clocks = Vec::from_iter(tail.filter(|e| e.kind.is_store()).map(|e| e.clock));
    // A bisection of how many stores can go. Whatever it keeps has been seen to fail.
    let (mut can_go, mut cannot_go) = (0, clocks.len() + 1);
    while cannot_go - can_go > 1 && done.runs.len() > last {
        let middle = can_go.midpoint(cannot_go);
        let mut earlier = case.clone();
        earlier.crashes[last].clock = clocks[middle - 1];
        match earlier.try_out(runner, recording)? {
            Some(next) if matches!(next.verdict, Verdict::Failed(_)) => {
                (case, done, can_go) = (earlier.as_rerun(&next), next, middle);
            }
            _ => cannot_go = middle,
        }
    }
    Ok((case, done))
}

/// Finds the surviving stores without which recovery passes, and writes the explanation.
fn violation(
    runner: &mut Runner<'_>,
    recording: &Recording,
    case: Case,
    done: Rerun,
) -> Result<Violation, Failure> {
    let timeline = Timeline::of(&done.runs);
    let mut needed = BTreeSet::new();
    let survivors = timeline
        .events
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, e)| !e.survived.is_empty());
    for ((index, event), _) in survivors.zip(allowance()) {
        let mut without = case.clone();
        without.crashes[event.settled_by]
            .words
            .extend(event.survived.iter().copied());
        if without
            .try_out(runner, recording)?
            .is_some_and(|d| matches!(d.verdict, Verdict::Passed))
        {
            needed.insert(index);
        }
    }
    let stale = stale::find(runner, recording, (&case, &done, &timeline), allowance())?;
    let Verdict::Failed(cause) = done.verdict else {
        unreachable!("only failed cases are explained")
    };
    let advice = match done.has_resumed && timeline.events.iter().all(|e| e.lost.is_empty()) {
        true => vec![
            "no store was lost, and recovery passed: `resume` cannot go on from what it returned."
                .into(),
        ],
        false => super::advice::advise(&timeline, &needed, stale),
    };
    Ok(Violation {
        model: runner.options.model,
        advice,
        failed_in_resume: done.has_resumed,
        timeline,
        cause,
        case,
        acked: done.acked,
    })
}

/// Runs a saved case again, and explains it if it still fails.
pub(crate) fn replay(runner: &mut Runner<'_>, case: &Case) -> Result<Option<Violation>, Failure> {
    let schedule = Schedule::scripted(runner.options.seed, case.schedule.clone());
    let (recording, _) = runner.record(schedule)?;
    let done = case.rerun(runner, &recording, true)?;
    if !matches!(done.verdict, Verdict::Failed(_)) {
        return Ok(None);
    }
    violation(runner, &recording, case.as_rerun(&done), done).map(Some)
}

pub(super) fn explain_timeout(
    runner: &mut Runner<'_>,
    recording: &Recording,
    case: &Case,
) -> Failure {
    match case.rerun(runner, recording, false) {
        Ok(done) => timeout(runner, &done),
        Err(failure) => failure,
    }
}
