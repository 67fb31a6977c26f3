//! Calls of the user's code, each on a region of its own.

use std::any::Any;
use std::mem;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::options::Options;
use super::points::Points;
use super::report::Failure;
use super::subject::{Fault, Subject};
use super::watchdog::Watchdog;
use crate::Region;
use crate::medium::emulated::held::Past;
use crate::medium::emulated::image::Image;
use crate::medium::emulated::machine::Machine;
use crate::medium::emulated::path::Path;
use crate::medium::emulated::region::{Watch, take_stored_unwatched};
use crate::medium::emulated::run::{Facts, MAX_TRACE_BYTES, Origin, Run};
use crate::medium::emulated::tears::Allowance;
use crate::medium::emulated::trace::{Ack, Trace};
use crate::medium::emulated::view::View;
use crate::schedule::{self, Schedule};

const TIMEOUTS_PER_PROGRAM: u64 = 10;

const STALL_HINT: &str = ". The threads of run_threads may wait for each other only at a \
                          `crashsim.Lock` or `Condition`, or `explore::Mutex` in Rust: any other wait stalls them all";

/// What one call left behind.
pub(crate) struct Finished {
    pub outcome: Result<(), Fault>,
    pub view: View,
    pub path: Path,
    pub trace: Trace,
    pub facts: Facts,
    pub schedule: Schedule,
    /// The ranges that it read, if they were [listed](Reading::Listed) and are all that it learnt.
    pub reads: Option<Vec<Range<usize>>>,
}

/// How a recovery is run.
pub(crate) enum Reading {
    /// On an undecided state, which its reads decide along a path.
    Along(Path),
    /// On a whole image, with a list of its reads.
    Listed,
    /// The same, with the source line of each operation too, for an explanation.
    Labelled,
}

/// One run of the program.
pub(crate) struct Recording {
    pub past: Arc<Past>,
    /// What `setup` acknowledged.
    pub acked: Vec<Ack>,
    pub schedule: Vec<usize>,
    /// Whether `setup` had threads, which run in one order only.
    pub has_unsearched_order: bool,
    pub facts: Facts,
    /// Set if the program did not run in this order, but in an equivalent one.
    pub reordering: Option<Reordering>,
}

pub(crate) struct Reordering {
    /// The thread of each step, which makes the program really run in this order.
    pub threads: Vec<u32>,
    /// The indexes of the operations before, in and after which it is crashed.
    pub crashed_ops: Range<usize>,
}

impl Recording {
    pub fn points(&self, with_process_crashes: bool) -> Points<'_> {
        let Past { start, trace, .. } = &*self.past;
        let points = Points::of_program(start, trace, with_process_crashes);
        match &self.reordering {
            Some(reordering) => points.within(reordering.crashed_ops.clone()),
            None => points,
        }
    }
}

pub(crate) struct Runner<'a> {
    pub options: Options,
    subject: &'a mut dyn Subject,
    watchdog: &'a Watchdog,
    allowance: Arc<Mutex<Allowance>>,
    /// Whether a late call is stopped by unwinding from its next operation.
    unwinds: bool,
}

