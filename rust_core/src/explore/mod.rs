//! The search of crash states, for any code that is written against [`Medium`](crate::Medium).
//!
//! A [`Check`] runs the program once and records it. Then it crashes the record at every point
//! that matters, and lets the reads of the recovery choose among the images that each crash could
//! leave. States that recovery cannot tell apart take one run between them.
//!
//! ```
//! use pmwal::explore::{Check, Failure, Outcome};
//! use pmwal::{Medium, Region};
//!
//! fn recover(mem: &Region, acked: &[u64]) -> Outcome {
//!     let committed = mem.equals(64, &[1]);
//!     if (committed && !mem.equals(0, b"payload!")) || (!committed && !acked.is_empty()) {
//!         return Err("a committed payload is missing".into());
//!     }
//!     Ok(())
//! }
//! let program = |flush_payload: bool| {
//!     move |mem: &Region| {
//!         mem.store(0, b"payload!");
//!         if flush_payload {
//!             mem.persist(0, 8);
//!         }
//!         mem.store(64, &[1]);
//!         mem.persist(64, 1);
//!         mem.ack(1);
//!         Ok(())
//!     }
//! };
//!
//! assert!(Check::new(4096).run(program(true), recover)?.exhaustive);
//! let failure = Check::new(4096).run(program(false), recover).unwrap_err();
//! assert!(failure.to_string().contains("missing flush"));
//! # Ok::<(), Failure>(())
//! ```

mod advice;
mod budget;
pub(crate) mod by_hand;
pub(crate) mod case;
mod cuts;
pub(crate) mod explain;
mod history;
mod lint;
mod memo;
mod options;
pub(crate) mod points;
mod report;
mod rerun;
pub(crate) mod runner;
mod schedules;
pub(crate) mod search;
mod session;
pub(crate) mod shrink;
mod stale;
mod strays;
pub(crate) mod subject;
pub(crate) mod tier;
mod tiered;
mod watchdog;

use std::error::Error;
use std::time::Duration;

pub use explain::Violation;
pub use report::{Failure, Report, Useless};

pub use crate::medium::emulated::count::Count;
use crate::medium::emulated::trace::Ack;
pub use crate::schedule::{Deadlock, Mutex};
use crate::{Model, Region};
use options::Options;
use subject::{Cause, Fault, Subject};

/// What the checked code returns. A panic counts as an error too, but prints on every attempt to
/// shrink the failure.
pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

type Setup<'a> = Box<dyn Fn(&Region) -> Outcome + 'a>;

/// A search of every crash of a program. See the [module](self) for an example.
#[must_use]
pub struct Check<'a> {
    pub(crate) options: Options,
    setup: Option<Setup<'a>>,
}

impl<'a> Check<'a> {
    /// A check of one power cut, on a zeroed region of this size, under [`Model::Word`].
    pub fn new(size_bytes: usize) -> Self {
        Self {
            options: Options {
                size_bytes,
                model: Model::Word,
                crashes: 1,
                process_crashes: false,
                schedules: None,
                seed: 0,
                max_runs: 1_000_000,
                max_time: Duration::from_secs(60),
                timeout: Duration::from_secs(10),
                only_tiers: None,
            },
            setup: None,
        }
    }

    /// What a crash may keep.
    pub fn model(mut self, model: Model) -> Self {
        self.options.model = model;
        self
    }

    /// Runs before the program, without crashes. All that it stores is made durable.
    pub fn setup(mut self, setup: impl Fn(&Region) -> Outcome + 'a) -> Self {
        self.setup = Some(Box::new(setup));
        self
    }

    /// How many crashes follow each other. Later ones strike in recovery, or after it resumes.
    pub fn crashes(mut self, crashes: usize) -> Self {
        self.options.crashes = crashes;
        self
    }

    /// Lets each crash but the last be of the process alone, which leaves the cache dirty. This
    /// takes at least two [`crashes`](Self::crashes).
    pub fn process_crashes(mut self, allowed: bool) -> Self {
        self.options.process_crashes = allowed;
        self
    }

