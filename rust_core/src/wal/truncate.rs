//! Truncating and closing: the operations that rewrite the header of an open log.

use super::commit::Pad;
use super::header::{Header, Slot};
use super::state::Wal;
use crate::{Lsn, Medium, Result};

impl<M: Medium> Wal<M> {
    /// Commits and frees the records before `lsn`, which is the LSN of a record or a position that
    /// the log reported. It is atomic across a crash, durable on return, and needs no room:
    /// its commit is never padded.
    pub fn truncate(&self, lsn: Lsn) -> Result<()> {
        self.require_at_most_end(lsn)?;
        self.commit_before(lsn.0, Pad::No)?;
        let mut header = self.header.lock();
        if lsn.0 <= header.start_lsn {
            return Ok(());
        }
        self.require_boundary(lsn)?;
        header.start_lsn = lsn.0;
        self.write_header(&mut header)?;
        *self.start_lsn.write() = lsn.0;
        // Only now may the space be reused: until now a crash could bring back the old start.
        self.progress.raise_limit(self.codec.ring.limit(lsn.0));
        Ok(())
    }

    /// Commits everything and records where the log ends, so that the next opening can tell any
    /// damage from a torn tail.
    pub fn close(self) -> Result<()> {
        self.commit_before(self.progress.reserved(), Pad::No)?;
        let mut header = self.header.lock();
        header.closed = true;
        self.write_header(&mut header)
    }

    fn write_header(&self, header: &mut Header) -> Result<()> {
        // An update that failed while we waited for the lock may have left one slot torn.
        self.progress.check()?;
        header.committed_lsn = self.progress.settle();
        self.progress
            .or_fail(|| header.write(&self.medium, Slot::FIRST))?;
        let counters = self.counters.mine();
        let copies = header.slots().len() as u64;
        counters.flushed_lines.add(copies);
        counters.fences.add(copies);
        Ok(())
    }
}
