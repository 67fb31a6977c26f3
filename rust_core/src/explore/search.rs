//! The search itself: every schedule, every crash point, and every answer to recovery's reads.
//!
//! Where there are too many answers it turns to the [tiers](super::tiered), and only then to chance.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use num_bigint::BigUint;

use super::case::Case;
use super::history::CrashHistory;
use super::lint::Lint;
use super::points::{Loss, Points};
use super::report::{Failure, Report};
use super::runner::{Finished, Recording, Runner};
use super::schedules::{CLASS_RUNS, MOST_BEFORE_REDUCING, RANDOM_SCHEDULES, Schedules, reduce};
use super::session::Session;
use super::shrink;
use super::subject::Fault;
use super::tiered::Tiers;
use crate::medium::emulated::count::Count;
use crate::medium::emulated::held::Past;
use crate::medium::emulated::path::Path;
use crate::medium::emulated::run::{Facts, Origin};
use crate::rng::SeededRng;

/// The share of what is left for each pass with fewer crashes than were asked for.
const SHALLOW_SHARE: f64 = 0.1;
/// The share of the last pass that searches in order.
const ORDERED_SHARE: f64 = 0.8;
/// The share of what is then left that goes to the tiers. The rest goes to a sample.
const TIERS_SHARE: f64 = 0.5;

/// After one load with this many choices the search in order cannot end, so the tiers take over.
/// Within this range, it is the fewest that need more than the budget of runs.
const HOPELESS_CHOICES: RangeInclusive<u32> = 20..=28;
const HOPELESS_SHARE: f64 = 0.78;
/// After a run with this many it may not, so the first tiers get a turn once it has proved slow.
const DOUBTFUL_CHOICES: u32 = 8;
const DOUBTFUL_AFTER: f64 = 0.03;
const DOUBTFUL_SHARE: f64 = 0.3;
/// No budget would finish a tier beyond this one where a search in order does not end.
const MAX_STRAYS: usize = 8;

/// What a pass covered.
#[derive(Default)]
struct Tally {
    points: u64,
    images: BigUint,
    total_images: BigUint,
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
    session: Session<'s, 'a>,
    recordings: &'s [Recording],
    rng: SeededRng,
    tally: Tally,
    tiers: Tiers,
    /// The most strays of the turns that the tiers have had.
    strays_tried: usize,
}

pub(crate) fn search(runner: &mut Runner<'_>) -> Result<Report, Failure> {
    let (options, started) = (runner.options, Instant::now());
    let (mut session, mut rng) = (Session::new(runner), SeededRng::new(options.seed));
    let Schedules {
        recordings,
        are_all,
        mut reduction,
    } = Schedules::record(&mut session, &mut rng)?;
    let crashes = options
        .crashes
        .max(1 + usize::from(options.process_crashes));
    let mut search = Search {
        session,
        recordings: &recordings,
        rng,
        tally: Tally::default(),
        tiers: Tiers::new(crashes),
        strays_tried: 0,
    };
    let all_states = search.run(crashes)?;
    // The random schedules have had the budget first, as they would without a reduction.
    let goes_on = all_states && !are_all;
    let is_wanted = options
        .schedules
        .is_none_or(|limit| limit > RANDOM_SCHEDULES);
    if goes_on && is_wanted && recordings.len() < MOST_BEFORE_REDUCING {
        reduction = reduce(&mut search.session, &recordings, CLASS_RUNS)?;
    }
    let classes = match reduction.as_ref().filter(|_| goes_on) {
        Some(reduction) if search.run_cuts(&reduction.cuts, crashes)? => reduction.classes,
        _ => 0,
    };
    let all_schedules = (are_all || classes > 0) && search.session.controls_order;

    let Search {
        session,
        tally,
        tiers,
        ..
    } = search;
    session.require_a_verdict()?;
    let facts = session.facts;
    let lint = Lint::of(&recordings, facts);
    Ok(Report {
        model: options.model,
        exhaustive: all_states
            && all_schedules
            && !facts.stored_torn_checksum
            && !facts.passed_a_tear,
        bound: if all_states {
            "every state".into()
        } else {
            tiers.bound()
        },
        assumptions: assumptions(facts),
        warnings: lint.warnings(),
        useless: lint.useless(),
        runs: session.budget.runs,
        images: Count(tally.images),
        total_images: Count(tally.total_images),
        crash_points: tally.points,
        crashes,
        schedules: recordings.len() + classes,
        is_reduced: classes > 0,
        has_threads: facts.ran_threads,
        all_schedules,
        all_states,
        elapsed: started.elapsed(),
    })
}

