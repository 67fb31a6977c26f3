//! What the ways of searching share: the runner, the budget, and what the runs have shown.

use std::sync::Arc;

use super::budget::Budget;
use super::runner::{Finished, Reading, Runner};
use crate::medium::emulated::path::Path;
use crate::medium::emulated::run::{Facts, Origin};
use crate::medium::emulated::trace::Ack;

pub(super) struct Session<'s, 'a> {
    pub runner: &'s mut Runner<'a>,
    pub budget: Budget,
    pub facts: Facts,
    pub all_schedules: bool,
    /// Whether any call that the search crashes has stored something.
    pub crashed_a_store: bool,
}

impl<'s, 'a> Session<'s, 'a> {
    pub fn new(runner: &'s mut Runner<'a>) -> Self {
        Self {
            budget: Budget::new(runner.options.max_runs, runner.options.max_time),
            runner,
            facts: Facts::default(),
            all_schedules: false,
            crashed_a_store: false,
        }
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
        self.all_schedules &= run.schedule.taken.is_empty() && !run.facts.unscheduled_threads;
        run
    }
}
