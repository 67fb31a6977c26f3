//! Where the header's copies and the ring lie on the medium, and where an LSN lies in the ring.
//!
//! ```text
//! Adjacent      | header | copy | ring ...................... |      version 1
//! Apart         | header | ring ...................... | copy |      version 2
//! WholeBlocks   | header     | ring, in blocks |         copy |      version 2, with a flag
//! ```
//!
//! An LSN counts bytes; in the first lap it is the offset.

use std::ops::Range;

use crate::medium::{LINE_BYTES, WORD_BYTES};

/// What a disk may lose or garble at once.
pub(super) const BLOCK_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    Adjacent,
    /// The ring is as long as under `Adjacent`, and has the same first LSN.
    Apart,
    /// The header's copies have their blocks to themselves, and so does each batch.
    WholeBlocks,
}

impl Layout {
    pub const fn min_capacity_bytes(self) -> usize {
        match self {
            Self::Adjacent => 512,
            Self::Apart => BLOCK_BYTES + LINE_BYTES,
            Self::WholeBlocks => 4 * BLOCK_BYTES,
        }
    }

    pub fn first_lsn(self) -> u64 {
        match self {
            Self::Adjacent | Self::Apart => 2 * LINE_BYTES as u64,
            Self::WholeBlocks => BLOCK_BYTES as u64,
        }
    }

    /// The offset of the header's second copy.
    pub fn second_copy(self, capacity_bytes: usize) -> usize {
        match self {
            Self::Adjacent => LINE_BYTES,
            Self::Apart | Self::WholeBlocks => round_down(capacity_bytes, LINE_BYTES) - LINE_BYTES,
        }
    }

    pub fn ring(self, capacity_bytes: usize) -> Ring {
        let last_line = Self::Apart.second_copy(capacity_bytes);
        let (start_offset, end_offset, batch_unit_bytes) = match self {
            Self::Adjacent => (2 * LINE_BYTES, last_line + LINE_BYTES, WORD_BYTES),
            Self::Apart => (LINE_BYTES, last_line, WORD_BYTES),
            Self::WholeBlocks => (BLOCK_BYTES, round_down(last_line, BLOCK_BYTES), BLOCK_BYTES),
        };
        Ring {
            start_offset,
            size_bytes: (end_offset - start_offset) as u64,
            batch_mask: batch_unit_bytes as u64 - 1,
        }
    }
}

fn round_down(value: usize, unit: usize) -> usize {
    value - value % unit
}

/// The whole lines that hold the entries. An LSN and its offset are equal modulo the line size.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub start_offset: usize,
    pub size_bytes: u64,
    /// Batches start at multiples of a power of two. This is one less.
    batch_mask: u64,
}

/// An LSN with its place in the ring.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub lsn: u64,
    pub lap: u64,
    pub offset: usize,
}

impl Ring {
    /// Where the next batch starts, if one ends at `lsn`. It rounds the size of a batch likewise.
    #[inline]
    pub fn round_to_batch(self, lsn: u64) -> u64 {
        (lsn + self.batch_mask) & !self.batch_mask
    }

    /// How far the log may grow while it starts at `start_lsn`: never into that record's block, if
    /// batches have whole blocks.
    pub fn limit(self, start_lsn: u64) -> u64 {
        (start_lsn & !self.batch_mask) + self.size_bytes
    }

    #[inline]
    pub fn end_offset(self) -> usize {
        self.start_offset + self.size_bytes as usize
    }

    #[inline]
    pub fn locate(self, lsn: u64) -> Position {
        let distance = lsn - self.start_offset as u64;
        Position {
            lsn,
            lap: distance / self.size_bytes,
            offset: self.start_offset + (distance % self.size_bytes) as usize,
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
        [(from.offset, 0..first), (self.start_offset, first..len)]
            .into_iter()
            .filter(|(_, part)| !part.is_empty())
    }
}

/// How many cache lines a range of LSNs touches.
#[inline]
pub(super) fn lines_in(range: &Range<u64>) -> u64 {
    range.end.div_ceil(LINE_BYTES as u64) - range.start / LINE_BYTES as u64
}
