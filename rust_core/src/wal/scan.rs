//! Finding the end of the log, and telling a torn tail from damage. Nothing here writes.

use std::fmt;

use super::entry::{Codec, Entry};
use super::header::Header;
use super::ring::Position;
use crate::medium::WORD_BYTES;
use crate::{Lsn, Medium};

/// Why a log ends where it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// It was closed there.
    Closed,
    /// It was not closed, and no record follows.
    NoMoreRecords,
    /// A record or a batch follows that is not whole, and nothing shows that it was committed.
    TornTail,
    /// Committed data is damaged at this LSN. Opening fails; salvaging ends the log before it.
    Corrupt(Lsn),
    /// A writer changed the log under an [`Inspection`](crate::Inspection), which stopped there.
    InUse,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("the log was closed here"),
            Self::NoMoreRecords => f.write_str("the log was not closed, and no record follows"),
            Self::TornTail => f.write_str("a torn record or an unfinished batch follows"),
            Self::InUse => f.write_str("a writer changed the log while it was being read"),
            Self::Corrupt(lsn) => write!(f, "committed data is damaged at LSN {lsn}"),
        }
    }
}

pub(super) struct Scan {
    /// Past the last whole batch.
    pub end_lsn: u64,
    /// What the header or a record shows to be durable. The rest may only be in a cache.
    pub confirmed_lsn: u64,
    pub ending: Ending,
}

pub(super) fn scan(medium: &impl Medium, header: &Header) -> Scan {
    let codec = Codec::new(header);
    let limit_lsn = codec.ring.limit(header.start_lsn);
    let mut at = codec.ring.locate(header.start_lsn);
    let (mut end_lsn, mut confirmed_lsn) = (at.lsn, header.committed_lsn);
    let mut torn = false;
    while at.lsn < header.committed_lsn || !header.closed {
        let committed = at.lsn < header.committed_lsn;
        let limit_lsn = if committed {
            header.committed_lsn
        } else {
            limit_lsn
        };
        let (size_bytes, continues) = match codec.read_entry(medium, at, limit_lsn, committed) {
            Some(Entry::Filler { size_bytes }) => (size_bytes, false),
            // A durable LSN past the record's own is forged. If it counted, even a salvaged log
            // would be `Corrupt`.
            Some(Entry::Record(head))
                if codec.verify(medium, &head) && head.durable_lsn <= at.lsn =>
            {
                confirmed_lsn = confirmed_lsn.max(head.durable_lsn);
                (head.size_bytes(), head.continues())
            }
            broken => {
                torn = broken.is_some();
                break;
            }
        };
        at = codec.ring.advance(at, size_bytes);
        if !continues {
            let gap_bytes = codec.ring.round_to_batch(at.lsn) - at.lsn;
            if gap_bytes > 0 {
                at = codec.ring.advance(at, gap_bytes as usize);
            }
            end_lsn = at.lsn;
        }
    }
    let ending = if end_lsn < confirmed_lsn {
        Ending::Corrupt(Lsn(at.lsn))
    } else if header.closed {
        Ending::Closed
    } else if later_record_shows_committed(medium, &codec, at, limit_lsn) {
        Ending::Corrupt(Lsn(at.lsn))
    } else if torn || end_lsn < at.lsn {
        Ending::TornTail
    } else {
        Ending::NoMoreRecords
    };
    Scan {
        end_lsn,
        confirmed_lsn: confirmed_lsn.min(end_lsn),
        ending,
    }
}

/// Whether a whole record lies beyond `broken` that was appended when `broken` was durable.
///
/// Damage can be of any size and hide any number of lengths, so every word of the free part of the
/// ring is tested for being such a record's durable LSN. No record of a torn tail passes that test,
/// whole or not, so the crash search need not tell their states apart.
fn later_record_shows_committed(
    medium: &impl Medium,
    codec: &Codec,
    broken: Position,
    limit_lsn: u64,
) -> bool {
    let ring = codec.ring;
    // Real records do not overlap, so checking them all reads the ring once. More than that is no
    // torn tail, and would let a crafted file take quadratic time.
    let mut budget_bytes = ring.size_bytes as usize;
    let past_broken = broken.lsn + 1..=limit_lsn;
    // The durable LSN is a record's second word.
    let mut at = ring.advance(broken, 2 * WORD_BYTES);
    while at.lsn < limit_lsn {
        let len = ring.before_wrap(at, (limit_lsn - at.lsn) as usize);
        let Some(offset) = medium.find_word(at.offset, len, &past_broken) else {
            at = ring.advance(at, len);
            continue;
        };
        at = ring.advance(at, offset - at.offset);
        let start = ring.locate(at.lsn - WORD_BYTES as u64);
        if let Some(Entry::Record(head)) = codec.read_entry(medium, start, limit_lsn, false) {
            match budget_bytes.checked_sub(head.size_bytes()) {
                Some(left) if !codec.verify(medium, &head) => budget_bytes = left,
                _ => return true,
            }
        }
        at = ring.advance(at, WORD_BYTES);
    }
    false
}
