//! What a check returns.

use std::fmt;
use std::time::Duration;

use super::explain::Violation;
use super::subject::Cause;
use crate::Model;
use crate::medium::emulated::count::Count;

/// What a check that found nothing has covered. `{}` prints the verdict.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// What a crash was allowed to keep.
    pub model: Model,
    /// Whether every state of every schedule was covered, given the `assumptions`.
    pub exhaustive: bool,
    /// The largest tier that was searched completely in each schedule that was tried, in words.
    pub bound: String,
    /// What the search took for granted in order to let one run stand for many states.
    pub assumptions: Vec<String>,
    /// Where real hardware could show an outcome that the search cannot.
    pub warnings: Vec<String>,
    /// The program's flushes and fences that did nothing at least once.
    pub useless: Vec<Useless>,
    /// How many recoveries ran.
    pub runs: u64,
    /// How many states they covered. A state is an image, with what was acknowledged before it.
    pub images: Count,
    /// How many states there are, of the crash points that were reached.
    pub total_images: Count,
    /// How many crashes were tried.
    pub crash_points: u64,
    /// How many crashes followed each other.
    pub crashes: usize,
    /// How many orders of the threads were tried; 1 without threads.
    pub schedules: usize,
    /// Whether those were all the orders.
    pub all_schedules: bool,
    /// Whether each of them was searched completely.
    pub all_states: bool,
    /// Whether some orders were not run, because their states are those of others.
    pub(super) is_reduced: bool,
    pub(super) has_threads: bool,
    /// How long the check took.
    pub elapsed: Duration,
}

/// A call site whose flush wrote nothing back, or whose fence had nothing to wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Useless {
    /// "flush", "clflush", "sfence" or "mfence".
    pub operation: &'static str,
    /// The file and line.
    pub source: String,
    /// How often it did nothing.
    pub useless: u64,
    /// How often it ran.
    pub calls: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural =
            |count: u64, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
        let coverage = if self.exhaustive {
            "exhaustive"
        } else {
            "sampled"
        };
        let given = if self.assumptions.is_empty() {
            ""
        } else {
            ", under an assumption"
        };
        write!(
            f,
            "no violation under the {} model ({coverage}{given}): ",
            self.model
        )?;
        // A share of astronomically many states says nothing about the chance of a missed fault.
        match self.all_states {
            true => write!(f, "{:#} states", self.images)?,
            false => write!(f, "only some of the states")?,
        }
        write!(
            f,
            " at {} in {}",
            plural(self.crash_points, "crash point"),
            plural(self.runs, "run")
        )?;
        if self.crashes > 1 {
            write!(f, ", through {} crashes", self.crashes)?;
        }
        let schedules = plural(self.schedules as u64, "schedule");
        match (self.all_schedules, self.all_states) {
            (true, _) if self.schedules == 1 => {}
            (true, _) if self.is_reduced => write!(f, ", over {schedules} that cover all")?,
            (true, _) => write!(f, ", over all {schedules}")?,
            (false, true) => write!(
                f,
                ", over a sample of {schedules}, each searched completely"
            )?,
            (false, false) => write!(f, ", over a sample of {schedules}")?,
        }
        if !self.all_states {
            write!(f, "\nsearched completely: {}", self.bound)?;
        }
        if self.has_threads {
            write!(
                f,
                "\nnot explored: races between threads through ordinary variables"
            )?;
        }
        self.assumptions
            .iter()
            .try_for_each(|text| write!(f, "\nassumed: {text}"))?;
        self.warnings
            .iter()
            .try_for_each(|text| write!(f, "\nwarning: {text}"))
    }
}

/// Why a check did not pass. `{:?}` prints the same as `{}`, so that `unwrap` shows the report.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Recovery rejected a state that a crash can leave.
    #[error("{0}")]
    Violation(Box<Violation>),
    /// The setup or the program failed without any crash.
    #[error("the checked code failed without any crash: {0}")]
    Program(Cause),
    /// Recovery did different things with the same bytes, so no verdict would mean anything.
    #[error(
        "recovery is not deterministic: {0}. It must depend only on its memory and on `acked`, not \
         on chance, the time or what earlier calls left behind"
    )]
    NotDeterministic(String),
    /// A call did not return.
    #[error("{0}")]
    TimedOut(String),
    /// There was no crash state to judge.
    #[error("the check explored nothing: {0}")]
    NothingExplored(&'static str),
    /// An option is impossible.
    #[error("{0}")]
    InvalidArgument(String),
}

impl Failure {
    pub(super) fn diverged() -> Self {
        Self::NotDeterministic(
            "given the same bytes, it did not repeat the loads and stores of an earlier run".into(),
        )
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
