//! The search itself: every schedule, every crash point, and every answer to recovery's reads.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use num_bigint::BigUint;

use super::budget::Budget;
use super::history::CrashHistory;
use super::lint::Lint;
use super::points::{Loss, Points};
use super::report::{Failure, Report};
use super::runner::{Finished, Recording, Runner};
use super::shrink;
use super::subject::Fault;
use crate::medium::emulated::count::Count;
use crate::medium::emulated::held::Past;
use crate::medium::emulated::path::Path;
use crate::medium::emulated::run::{Facts, Origin};
use crate::rng::SeededRng;
use crate::schedule::Schedule;

/// The share of the budget for recording schedules.
const RECORDING_SHARE: f64 = 0.25;
/// The share of what is left for each pass with fewer crashes than were asked for.
const SHALLOW_SHARE: f64 = 0.1;
/// The share of a pass that searches in order. The rest samples the points that were too large.
const ORDERED_SHARE: f64 = 0.8;

/// What a pass covered.
#[derive(Default)]
struct Tally {
    points: u64,
    images: BigUint,
    total_images: BigUint,
    /// Whether time ran out before the states of some points were even counted.
    has_uncounted: bool,
}

/// How far the search of one crash point got.
#[derive(Default)]
struct Coverage {
    is_complete: bool,
    /// Whether the point is in the tally.
    is_counted: bool,
    /// Of the point's own images; those of later crashes are in the tally.
    covered: BigUint,
    repeated: BigUint,
}

impl Coverage {
    fn new_images(&self) -> BigUint {
        (&self.covered).max(&self.repeated) - &self.repeated
    }
}

struct Search<'s, 'a> {
    runner: &'s mut Runner<'a>,
    budget: Budget,
    rng: SeededRng,
    tally: Tally,
    facts: Facts,
    all_schedules: bool,
    /// Whether any call that the search crashes has stored something.
    crashed_a_store: bool,
}

pub(crate) fn search(runner: &mut Runner<'_>) -> Result<Report, Failure> {
    let (options, started) = (runner.options, Instant::now());
    let mut search = Search {
        runner,
        budget: Budget::new(options.max_runs, options.max_time),
        rng: SeededRng::new(options.seed),
        tally: Tally::default(),
        facts: Facts::default(),
        all_schedules: false,
        crashed_a_store: false,
    };
    let recordings = search.record()?;
    // Shallow passes come first, so that a failure is shown with as few crashes as it needs.
    let crashes = options
        .crashes
        .max(1 + usize::from(options.process_crashes));
    for depth in 1..crashes {
        search.pass(&recordings, depth, search.budget.mark(SHALLOW_SHARE, 1.0))?;
    }
    let all_states = search.pass(&recordings, crashes, 1.0)?;

    if !search.crashed_a_store {
        return Err(Failure::NothingExplored(
            "the program stored nothing to its `mem`",
        ));
    }
    if search.budget.runs == 0 {
        return Err(Failure::NothingExplored(
            "the budget ran out before the first recovery",
        ));
    }
    let lint = Lint::of(&recordings, search.facts);
    let assumption =
        "a torn range never matches a stored checksum, and `checksum` is only compared with one";
    Ok(Report {
        model: options.model,
        exhaustive: all_states && search.all_schedules && !search.facts.stored_torn_checksum,
        assumptions: Vec::from_iter(search.facts.assumed_checksum.then(|| assumption.into())),
        warnings: lint.warnings(),
        useless: lint.useless(),
        runs: search.budget.runs,
        images: Count(search.tally.images),
        total_images: Count(search.tally.total_images),
        crash_points: search.tally.points,
        crashes,
        schedules: recordings.len(),
        all_schedules: search.all_schedules,
        all_states,
        is_total_known: crashes == 1 && !search.tally.has_uncounted,
        elapsed: started.elapsed(),
    })
}

impl Search<'_, '_> {
    fn record(&mut self) -> Result<Vec<Recording>, Failure> {
        let mut recordings = Vec::new();
        let mut schedule = Schedule::seeded(self.rng.seed());
        loop {
            let recording;
            (recording, schedule) = self.runner.record(schedule)?;
            self.facts.unscheduled_threads |= recording.facts.unscheduled_threads;
            self.crashed_a_store |= recording.past.trace.has_stores();
            recordings.push(recording);
            self.all_schedules = !schedule.advance(self.rng.seed());
            let is_enough = recordings.len() == self.runner.options.schedules
                || self.budget.spent() > RECORDING_SHARE;
            if self.all_schedules || is_enough {
                self.all_schedules &= !self.facts.unscheduled_threads
                    && !schedule.has_varied
                    && !recordings[0].has_unsearched_order;
                return Ok(recordings);
            }
        }
    }

