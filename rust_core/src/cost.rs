//! One run of a program, recorded for `sim.cost` to price. It may change in any release.

use std::ops::Range;
use std::sync::Arc;

use crate::medium::emulated::image::Image;
use crate::medium::emulated::machine::Machine;
use crate::medium::emulated::region::Watch;
use crate::medium::emulated::run::{MAX_TRACE_BYTES, Origin, Run};
use crate::medium::emulated::trace::{Kind, Source};
use crate::schedule::{self, Schedule};
use crate::{Error, Model, Region, Result};

/// One step of a program.
pub struct Operation {
    /// What it does.
    pub kind: Kind,
    /// The thread that ran it.
    pub thread: u32,
    /// Its bytes.
    pub range: Range<usize>,
    /// Where it was called from.
    pub source: Source,
}

/// Memory that records all that has a price: beyond what a check records, loads and computing.
pub struct Meter {
    region: Region,
    /// How many operations have been taken.
    taken: usize,
}

impl Meter {
    /// Zeroed memory, on which `seed` picks the order of threads.
    pub fn new(size_bytes: usize, seed: u64) -> Self {
        let machine = Machine::new(Model::Word, Image::zeroed(size_bytes), 0);
        let mut run = Run::new(Origin::new(machine, None));
        (run.keeps_all_history, run.schedule) = (true, Schedule::seeded(seed));
        let watch = Watch {
            owner: schedule::os_thread(),
            wants_labels: true,
            is_priced: true,
            timed_out: Arc::default(),
            unwinds: false,
        };
        let region = Region::running(run, size_bytes, 0, Some(watch));
        Self { region, taken: 0 }
    }

    /// The memory, which is valid until the meter is dropped.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The operations since the last call.
    pub fn take(&mut self) -> Result<Vec<Operation>> {
        let run = self.region.lock();
        if run.facts.trace_overflowed {
            let limit_mib = MAX_TRACE_BYTES >> 20;
            return Err(Error::InvalidArgument(format!(
                "the program takes over {limit_mib} MiB to record; price a shorter run"
            )));
        }
        let new = &run.trace.ops[self.taken..];
        self.taken = run.trace.ops.len();
        Ok(Vec::from_iter(new.iter().map(|op| Operation {
            kind: op.kind,
            thread: op.thread,
            range: op.range.clone(),
            source: op.source.clone(),
        })))
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.region.expire();
    }
}

/// Declares the program's own computing. Only a [`Meter`]'s memory records it.
pub fn compute(region: &Region, time_ns: usize) {
    region.compute(time_ns);
}
