//! How much a store may hold, so that it can never wedge.
//!
//! Let `largest` be the largest live record. Two invariants hold between calls and after any crash:
//!
//! 1. **The tail can move.** The free room and the dead records at the tail together are at least
//!    `largest`. A write first makes room for itself, its padding and `largest`. Compaction adds no
//!    padding, and each copy kills an original of the same size at the tail, so neither a step of it
//!    nor a crash inside one lowers that sum.
//! 2. **The next write can get that room.** `live + 2 * largest + padding + slack <= ring`. By 1,
//!    compaction can free all that is not live. That leaves room for 1 and for one record no larger
//!    than `largest`, such as a remove or an overwrite that is no longer than the old value.
//!
//! The slack is not needed for safety. It is the least that one lap of compaction frees, and so
//! bounds the copying for each byte that is written.

use pmwal::{MAX_PADDING_BYTES, WORD_BYTES, footprint_bytes};

use crate::record::HEAD_BYTES;
use crate::{Error, Result};

const SLACK_SHARE: usize = 16;
/// Enough to hide the cost of a truncation, and little enough to stay in the cache.
const MAX_STEP_BYTES: usize = 256 << 10;

/// The live records, as the ring counts them.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub live_bytes: usize,
    pub largest_bytes: usize,
}

pub struct Budget {
    ring_bytes: usize,
    /// The most that `live + 2 * largest` may be.
    limit_bytes: usize,
    /// How much of the tail one step of compaction looks at.
    pub step_bytes: usize,
    /// The longest key and value that an empty store takes.
    pub max_entry_bytes: usize,
}

impl Budget {
    pub fn new(ring_bytes: usize, max_record_bytes: usize) -> Self {
        let slack_bytes = ring_bytes / SLACK_SHARE;
        let limit_bytes = ring_bytes - slack_bytes - MAX_PADDING_BYTES;
        Self {
            ring_bytes,
            limit_bytes,
            step_bytes: (slack_bytes / 2).min(MAX_STEP_BYTES),
            max_entry_bytes: entry_bytes_in(limit_bytes / 3).min(max_record_bytes - HEAD_BYTES),
        }
    }

    /// The free room to make before writing `written_bytes` of records, which take the store from
    /// `before` to at most `after`.
    #[inline]
    pub fn room_for(&self, written_bytes: usize, before: Load, after: Load) -> Result<usize> {
        let needed_bytes = written_bytes + MAX_PADDING_BYTES + after.largest_bytes;
        let reachable_bytes = self.ring_bytes - before.live_bytes;
        // A store that was filled under another budget may be over the limit. It still takes a
        // change that does not raise `live + 2 * largest`.
        let limit_bytes = self.limit_bytes.max(before.weight_bytes());
        let too_heavy_bytes = after.weight_bytes().saturating_sub(limit_bytes);
        match too_heavy_bytes.max(needed_bytes.saturating_sub(reachable_bytes)) {
            // With room for a step to spare, the next compaction can copy a whole step at once.
            0 => Ok((needed_bytes + self.step_bytes).min(reachable_bytes)),
            missing_bytes => Err(Error::Full { missing_bytes }),
        }
    }

    /// The longest key and value that one more key may have.
    pub fn free_bytes(&self, load: Load) -> usize {
        let no_larger_bytes = self.limit_bytes.saturating_sub(load.weight_bytes());
        let largest_bytes = self.limit_bytes.saturating_sub(load.live_bytes) / 3;
        entry_bytes_in(no_larger_bytes.min(largest_bytes)).min(self.max_entry_bytes)
    }
}

impl Load {
    #[inline]
    fn weight_bytes(self) -> usize {
        self.live_bytes + 2 * self.largest_bytes
    }
}

/// The longest key and value whose record fits into this room.
fn entry_bytes_in(room_bytes: usize) -> usize {
    (room_bytes - room_bytes % WORD_BYTES).saturating_sub(footprint_bytes(0) + HEAD_BYTES)
}
