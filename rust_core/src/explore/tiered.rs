//! The search in [tiers](super::tier), for when there are too many states to try them all.
//!
//! It runs recovery on whole images, so it rests on no assumption about checksums.

use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;

use super::case::{Case, Crash};
use super::memo::{Key, Memo, Passed};
use super::points::{Loss, Points};
use super::report::Failure;
use super::runner::Recording;
use super::session::Session;
use super::shrink;
use super::strays::{Cut, InFlight};
use super::subject::Fault;
use super::tier::{self, Tier};
use crate::medium::emulated::image::Image;
use crate::medium::emulated::machine::Machine;
use crate::medium::emulated::run::Origin;
use crate::medium::emulated::trace::{Ack, Trace};

/// The share of what is left that one tier may take while histories of fewer crashes could use it.
const DEEP_SHARE: f64 = 0.75;

pub(super) struct Tiers {
    /// How many tiers are finished for histories of one crash, of two, and so on.
    finished: Vec<usize>,
    memo: Memo,
}

impl Tiers {
    pub fn new(crashes: usize) -> Self {
        Self {
            finished: vec![0; crashes],
            memo: Memo::default(),
        }
    }

    /// Takes note that every state through `depth` crashes has been searched in another way.
    pub fn skip(&mut self, depth: usize) {
        self.finished[depth - 1] = usize::MAX;
    }

    /// The largest tier that is finished through all the crashes, in words. A larger one that is
    /// finished through the first crash alone follows.
    pub fn bound(&self) -> String {
        let (first, all) = (self.finished[0], self.finished[self.finished.len() - 1]);
        match first {
            _ if first == all => tier::describe(all),
            usize::MAX => format!("{}. With one crash: every state", tier::describe(all)),
            _ => format!(
                "{}. With one crash: {}",
                tier::describe(all),
                tier::describe(first)
            ),
        }
    }

    /// Goes on through the tiers of up to `max_strays`, until the budget reaches `end`. Each tier
    /// is searched at every depth before the next, but a depth that is too dear is left behind.
    pub fn climb(
        &mut self,
        session: &mut Session<'_, '_>,
        recordings: &[Recording],
        max_strays: usize,
        end: f64,
    ) -> Result<(), Failure> {
        let mut depths = self.finished.len();
        for (index, tier) in Tier::up_to(max_strays).enumerate() {
            for depth in 1..=depths {
                if self.finished[depth - 1] > index {
                    continue;
                }
                let share = if depth == 1 { 1.0 } else { DEEP_SHARE };
                let mut walk = Walk {
                    limit: session.budget.mark(share, end),
                    session,
                    memo: &mut self.memo,
                    tier,
                    depth,
                };
                match walk.programs(recordings) {
                    Continue(()) => self.finished[depth - 1] += 1,
                    Break(Some(failure)) => return Err(failure),
                    Break(None) if depth == 1 => return Ok(()),
                    Break(None) => {
                        depths = depth - 1;
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}

/// A walk ends early with a failure, or with none at the end of its budget.
type Flow<T = ()> = ControlFlow<Option<Failure>, T>;

/// A run that can be crashed, and how the walk came to it.
struct Stage<'a> {
    recording: &'a Recording,
    key: Key,
    /// The traces from the program's to this run's.
    traces: Vec<&'a Trace>,
    crashes: Vec<Struck<'a>>,
    acked: &'a [Ack],
    strays: usize,
    has_grain: bool,
}

/// A crash, with the machine before it and the image that loads see after it.
#[derive(Clone, Copy)]
struct Struck<'a> {
    before: &'a Machine,
    loss: Loss,
    image: &'a Image,
}

impl Struck<'_> {
    fn after(&self) -> Machine {
        match self.loss {
            Loss::Power => Machine::new(self.before.model, self.image.clone(), self.before.clock),
            Loss::Process => self.before.after_process_crash(),
        }
    }
}

/// The search of one tier, through exactly `depth` crashes.
struct Walk<'w, 's, 'a> {
    session: &'w mut Session<'s, 'a>,
    memo: &'w mut Memo,
    tier: Tier,
    depth: usize,
    limit: f64,
}

impl Walk<'_, '_, '_> {
    fn programs(&mut self, recordings: &[Recording]) -> Flow {
        for (index, recording) in recordings.iter().enumerate() {
            let stage = Stage {
                recording,
                key: Key::of_schedule(index),
                traces: vec![&recording.past.trace],
                crashes: Vec::new(),
                acked: &recording.acked,
                strays: 0,
                has_grain: self.tier.strays == 0,
            };
            self.crash(&stage, &recording.past.start)?;
        }
        Continue(())
    }

