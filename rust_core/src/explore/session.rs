//! What the ways of searching share: the runner, the budget, and what the runs have shown.

use std::sync::Arc;

use super::budget::Budget;
use super::report::Failure;
use super::runner::{Finished, Reading, Runner};
use crate::medium::emulated::path::Path;
use crate::medium::emulated::run::{Facts, Origin};
use crate::medium::emulated::trace::Ack;

pub(super) struct Session<'s, 'a> {
    pub runner: &'s mut Runner<'a>,
    pub budget: Budget,
    pub facts: Facts,
    /// Whether the order of all threads has been the scheduler's to choose and to repeat.
    pub controls_order: bool,
    /// Whether any call that the search crashes has stored something.
    pub crashed_a_store: bool,
}

impl<'s, 'a> Session<'s, 'a> {
    pub fn new(runner: &'s mut Runner<'a>) -> Self {
        Self {
            budget: Budget::new(runner.options.max_runs, runner.options.max_time),
            runner,
            facts: Facts::default(),
            controls_order: true,
            crashed_a_store: false,
        }
    }

    /// Refuses a search that has had nothing to judge.
    pub fn require_a_verdict(&self) -> Result<(), Failure> {
        let reason = match (self.crashed_a_store, self.budget.runs) {
            (false, _) => "the program stored nothing to its `mem`",
            (true, 0) => "the budget ran out before the first recovery",
            _ => return Ok(()),
        };
        Err(Failure::NothingExplored(reason))
    }

    /// Runs one recovery of the search. Without a `path` the state is a whole image.
    pub fn recover(
        &mut self,
        origin: &Arc<Origin>,
        path: Option<Path>,
        acked: &[Ack],
        resumes: bool,
    ) -> Finished {
        self.budget.runs += 1;
        let reading = path.map_or(Reading::Listed, Reading::Along);
        let run = self.runner.recover(origin, reading, acked, resumes);
        self.facts.merge(run.facts);
        self.crashed_a_store |= resumes && run.trace.has_stores();
        self.controls_order &= run.schedule.taken.is_empty() && !run.facts.unscheduled_threads;
        run
    }
}