fn assumptions(facts: Facts) -> Vec<String> {
    let checksum =
        "a torn range never matches a stored checksum, and `checksum` is only compared with one";
    let mut all = Vec::from_iter(facts.assumed_checksum.then(|| checksum.into()));
    let tried = facts.tears_tried;
    all.extend(facts.assumed_invalid.then(|| match facts.passed_a_tear {
        false => format!(
            "the `valid` of `load_checked` rejects every torn content, as it did in all of {tried} trials"
        ),
        true => format!(
            "the `valid` of `load_checked` rejects the torn contents that it was not given. That is \
             in doubt, since it passed some in {tried} trials. Recovery was run on those"
        ),
    }));
    if let Some(last) = all.last_mut().filter(|_| facts.cut_trials_short) {
        *last += ". Time cut the sample short, so a weak checksum may have passed: raise `timeout`";
    }
    all
}

impl<'s> Search<'s, '_> {
    /// Searches the cuts too. If it sees every state, it says so and counts them in place of the others.
    fn run_cuts(&mut self, cuts: &'s [Recording], crashes: usize) -> Result<bool, Failure> {
        let before = std::mem::take(&mut self.tally);
        (self.recordings, self.tiers, self.strays_tried) = (cuts, Tiers::new(crashes), 0);
        let is_complete = match self.run(crashes) {
            // It failed in an order that the threads cannot take: they share more than they show.
            Err(Failure::NotDeterministic(_)) => false,
            outcome => outcome?,
        };
        if !is_complete {
            self.tally = before;
        }
        Ok(is_complete)
    }

    /// Searches until the budget is spent. Returns whether it saw every state.
    fn run(&mut self, crashes: usize) -> Result<bool, Failure> {
        if let Some(max_strays) = self.session.runner.options.only_tiers {
            return self.climb(max_strays, 1.0).map(|()| false);
        }
        // Shallow passes come first, so that a failure is shown with as few crashes as it needs.
        for depth in 1..crashes {
            let coverages = self.pass(depth, self.session.budget.mark(SHALLOW_SHARE, 1.0))?;
            if coverages.iter().all(|coverage| coverage.is_complete) {
                self.tiers.skip(depth);
            }
        }
        let mut coverages = self.pass(crashes, self.session.budget.mark(ORDERED_SHARE, 1.0))?;
        if self.session.facts.passed_a_tear {
            // One run no longer stands for all the torn contents, so only whole images give a bound.
            self.tiers = Tiers::new(crashes);
            return self.climb(1, 1.0).map(|()| false);
        }
        if coverages.iter().any(|coverage| !coverage.is_complete) {
            if self.strays_tried < MAX_STRAYS {
                self.climb(MAX_STRAYS, TIERS_SHARE)?;
            }
            self.sample_unfinished(crashes, &mut coverages)?;
        }
        Ok(coverages.iter().all(|coverage| coverage.is_complete))
    }

    fn climb(&mut self, max_strays: usize, share: f64) -> Result<(), Failure> {
        self.strays_tried = max_strays;
        let end = self.session.budget.mark(share, 1.0);
        (self.tiers).climb(&mut self.session, self.recordings, max_strays, end)
    }

    /// Gives the tiers a turn if recovery's loads show that the search in order is too slow.
    fn climb_if_due(&mut self) -> Result<(), Failure> {
        let Session { facts, budget, .. } = &self.session;
        let max_runs = self.session.runner.options.max_runs;
        let hopeless =
            (max_runs.ilog2() + 1).clamp(*HOPELESS_CHOICES.start(), *HOPELESS_CHOICES.end());
        if self.strays_tried < MAX_STRAYS && facts.widest_load >= hopeless {
            self.climb(MAX_STRAYS, HOPELESS_SHARE)
        } else if self.strays_tried == 0
            && facts.loaded_choices >= DOUBTFUL_CHOICES
            && budget.spent() > DOUBTFUL_AFTER
        {
            self.climb(1, DOUBTFUL_SHARE)
        } else {
            Ok(())
        }
    }

    /// Calls `visit` at each point of each recording, with the history up to that crash. The points
    /// know their repeated images until the time spent reaches `counts_until`.
    fn walk(
        &mut self,
        depth: usize,
        counts_until: f64,
        mut visit: impl FnMut(&mut Self, &CrashHistory<'_>, &Points<'_>, Loss) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        for recording in self.recordings {
            let history = CrashHistory {
                recording,
                crashes: Vec::new(),
                acked: recording.acked.clone(),
                depth,
            };
            let mut points = recording.points(self.process_may_crash(&history));
            points.counts_repeats = self.session.budget.time_spent() < counts_until;
            while let Some(loss) = points.next() {
                visit(self, &history, &points, loss)?;
                points.counts_repeats = self.session.budget.time_spent() < counts_until;
            }
        }
        Ok(())
    }

    /// Whether the next crash may be of the process alone. The last one need not be, because a
    /// power cut that loses nothing leaves the same image.
    fn process_may_crash(&self, history: &CrashHistory<'_>) -> bool {
        self.session.runner.options.process_crashes && history.crashes.len() + 1 < history.depth
    }

    /// Searches to `depth` crashes in order, until the budget reaches `end`.
    fn pass(&mut self, depth: usize, end: f64) -> Result<Vec<Coverage>, Failure> {
        self.tally = Tally::default();
        let mut points_left = 0;
        self.walk(depth, 0.0, |_, _, _, _| {
            points_left += 1;
            Ok(())
        })?;

        let (mut coverages, mut unfinished) = (Vec::new(), 0);
        self.walk(depth, end, |search, history, points, loss| {
            // Once one point has proved too large, others will be: each gets an even share.
            let share = match (unfinished, points_left) {
                (0, 2..) => 0.75,
                _ => 1.0 / f64::from(points_left),
            };
            points_left -= 1;
            let limit = search.session.budget.mark(share, end);
            let coverage = if points.counts_repeats {
                search.exhaust(history, &history.recording.past, points, loss, limit)?
            } else {
                Coverage::default()
            };
            unfinished += u32::from(!coverage.is_complete);
            coverages.push(coverage);
            Ok(())
        })?;
        Ok(coverages)
    }

    /// Shares the rest of the budget among the points that were too large.
    fn sample_unfinished(
        &mut self,
        depth: usize,
        coverages: &mut [Coverage],
    ) -> Result<(), Failure> {
        let unfinished = coverages.iter().filter(|c| !c.is_complete).count() as f64;
        let (start, mut served) = (self.session.budget.spent(), 0);
        let mut remaining = coverages.iter_mut();
        self.walk(depth, 0.0, |search, history, points, loss| {
            let Some(coverage) = remaining.next().filter(|coverage| !coverage.is_complete) else {
                return Ok(());
            };
            served += 1;
            let limit = (start + (1.0 - start) * f64::from(served) / unfinished).min(1.0);
            if search.session.budget.spent() >= limit {
                return Ok(());
            }
            let (history, origin) = history.crash(&history.recording.past, points, loss);
            search.sample(&history, &origin, coverage, limit)
        })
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
        while self.session.budget.spent() < limit {
            let mut run = self.recover(&history, &origin, path)?;
            coverage.covered += run.view.images();
            self.climb_if_due()?;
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
        while seen.is_empty() || !coverage.is_complete && self.session.budget.spent() < limit {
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
        let Some(loss) = chosen.filter(|_| self.session.budget.spent() < 1.0) else {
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
        let run = (self.session).recover(origin, Some(path), &history.acked, history.resumes());
        let runner = &mut *self.session.runner;
        match run.outcome {
            Err(Fault::Stop(cause)) => Err(Failure::Program(cause)),
            Err(Fault::Late) => {
                let case = Case::of(history, origin, &run.view);
                Err(shrink::explain_timeout(runner, history.recording, &case))
            }
            _ if run.path.diverged() => Err(Failure::diverged()),
            Err(Fault::Wrong(_)) => Err(shrink::explain_failure(runner, history, origin, run)),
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
