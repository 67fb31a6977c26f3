//! The options of a search, and their limits.

use std::time::Duration;

use super::report::Failure;
use crate::Model;
use crate::medium::emulated::region::check_size;

const MAX_CRASHES: usize = 16;

/// The options of a search.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub size_bytes: usize,
    pub model: Model,
    pub crashes: usize,
    pub process_crashes: bool,
    pub schedules: Option<usize>,
    pub seed: u64,
    pub max_runs: u64,
    pub max_time: Duration,
    pub timeout: Duration,
    /// Searches only the tiers of up to this many strays, so that tests can see what they hold.
    pub only_tiers: Option<usize>,
}

impl Options {
    pub fn validate(&self) -> Result<(), Failure> {
        let refuse = |message: String| Err(Failure::InvalidArgument(message));
        if let Err(error) = check_size(self.size_bytes) {
            return refuse(error.to_string());
        }
        if !(1..=MAX_CRASHES).contains(&self.crashes) {
            return refuse(format!(
                "crashes must be from 1 to {MAX_CRASHES}, not {}",
                self.crashes
            ));
        }
        let zeros = [
            ("schedules", self.schedules == Some(0)),
            ("max_runs", self.max_runs == 0),
            ("the time budget", self.max_time.is_zero()),
            ("timeout", self.timeout.is_zero()),
        ];
        match zeros.iter().find(|(_, is_zero)| *is_zero) {
            Some((name, _)) => refuse(format!("{name} must be above 0")),
            None => Ok(()),
        }
    }
}
