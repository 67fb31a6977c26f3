//! Which runs of a program with threads are crashed.
//!
//! First come random schedules. If those are not all, one schedule of each class is run, and its
//! [cuts](super::cuts) stand for the rest of the class. If that is not possible, more random ones follow.

use std::collections::{BTreeMap, HashSet};

use super::cuts::{Cuts, digest_of};
use super::report::Failure;
use super::runner::Recording;
use super::session::Session;
use crate::rng::SeededRng;
use crate::schedule::{Schedule, Steering};

/// The share of the budget for recording schedules.
const RECORDING_SHARE: f64 = 0.25;
pub(super) const RANDOM_SCHEDULES: usize = 100;
/// However many are asked for, a reduction takes over after this many.
pub(super) const MOST_BEFORE_REDUCING: usize = 1000;
/// How many runs may go to the classes, unless `schedules` allows more.
pub(super) const CLASS_RUNS: usize = 3000;
const MAX_CUTS: usize = 100_000;

/// The runs in random order.
pub(super) struct Schedules {
    pub recordings: Vec<Recording>,
    /// Whether there are no others.
    pub are_all: bool,
    /// Made already if `schedules` asks for more runs, since it decides whether they are needed.
    pub reduction: Option<Reduction>,
}

/// Crashes that cover those of every schedule.
pub(super) struct Reduction {
    pub cuts: Vec<Recording>,
    /// How many runs they come from.
    pub classes: usize,
}

impl Schedules {
    pub fn record(session: &mut Session<'_, '_>, rng: &mut SeededRng) -> Result<Self, Failure> {
        let limit = session.runner.options.schedules.unwrap_or(RANDOM_SCHEDULES);
        let (mut recordings, mut reduction) = (Vec::new(), None);
        let mut schedule = Schedule::seeded(rng.seed());
        loop {
            let recording;
            (recording, schedule) = session.runner.record(schedule)?;
            session.facts.merge_program(recording.facts);
            session.crashed_a_store |= recording.past.trace.has_stores();
            let are_all = !schedule.advance(rng.seed());
            session.controls_order &= !session.facts.unscheduled_threads
                && !schedule.has_varied
                && !recording.has_unsearched_order;
            recordings.push(recording);
            if !are_all && recordings.len() == MOST_BEFORE_REDUCING {
                reduction = reduce(
                    session,
                    &recordings,
                    CLASS_RUNS.max(limit - MOST_BEFORE_REDUCING),
                )?;
            }
            let is_enough = recordings.len() == limit || session.budget.spent() > RECORDING_SHARE;
            if are_all || is_enough || reduction.is_some() {
                return Ok(Self {
                    recordings,
                    are_all,
                    reduction,
                });
            }
        }
    }
}

/// Runs one schedule of each class, if that takes at most `runs`, and the threads allow it.
pub(super) fn reduce(
    session: &mut Session<'_, '_>,
    random: &[Recording],
    runs: usize,
) -> Result<Option<Reduction>, Failure> {
    let (mut steering, mut classes) = (Steering::default(), Vec::new());
    let end = session.budget.mark(RECORDING_SHARE, 1.0);
    for run in 0.. {
        if run == runs || session.budget.spent() > end || !session.controls_order {
            return Ok(None);
        }
        let (recording, schedule) = session.runner.record(Schedule::steered(steering))?;
        session.facts.merge_program(recording.facts);
        steering = *schedule.steering.expect("it was steered");
        let (steps, has_more) = steering.advance();
        if steering.has_failed {
            return Ok(None);
        }
        classes.extend(steps.map(|steps| (recording, steps)));
        if !has_more {
            break;
        }
    }
    // A random run that is in no class shows that the threads share more than the steps say.
    let behaviours = HashSet::<_>::from_iter(classes.iter().map(|(run, _)| behaviour(run)));
    if !random
        .iter()
        .all(|run| behaviours.contains(&behaviour(run)))
    {
        return Ok(None);
    }
    let (mut cuts, mut known) = (Vec::new(), HashSet::new());
    let end = session.budget.mark(RECORDING_SHARE, 1.0);
    for (recording, steps) in &classes {
        let class = Cuts::new(recording, steps, session.runner.options.process_crashes);
        if !class.add_to(&mut cuts, &mut known, MAX_CUTS) || session.budget.spent() > end {
            return Ok(None);
        }
    }
    let classes = classes.len();
    Ok(Some(Reduction { cuts, classes }))
}

/// For each thread, a digest of what it did to the memory.
fn behaviour(recording: &Recording) -> BTreeMap<u32, u64> {
    let (trace, mut digests) = (&recording.past.trace, BTreeMap::new());
    for op in trace.ops.iter().filter(|op| op.end_clock() > op.clock) {
        let digest = digests.entry(op.thread).or_default();
        *digest = digest_of(trace, op, *digest);
    }
    digests
}
