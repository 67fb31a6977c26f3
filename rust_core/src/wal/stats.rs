//! Counting what the log asks of its medium.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use thread_local::ThreadLocal;

/// What a log has done since it was created or opened, not counting the creation or recovery.
///
/// These are requests to the medium. Under [`Durability::Msync`](crate::Durability::Msync) flushes
/// do nothing, and the fences of several threads can share one sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Records appended.
    pub records: u64,
    /// The sum of their lengths.
    pub payload_bytes: u64,
    /// Cache lines flushed. A line that is flushed twice counts twice.
    pub flushed_lines: u64,
    /// Cache lines written with non-temporal stores.
    pub streamed_lines: u64,
    /// Fences.
    pub fences: u64,
}

/// Running totals, apart for each thread: a locked addition after a fence would cost a tenth of a
/// small commit. They order nothing, so they bypass `crate::sync`.
#[derive(Default)]
pub(super) struct Counters(ThreadLocal<ThreadCounters>);

/// On lines of their own, or they would move between cores on every append.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct ThreadCounters {
    pub records: Counter,
    pub payload_bytes: Counter,
    pub flushed_lines: Counter,
    pub streamed_lines: Counter,
    pub fences: Counter,
}

/// Written by one thread, and read by any.
#[derive(Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed) + amount, Relaxed);
    }
}

impl Counters {
    #[inline]
    pub fn mine(&self) -> &ThreadCounters {
        self.0.get_or_default()
    }

    pub fn total(&self) -> Stats {
        let sum = |field: fn(&ThreadCounters) -> &Counter| {
            self.0
                .iter()
                .map(|thread| field(thread).0.load(Relaxed))
                .sum()
        };
        Stats {
            records: sum(|thread| &thread.records),
            payload_bytes: sum(|thread| &thread.payload_bytes),
            flushed_lines: sum(|thread| &thread.flushed_lines),
            streamed_lines: sum(|thread| &thread.streamed_lines),
            fences: sum(|thread| &thread.fences),
        }
    }
}