/// Runs `work` under a watchdog. `interrupt` is the host's way to stop a late call.
pub(crate) fn with_runner<T>(
    options: Options,
    subject: &mut dyn Subject,
    interrupt: Option<&(dyn Fn() + Sync)>,
    work: impl FnOnce(&mut Runner<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    options.validate()?;
    let late_ticks = AtomicU32::new(0);
    let on_late = || {
        if let Some(interrupt) = interrupt {
            interrupt();
        }
        if late_ticks.fetch_add(1, Relaxed) == 10 {
            eprintln!(
                "pmwal: the checked code has not returned after {:?}, and the check cannot stop \
                 it. It waits or loops without using its region, or catches the interruption.",
                options.timeout
            );
        }
    };
    let watchdog = Watchdog::default();
    let mut runner = Runner {
        options,
        subject,
        watchdog: &watchdog,
        allowance: Arc::new(Allowance::new(options.seed, options.timeout).into()),
        unwinds: interrupt.is_none(),
    };
    watchdog.guard(options.timeout, &on_late, || work(&mut runner))
}

impl Runner<'_> {
    fn call(
        &mut self,
        mut run: Run,
        wants_labels: bool,
        timeouts: u64,
        call: impl FnOnce(&mut dyn Subject, &Region) -> Result<(), Fault>,
    ) -> Finished {
        run.keeps_all_history = true;
        run.allowance = Some(Arc::clone(&self.allowance));
        let watch = Watch {
            owner: schedule::os_thread(),
            wants_labels,
            is_priced: false,
            timed_out: Arc::clone(&self.watchdog.timed_out),
            unwinds: self.unwinds,
        };
        let region = Region::running(run, self.options.size_bytes, 0, Some(watch));
        take_stored_unwatched();
        self.watchdog.begin_call(timeouts);
        let returned = catch_unwind(AssertUnwindSafe(|| call(self.subject, &region)));
        let is_late = self.watchdog.end_call();
        region.expire();

        let mut run = region.lock();
        run.facts.stored_elsewhere |= take_stored_unwatched();
        run.facts.ran_threads = run.last_thread > 0;
        let said = |message: String| Err(Fault::Wrong(message.into()));
        let outcome = match returned {
            _ if is_late => Err(Fault::Late),
            Ok(Ok(())) if run.facts.deadlocked => said("the threads deadlocked".into()),
            Ok(Ok(())) if run.facts.trace_overflowed => Err(Fault::Stop(
                format!(
                    "one call's stores take over {} MiB to record",
                    MAX_TRACE_BYTES >> 20
                )
                .into(),
            )),
            Ok(outcome) => outcome,
            Err(panic) => said(format!("panicked: {}", panic_message(&*panic))),
        };
        Finished {
            outcome,
            // A log that outlives the call may still read, so the region keeps its view.
            view: run.view.clone(),
            path: mem::take(&mut run.path),
            trace: mem::take(&mut run.trace),
            facts: run.facts,
            reads: run.reads.take(),
            schedule: mem::replace(&mut run.schedule, Schedule::seeded(0)),
        }
    }

    /// Runs `setup` and the program, and gives the schedule back.
    pub fn record(&mut self, schedule: Schedule) -> Result<(Recording, Schedule), Failure> {
        let Options {
            model, size_bytes, ..
        } = self.options;
        let blank = Origin::new(Machine::new(model, Image::zeroed(size_bytes), 0), None);
        let setup = self.call(Run::new(blank), false, TIMEOUTS_PER_PROGRAM, |s, mem| {
            s.setup(mem)
        });
        setup
            .outcome
            .map_err(|fault| self.failure("setup", fault, setup.facts.ran_threads))?;

        let start = Machine::new(model, setup.view.image, setup.trace.clock);
        let mut run = Run::new(Origin::new(start.clone(), None));
        run.schedule = schedule;
        let program = self.call(run, true, TIMEOUTS_PER_PROGRAM, |s, mem| s.program(mem));
        program
            .outcome
            .map_err(|fault| self.failure("the program", fault, program.facts.ran_threads))?;
        let recording = Recording {
            past: Arc::new(Past {
                earlier: None,
                start,
                trace: program.trace,
            }),
            acked: setup.trace.acks,
            schedule: program.schedule.taken.clone(),
            has_unsearched_order: !setup.schedule.taken.is_empty(),
            facts: program.facts,
            reordering: None,
        };
        Ok((recording, program.schedule))
    }

    fn failure(&self, call: &str, fault: Fault, ran_threads: bool) -> Failure {
        match fault {
            Fault::Wrong(cause) | Fault::Stop(cause) => Failure::Program(cause),
            Fault::Late => Failure::TimedOut(format!(
                "{call} did not return within {:?}, without any crash{}",
                self.options
                    .timeout
                    .saturating_mul(TIMEOUTS_PER_PROGRAM as u32),
                if ran_threads { STALL_HINT } else { "" }
            )),
        }
    }

    /// Runs one recovery.
    pub fn recover(
        &mut self,
        origin: &Arc<Origin>,
        reading: Reading,
        acked: &[Ack],
        resumes: bool,
    ) -> Finished {
        let mut run = Run::new(Arc::clone(origin));
        let wants_labels = matches!(reading, Reading::Labelled);
        match reading {
            Reading::Along(path) => run.path = path,
            Reading::Listed | Reading::Labelled => run.reads = Some(Vec::new()),
        }
        run.schedule = Schedule::seeded(self.options.seed);
        let mut done = self.call(run, wants_labels, 1, |s, mem| {
            s.recover(mem, acked, resumes)
        });
        // A later crash, or an explanation, needs the state as candidates of words.
        if resumes || done.outcome.is_err() {
            (done.view).split_torn(&mut done.path, &(0..self.options.size_bytes));
        }
        done
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    (owned.or(panic.downcast_ref::<&str>().copied())).unwrap_or("no message")
}