    /// Crashes a run at each of its points, in each way that the tier still allows.
    fn crash(&mut self, stage: &Stage<'_>, start: &Machine) -> Flow {
        let trace = stage.traces[stage.crashes.len()];
        let is_last = stage.crashes.len() + 1 == self.depth;
        let with_process = self.session.runner.options.process_crashes && !is_last;
        let mut points = match stage.crashes.is_empty() {
            true => stage.recording.points(with_process),
            false => Points::of_recovery(start, trace, with_process),
        };
        let left = self.tier.strays - stage.strays;
        let strays = if is_last { left..left + 1 } else { 0..left + 1 };
        while let Some(loss) = points.next() {
            self.charge()?;
            let (before, tier) = (&points.machine, self.tier);
            let acked = [stage.acked, &trace.acks[..points.acks]].concat();
            let mut visit = |cut: Cut<'_>| {
                let image = cut.image;
                self.judge(
                    stage,
                    Struck {
                        before,
                        loss,
                        image,
                    },
                    &acked,
                    &cut,
                )
            };
            match loss {
                Loss::Power => {
                    InFlight::new(before, &stage.traces).visit(tier, strays.clone(), &mut visit)?;
                }
                Loss::Process => visit(Cut {
                    image: &before.visible(),
                    strays: 0,
                    has_grain: false,
                })?,
            }
        }
        Continue(())
    }

    fn charge(&mut self) -> Flow {
        self.session.budget.lookups += 1;
        match self.session.budget.spent() < self.limit {
            true => Continue(()),
            false => Break(None),
        }
    }

    /// Recovers from one state, and crashes that recovery if the depth allows.
    fn judge(&mut self, from: &Stage<'_>, crash: Struck<'_>, acked: &[Ack], cut: &Cut<'_>) -> Flow {
        self.charge()?;
        let resumes = from.crashes.len() + 1 < self.depth;
        let has_grain = from.has_grain || cut.has_grain;
        if !resumes && !has_grain {
            return Continue(()); // It belongs to an earlier tier.
        }
        let root = from.key.crash(crash.before.clock, crash.loss, resumes);
        let (key, trace) = match self.memo.find(root, crash.image) {
            Some(passed) => passed,
            None => (self.recover(from, crash, acked, root))
                .map_or_else(|failure| Break(Some(failure)), Continue)?,
        };
        let Some(trace) = trace else {
            return Continue(());
        };
        let stage = Stage {
            recording: from.recording,
            key,
            traces: [&from.traces[..], &[&trace]].concat(),
            crashes: [&from.crashes[..], &[crash]].concat(),
            acked,
            strays: from.strays + cut.strays,
            has_grain,
        };
        self.crash(&stage, &crash.after())
    }

    fn recover(
        &mut self,
        from: &Stage<'_>,
        crash: Struck<'_>,
        acked: &[Ack],
        root: Key,
    ) -> Result<Passed, Failure> {
        let resumes = from.crashes.len() + 1 < self.depth;
        let origin = Origin::new(crash.after(), None);
        let run = self.session.recover(&origin, None, acked, resumes);
        let case = || Case {
            schedule: from.recording.schedule.clone(),
            crashes: (from.crashes.iter().chain([&crash]))
                .map(|crash| Crash::leaving(crash.before, crash.loss, crash.image))
                .collect(),
            resumes,
        };
        let (runner, recording) = (&mut *self.session.runner, from.recording);
        match run.outcome {
            Err(Fault::Stop(cause)) => Err(Failure::Program(cause)),
            Err(Fault::Late) => Err(shrink::explain_timeout(runner, recording, &case())),
            Err(Fault::Wrong(cause)) => {
                Err(shrink::explain_case(runner, recording, case(), &cause, ""))
            }
            Ok(()) => {
                let trace = resumes.then(|| Rc::new(run.trace));
                let added = (self.memo).add(root, crash.image, run.reads.as_deref(), trace);
                added.ok_or_else(Failure::diverged)
            }
        }
    }
}
