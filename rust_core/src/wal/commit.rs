//! Committing: make our own and the pending ranges durable with one fence, and wait for the rest.

use std::io;
use std::ops::Range;

use super::entry::Sink;
use super::options::Policy;
use super::progress::Pending;
use super::ring::lines_in;
use super::state::Wal;
use crate::{Lsn, Medium, Result};

/// Whether a streaming commit may move the log's end to the end of its line. Truncating and closing
/// do not, so that the end which the caller saw is still the end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pad {
    Yes,
    No,
}

impl<M: Medium> Wal<M> {
    /// Returns once the record at `lsn`, and every record before it, is durable.
    /// [`end_lsn`](Self::end_lsn) commits all that has been appended.
    ///
    /// It waits only for earlier records, flushes those of other threads too, and needs no room.
    pub fn commit(&self, lsn: Lsn) -> Result<()> {
        let end_lsn = self.require_at_most_end(lsn)?;
        // The durable position only stops between batches, so once a record's first byte is
        // durable, its whole batch is.
        self.commit_before((lsn.0 + 1).min(end_lsn.0), Pad::Yes)
    }

    /// Commits all that has been appended, and never pads it: for a structure that must know to the
    /// byte how much room a commit leaves, such as one that compacts a nearly full log.
    pub fn commit_unpadded(&self) -> Result<()> {
        self.commit_before(self.progress.reserved(), Pad::No)
    }

    #[inline]
    pub(super) fn commit_before(&self, target_lsn: u64, pad: Pad) -> Result<()> {
        self.progress.check()?;
        while !self.progress.wait(target_lsn)? {
            let persist = || self.persist_pending(None, pad);
            self.progress.or_fail(|| match &self.group {
                Some(group) => group.sync(persist),
                None => persist(),
            })?;
        }
        Ok(())
    }

    /// Makes durable a range that this thread has just streamed or stored, and with it any that are
    /// pending before it.
    #[inline(always)]
    pub(super) fn persist_own(&self, own: Range<u64>) -> io::Result<()> {
        if self.progress.has_pending_before(own.start) {
            return self.persist_pending(Some(own), Pad::Yes);
        }
        self.persist(&[own])
    }

    #[inline(never)]
    fn persist_pending(&self, own: Option<Range<u64>>, pad: Pad) -> io::Result<()> {
        let mut pending = self.progress.take_pending();
        if self.policy == Policy::Streaming {
            pending.sort_unstable_by_key(|part| part.range.start);
            if pad == Pad::Yes {
                pending.extend(pending.last().and_then(|last| self.filler(last.range.end)));
            }
            for part in &pending {
                let at = self.codec.ring.locate(part.range.start);
                self.sink::<true>(at).put(&part.staged);
            }
        }
        let mut runs: Vec<_> = pending
            .into_iter()
            .map(|part| part.range)
            .chain(own)
            .collect();
        // Joined, so that a line which two records share is flushed once.
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let adjacent = run.end == next.start;
            if adjacent {
                run.end = next.end;
            }
            adjacent
        });
        // Another committer may have taken them first.
        if runs.is_empty() {
            return Ok(());
        }
        self.persist(&runs)
    }

    /// A filler to the end of the line, so that the next commit does not write this line again.
    fn filler(&self, end_lsn: u64) -> Option<Pending> {
        let range = self.progress.reserve_padding(end_lsn)?;
        let mut staged = Vec::with_capacity((range.end - range.start) as usize);
        self.codec
            .write_filler(&mut staged, self.codec.ring.locate(end_lsn));
        Some(Pending { range, staged })
    }

    /// Makes owned ranges durable, whose bytes have been stored or streamed.
    #[inline(always)]
    fn persist(&self, runs: &[Range<u64>]) -> io::Result<()> {
        let (ring, counters) = (self.codec.ring, self.counters.mine());
        for run in runs {
            if self.policy == Policy::Streaming {
                counters.streamed_lines.add(lines_in(run));
                continue;
            }
            let len = (run.end - run.start) as usize;
            for (offset, part) in ring.pieces(ring.locate(run.start), len) {
                // Without this flush a committed record can still be in the cache at the crash.
                self.medium.flush(offset, part.len())?;
            }
            counters.flushed_lines.add(lines_in(run));
        }
        counters.fences.add(1);
        // Without this fence a crash can lose the flushes or non-temporal stores of a committed
        // record. It must be ours: a fence waits only for its own thread.
        self.medium.fence()?;
        for run in runs {
            self.progress.finish(run.clone());
        }
        Ok(())
    }
}
