//! Where an LSN lies on the medium. An LSN counts bytes; in the first lap it is the offset.

use std::ops::Range;

use crate::medium::LINE_BYTES;

/// The room that the header's two copies take.
pub(super) const HEADER_BYTES: usize = 2 * LINE_BYTES;
pub(super) const FIRST_LSN: u64 = HEADER_BYTES as u64;

// So an LSN and its offset have the same remainder modulo the line size.
const _: () = assert!(HEADER_BYTES.is_multiple_of(LINE_BYTES));

/// The whole lines of the medium that follow the header.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub size_bytes: u64,
}

/// An LSN with its place in the ring.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub lsn: u64,
    pub lap: u64,
    pub offset: usize,
}

impl Ring {
    pub fn bytes_in(capacity_bytes: u64) -> u64 {
        (capacity_bytes - HEADER_BYTES as u64) / LINE_BYTES as u64 * LINE_BYTES as u64
    }

    pub fn new(capacity_bytes: u64) -> Self {
        let size_bytes = Self::bytes_in(capacity_bytes);
        Self { size_bytes }
    }

    #[inline]
    pub fn end_offset(self) -> usize {
        HEADER_BYTES + self.size_bytes as usize
    }

    #[inline]
    pub fn locate(self, lsn: u64) -> Position {
        let distance = lsn - FIRST_LSN;
        Position {
            lsn,
            lap: distance / self.size_bytes,
            offset: HEADER_BYTES + (distance % self.size_bytes) as usize,
        }
    }

    /// The position `len` bytes on, which is at most one ring.
    #[inline]
    pub fn advance(self, from: Position, len: usize) -> Position {
        let (lsn, offset) = (from.lsn + len as u64, from.offset + len);
        if offset < self.end_offset() {
            return Position {
                lsn,
                offset,
                ..from
            };
        }
        Position {
            lsn,
            lap: from.lap + 1,
            offset: offset - self.size_bytes as usize,
        }
    }

    /// How many of `len` bytes lie before the ring's end. The rest wrap round to its start.
    #[inline]
    pub fn before_wrap(self, from: Position, len: usize) -> usize {
        len.min(self.end_offset() - from.offset)
    }

    /// The one or two stretches of the medium that hold `len` bytes: their offsets, and which of
    /// the bytes each holds. There is none for no bytes.
    #[inline]
    pub fn pieces(self, from: Position, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let first = self.before_wrap(from, len);
        [(from.offset, 0..first), (HEADER_BYTES, first..len)]
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
    }
}

/// How many cache lines a range of LSNs touches.
#[inline]
pub(super) fn lines_in(range: &Range<u64>) -> u64 {
    range.end.div_ceil(LINE_BYTES as u64) - range.start / LINE_BYTES as u64
}