    /// Calls `visit` at each point of each recording, with the history up to that crash. The points
    /// know their repeated images until the time spent reaches `counts_until`.
    fn walk<'r>(
        &mut self,
        recordings: &'r [Recording],
        depth: usize,
        counts_until: f64,
        mut visit: impl FnMut(&mut Self, &CrashHistory<'r>, &Points<'_>, Loss) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        for recording in recordings {
            let history = CrashHistory {
                recording,
                crashes: Vec::new(),
                acked: recording.acked.clone(),
                depth,
            };
            let Past { start, trace, .. } = &*recording.past;
            let mut points = Points::of_program(start, trace, self.process_may_crash(&history));
            points.counts_repeats = self.budget.time_spent() < counts_until;
            while let Some(loss) = points.next() {
                visit(self, &history, &points, loss)?;
                points.counts_repeats = self.budget.time_spent() < counts_until;
            }
        }
        Ok(())
    }

    /// Whether the next crash may be of the process alone. The last one need not be, because a
    /// power cut that loses nothing leaves the same image.
    fn process_may_crash(&self, history: &CrashHistory<'_>) -> bool {
        self.runner.options.process_crashes && history.crashes.len() + 1 < history.depth
    }

    /// Searches to `depth` crashes until the budget reaches `end`. Returns whether it saw all.
    fn pass(&mut self, recordings: &[Recording], depth: usize, end: f64) -> Result<bool, Failure> {
        self.tally = Tally::default();
        let mut points_left = 0;
        self.walk(recordings, depth, 0.0, |_, _, _, _| {
            points_left += 1;
            Ok(())
        })?;

        let ordered_end = self.budget.mark(ORDERED_SHARE, end);
        let (mut coverages, mut unfinished) = (Vec::new(), 0);
        self.walk(
            recordings,
            depth,
            ordered_end,
            |search, history, points, loss| {
                // Once one point has proved too large, others will be: each gets an even share.
                let share = match (unfinished, points_left) {
                    (0, 2..) => 0.75,
                    _ => 1.0 / f64::from(points_left),
                };
                points_left -= 1;
                let limit = search.budget.mark(share, ordered_end);
                let coverage = if points.counts_repeats {
                    search.exhaust(history, &history.recording.past, points, loss, limit)?
                } else {
                    search.tally.has_uncounted = true;
                    Coverage::default()
                };
                unfinished += u32::from(!coverage.is_complete);
                coverages.push(coverage);
                Ok(())
            },
        )?;
        if unfinished == 0 {
            return Ok(true);
        }

        let (start, mut served) = (self.budget.spent(), 0);
        let mut remaining = coverages.iter_mut();
        self.walk(recordings, depth, 0.0, |search, history, points, loss| {
            let Some(coverage) = remaining.next().filter(|coverage| !coverage.is_complete) else {
                return Ok(());
            };
            served += 1;
            let limit = start + (end - start) * f64::from(served) / f64::from(unfinished);
            if search.budget.spent() >= limit.min(end) {
                return Ok(());
            }
            let (history, origin) = history.crash(&history.recording.past, points, loss);
            search.sample(&history, &origin, coverage, limit.min(end))
        })?;
        Ok(coverages.iter().all(|coverage| coverage.is_complete))
    }

    /// Runs recovery on each state of one crash that it can tell apart, and crashes those runs.
    fn exhaust(
        &mut self,
        history: &CrashHistory<'_>,
        past: &Arc<Past>,
        points: &Points<'_>,
        loss: Loss,
        limit: f64,
    ) -> Result<Coverage, Failure> {
        let (history, origin) = history.crash(past, points, loss);
        let total = origin.machine.undecided_images();
        let mut coverage = Coverage {
            is_complete: false,
            is_counted: true,
            covered: BigUint::ZERO,
            repeated: points.repeated_images(loss),
        };
        let mut path = Path::default();
        while self.budget.spent() < limit {
            let mut run = self.recover(&history, &origin, path)?;
            coverage.covered += run.view.images();
            path = std::mem::take(&mut run.path);
            if history.resumes() && !self.exhaust_later(&history, &past_of(&origin, run), limit)? {
                break;
            }
            if !path.advance() {
                assert_eq!(
                    coverage.covered, total,
                    "the runs must add up to all the images"
                );
                coverage.is_complete = true;
                break;
            }
        }
        self.tally.points += 1;
        self.tally.images += coverage.new_images();
        self.tally.total_images += total - &coverage.repeated;
        Ok(coverage)
    }

    fn exhaust_later(
        &mut self,
        history: &CrashHistory<'_>,
        past: &Arc<Past>,
        limit: f64,
    ) -> Result<bool, Failure> {
        let mut points =
            Points::of_recovery(&past.start, &past.trace, self.process_may_crash(history));
        points.counts_repeats = true;
        while let Some(loss) = points.next() {
            if !self
                .exhaust(history, past, &points, loss, limit)?
                .is_complete
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes random paths from one crash. They may meet the ordered search's, so the coverage is
    /// the larger of the two, not their sum.
    fn sample(
        &mut self,
        history: &CrashHistory<'_>,
        origin: &Arc<Origin>,
        coverage: &mut Coverage,
        limit: f64,
    ) -> Result<(), Failure> {
        let total = origin.machine.undecided_images();
        let (mut seen, mut covered) = (HashSet::new(), BigUint::ZERO);
        // Building the state may have used up its share of the time. It still gets one run.
        while seen.is_empty() || !coverage.is_complete && self.budget.spent() < limit {
            let path = Path::random(self.rng.seed());
            let run = self.recover(history, origin, path)?;
            if seen.insert(run.path.digest()) {
                covered += run.view.images();
            }
            if history.resumes() {
                self.sample_later(history, &past_of(origin, run))?;
            } else {
                coverage.is_complete = coverage.is_counted && covered == total;
            }
        }
        if coverage.is_counted && covered > coverage.covered {
            self.tally.images -= coverage.new_images();
            coverage.covered = covered;
            self.tally.images += coverage.new_images();
        }
        Ok(())
    }

    fn sample_later(
        &mut self,
        history: &CrashHistory<'_>,
        past: &Arc<Past>,
    ) -> Result<(), Failure> {
        let with_process = self.process_may_crash(history);
        let all_points = || Points::of_recovery(&past.start, &past.trace, with_process);
        let mut points = all_points();
        let chosen = points.nth(self.rng.below(all_points().count()));
        let Some(loss) = chosen.filter(|_| self.budget.spent() < 1.0) else {
            return Ok(());
        };
        let (history, origin) = history.crash(past, &points, loss);
        let path = Path::random(self.rng.seed());
        let run = self.recover(&history, &origin, path)?;
        if history.resumes() {
            self.sample_later(&history, &past_of(&origin, run))?;
        }
        Ok(())
    }

    fn recover(
        &mut self,
        history: &CrashHistory<'_>,
        origin: &Arc<Origin>,
        path: Path,
    ) -> Result<Finished, Failure> {
        self.budget.runs += 1;
        let run = (self.runner).recover(origin, Some(path), &history.acked, history.resumes());
        self.facts.merge(run.facts);
        self.crashed_a_store |= history.resumes() && run.trace.has_stores();
        self.all_schedules &= run.schedule.taken.is_empty() && !run.facts.unscheduled_threads;
        match run.outcome {
            Err(Fault::Stop(cause)) => Err(Failure::Program(cause)),
            Err(Fault::Late) => Err(shrink::explain_timeout(
                self.runner,
                history,
                origin,
                &run.view,
            )),
            _ if run.path.diverged() => Err(Failure::NotDeterministic(
                "given the same bytes, it did not repeat the loads and stores of an earlier run"
                    .into(),
            )),
            Err(Fault::Wrong(_)) => Err(shrink::explain_failure(self.runner, history, origin, run)),
            Ok(()) => Ok(run),
        }
    }
}

fn past_of(origin: &Origin, run: Finished) -> Arc<Past> {
    Arc::new(Past {
        earlier: origin.past.clone(),
        start: run.view.narrow(&origin.machine),
        trace: run.trace,
    })
}