    /// How many orders of [`Region::run_threads`] to run at most. By default 100 are random, and
    /// up to 3,000 more may go to covering all the others.
    pub fn schedules(mut self, schedules: usize) -> Self {
        self.options.schedules = Some(schedules);
        self
    }

    /// Seeds the schedules and any sampling.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// The budget of recoveries, a million by default. A search that needs more is sampled.
    pub fn max_runs(mut self, runs: u64) -> Self {
        self.options.max_runs = runs;
        self
    }

    /// The budget of time, a minute by default. A search that needs more is sampled.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.options.max_time = time;
        self
    }

    /// How long one recovery may take, ten seconds by default. The program may take ten times that.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.options.timeout = time;
        self
    }

    /// Runs `recover` on each state that a crash of `program` could leave, with the values that were
    /// [acknowledged](Region::ack) before the crash. It returns an error if the state is wrong. It
    /// must be deterministic, and learn about the state only through its region.
    pub fn run(
        &self,
        program: impl FnMut(&Region) -> Outcome,
        recover: impl FnMut(&Region, &[u64]) -> Outcome,
    ) -> Result<Report, Failure> {
        self.run_and_resume(program, recover, |_, ()| Ok(()))
    }

    /// [`run`](Self::run), but while [`crashes`](Self::crashes) remain, `resume` goes on from what
    /// `recover` returned. It may store and acknowledge like the program.
    pub fn run_and_resume<T>(
        &self,
        program: impl FnMut(&Region) -> Outcome,
        recover: impl FnMut(&Region, &[u64]) -> Outcome<T>,
        resume: impl FnMut(&Region, T) -> Outcome,
    ) -> Result<Report, Failure> {
        search(self.options, &mut self.closures(program, recover, resume))
    }

    /// [`run`](Self::run) under each of [`Model::ALL`]. The code relies on the first that passes.
    pub fn run_models(
        &self,
        mut program: impl FnMut(&Region) -> Outcome,
        mut recover: impl FnMut(&Region, &[u64]) -> Outcome,
    ) -> Vec<(Model, Result<Report, Failure>)> {
        let mut closures = self.closures(&mut program, &mut recover, |_: &Region, ()| Ok(()));
        let mut under = |model| {
            search(
                Options {
                    model,
                    ..self.options
                },
                &mut closures,
            )
        };
        Model::ALL
            .iter()
            .map(|&model| (model, under(model)))
            .collect()
    }

    fn closures<P, R, C>(&self, program: P, recover: R, resume: C) -> Closures<'_, P, R, C> {
        Closures {
            setup: self.setup.as_deref(),
            program,
            recover,
            resume,
            acked: Vec::new(),
        }
    }
}

fn search(options: Options, subject: &mut dyn Subject) -> Result<Report, Failure> {
    runner::with_runner(options, subject, None, search::search)
}

struct Closures<'a, P, R, C> {
    setup: Option<&'a (dyn Fn(&Region) -> Outcome + 'a)>,
    program: P,
    recover: R,
    resume: C,
    acked: Vec<u64>,
}

fn wrong(error: Box<dyn Error>) -> Fault {
    Fault::Wrong(Cause::from(error.to_string()))
}

impl<T, P, R, C> Subject for Closures<'_, P, R, C>
where
    P: FnMut(&Region) -> Outcome,
    R: FnMut(&Region, &[u64]) -> Outcome<T>,
    C: FnMut(&Region, T) -> Outcome,
{
    fn setup(&mut self, mem: &Region) -> Result<(), Fault> {
        self.setup.map_or(Ok(()), |setup| setup(mem).map_err(wrong))
    }

    fn program(&mut self, mem: &Region) -> Result<(), Fault> {
        (self.program)(mem).map_err(wrong)
    }

    fn recover(&mut self, mem: &Region, acked: &[Ack], resumes: bool) -> Result<(), Fault> {
        self.acked.clear();
        self.acked.extend(acked.iter().filter_map(|ack| match ack {
            Ack::Number(number) => Some(*number),
            Ack::Foreign(_) => None,
        }));
        let recovered = (self.recover)(mem, &self.acked).map_err(wrong)?;
        if resumes {
            mem.begin_resume();
            (self.resume)(mem, recovered).map_err(wrong)?;
        }
        Ok(())
    }
}
