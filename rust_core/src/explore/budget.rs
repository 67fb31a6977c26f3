//! One scale for a budget of runs and a budget of time: the share that has been spent.

use std::time::{Duration, Instant};

/// How many states that need no run count as one run, so that a budget of runs ends every search.
const LOOKUPS_PER_RUN: u64 = 64;

pub(super) struct Budget {
    pub runs: u64,
    pub lookups: u64,
    max_runs: u64,
    started: Instant,
    max_time: Duration,
}

impl Budget {
    pub fn new(max_runs: u64, max_time: Duration) -> Self {
        Self {
            runs: 0,
            lookups: 0,
            max_runs,
            started: Instant::now(),
            max_time,
        }
    }

    /// The share that is spent, from 0 to 1: of the runs or of the time, whichever is larger.
    pub fn spent(&self) -> f64 {
        let runs = self.runs + self.lookups / LOOKUPS_PER_RUN;
        self.time_spent().max(runs as f64 / self.max_runs as f64)
    }

    pub fn time_spent(&self) -> f64 {
        self.started.elapsed().div_duration_f64(self.max_time)
    }

    /// The mark that lies `share` of the way from now to `end`.
    pub fn mark(&self, share: f64, end: f64) -> f64 {
        let spent = self.spent();
        (spent + share * (end - spent)).min(end)
    }
}
