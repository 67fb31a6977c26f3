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
const RANDOM_SCHEDULES: usize = 100;
/// How many runs may go to the classes, unless `schedules` says.
const CLASS_RUNS: usize = 3000;
const MAX_CUTS: usize = 100_000;

#[derive(Default)]
pub(super) struct Schedules {
    /// The runs in random order, then the cuts.
    pub recordings: Vec<Recording>,
    pub random: usize,
    /// How many runs the cuts come from.
    pub classes: usize,
}

impl Schedules {
    pub fn record(session: &mut Session<'_, '_>, rng: &mut SeededRng) -> Result<Self, Failure> {
        let (mut all, limit) = (Self::default(), session.runner.options.schedules);
        let mut schedule = Schedule::seeded(rng.seed());
        loop {
            let recording;
            (recording, schedule) = session.runner.record(schedule)?;
            session.facts.merge_program(recording.facts);
            session.crashed_a_store |= recording.past.trace.has_stores();
            all.recordings.push(recording);
            all.random += 1;
            session.all_schedules = !schedule.advance(rng.seed());
            if !session.all_schedules && all.random == RANDOM_SCHEDULES {
                let runs = limit.map_or(CLASS_RUNS, |limit| limit - all.random);
                session.all_schedules = all.add_cuts(session, runs)?;
            }
            let is_enough = all.random == limit.unwrap_or(RANDOM_SCHEDULES)
                || session.budget.spent() > RECORDING_SHARE;
            if session.all_schedules || is_enough {
                session.all_schedules &= !session.facts.unscheduled_threads
                    && !schedule.has_varied
                    && !all.recordings[0].has_unsearched_order;
                return Ok(all);
            }
        }
    }

    /// Adds the cuts of every class, or none. Returns which.
    fn add_cuts(&mut self, session: &mut Session<'_, '_>, runs: usize) -> Result<bool, Failure> {
        let (mut steering, mut classes) = (Steering::default(), Vec::new());
        for run in 0.. {
            if run == runs || session.budget.spent() > RECORDING_SHARE {
                return Ok(false);
            }
            let (recording, schedule) = session.runner.record(Schedule::steered(steering))?;
            session.facts.merge_program(recording.facts);
            steering = *schedule.steering.expect("it was steered");
            let (steps, has_more) = steering.advance();
            if steering.has_failed {
                return Ok(false);
            }
            classes.extend(steps.map(|steps| (recording, steps)));
            if !has_more {
                break;
            }
        }
        // A random run that is in no class shows that the threads share more than the steps say.
        let behaviours = HashSet::<_>::from_iter(classes.iter().map(|(run, _)| behaviour(run)));
        if !(self.recordings.iter()).all(|run| behaviours.contains(&behaviour(run))) {
            return Ok(false);
        }
        let (mut cuts, mut known) = (Vec::new(), HashSet::new());
        for (recording, steps) in &classes {
            let class = Cuts::new(recording, steps, session.runner.options.process_crashes);
            if !class.add_to(&mut cuts, &mut known, MAX_CUTS)
                || session.budget.spent() > 2.0 * RECORDING_SHARE
            {
                return Ok(false);
            }
        }
        self.recordings.append(&mut cuts);
        self.classes = classes.len();
        Ok(true)
    }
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
