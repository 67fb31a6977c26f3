//! Writing consecutive bytes into the ring, across its end if need be.

use super::entry::Sink;
use super::ring::{Position, Ring};
use super::state::Wal;
use crate::Medium;

/// Writes consecutive bytes of the ring, with non-temporal stores if `STREAM`.
///
/// It is passed by value to all that is not inlined, so that it stays in registers: a store to the
/// stack would queue behind the non-temporal ones.
pub(super) struct RingSink<'a, M, const STREAM: bool> {
    medium: &'a M,
    ring: &'a Ring,
    end_offset: usize,
    /// May be the ring's end, if nothing has wrapped yet.
    offset: usize,
}

impl<M: Medium, const STREAM: bool> RingSink<'_, M, STREAM> {
    #[inline(always)]
    fn put_unwrapped(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        if STREAM {
            self.medium.ntstore(self.offset, bytes);
        } else {
            self.medium.store(self.offset, bytes);
        }
        self.offset += bytes.len();
    }

    #[cold]
    fn put_wrapped(medium: &M, ring: &Ring, offset: usize, bytes: &[u8]) -> usize {
        let (first, rest) = bytes.split_at(ring.end_offset() - offset);
        let mut sink = RingSink::<M, STREAM> {
            medium,
            ring,
            end_offset: ring.end_offset(),
            offset,
        };
        sink.put_unwrapped(first);
        sink.offset = ring.start_offset;
        sink.put_unwrapped(rest);
        sink.offset
    }
}

impl<M: Medium, const STREAM: bool> Sink for RingSink<'_, M, STREAM> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        if self.offset + bytes.len() <= self.end_offset {
            self.put_unwrapped(bytes);
        } else {
            self.offset = Self::put_wrapped(self.medium, self.ring, self.offset, bytes);
        }
    }
}

impl<M: Medium> Wal<M> {
    #[inline]
    pub(super) fn sink<const STREAM: bool>(&self, at: Position) -> RingSink<'_, M, STREAM> {
        RingSink {
            medium: &self.medium,
            ring: &self.codec.ring,
            end_offset: self.codec.ring.end_offset(),
            offset: at.offset,
        }
    }
}
