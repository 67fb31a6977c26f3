//! The write-ahead log, generic over its medium.
//!
//! `header`, `ring` and `entry` are the format. `progress` is the protocol between threads.
//! `state` defines `Wal`; `append`, `commit`, `read`, `wait`, `truncate` and `recovery` are its
//! operations. `find` and `scan` are the first steps of a recovery, and `file` opens logs by path.

mod append;
mod commit;
mod entry;
mod file;
mod find;
mod header;
mod inspect;
mod options;
mod payload;
mod progress;
mod read;
mod recovery;
mod ring;
mod scan;
mod sink;
mod state;
mod stats;
mod truncate;
mod wait;

pub use inspect::Inspection;
pub use options::{Options, Policy};
pub use read::Records;
pub use scan::Ending;
pub use state::Wal;
pub use stats::Stats;

use crate::{LINE_BYTES, WORD_BYTES};

/// The most that [`Policy::Streaming`] adds to a commit, to end it on a cache line.
pub const MAX_PADDING_BYTES: usize = LINE_BYTES - WORD_BYTES;

/// The room that a record with a payload of this length takes in the ring.
#[inline]
pub const fn footprint_bytes(payload_bytes: usize) -> usize {
    entry::footprint(payload_bytes)
}
