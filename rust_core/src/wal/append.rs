//! Appending: reserve a range, encode the records into it, and hand it on as the policy says.

use std::io;
use std::ops::Range;

use super::commit::Pad;
use super::entry::footprint;
use super::options::Policy;
use super::payload::Payload;
use super::progress::Pending;
use super::state::Wal;
use crate::{Error, Lsn, Medium, Result};

impl<M: Medium> Wal<M> {
    /// Appends a record and returns its LSN. It is certain to be durable only once committed.
    ///
    /// Fails with [`Error::LogFull`] when the ring has no room; nothing is ever overwritten.
    pub fn append(&self, data: &[u8]) -> Result<Lsn> {
        self.append_records(&[data], false)
    }

    /// Appends a record and commits it: the fastest way to do both.
    pub fn append_and_commit(&self, data: &[u8]) -> Result<Lsn> {
        self.append_records(&[data], true)
    }

    /// Appends one record that consists of several slices, such as a head and a body, without
    /// joining them first. Otherwise it is [`append`](Self::append).
    pub fn append_vectored(&self, parts: &[&[u8]]) -> Result<Lsn> {
        self.append_records(&[parts], false)
    }

    /// Appends records that a crash keeps all or none of, and returns their LSNs. Committing any of
    /// them commits them all. Together they may be as large as the ring.
    ///
    /// ```
    /// # let wal = pmwal::Wal::create_on(pmwal::Region::new(4096, pmwal::Model::Word), pmwal::Policy::Streaming)?;
    /// let lsns = wal.append_batch(&["debit 5", "credit 5"])?;
    /// wal.commit(lsns[0])?;
    /// assert_eq!(wal.records().count(), 2);
    /// # Ok::<(), pmwal::Error>(())
    /// ```
    pub fn append_batch(&self, records: &[impl AsRef<[u8]>]) -> Result<Vec<Lsn>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        // `as_ref` is the caller's code, so it runs once, before we reserve: it could panic, or
        // give another length the second time.
        let payloads: Vec<&[u8]> = records.iter().map(AsRef::as_ref).collect();
        let mut next = self.append_records(&payloads, false)?.0;
        let lsns = payloads.iter().map(|payload| {
            let lsn = Lsn(next);
            next += footprint(payload.len()) as u64;
            lsn
        });
        Ok(lsns.collect())
    }

    #[inline(always)]
    fn append_records(&self, payloads: &[impl Payload], commit: bool) -> Result<Lsn> {
        let size_bytes = self.measure(payloads.iter().map(Payload::size_bytes))?;
        let streaming = self.policy == Policy::Streaming;
        let digest = self.codec.digest_ahead(payloads);
        let range = self.progress.reserve(size_bytes, streaming && commit)?;
        let (lsn, end_lsn) = (range.start, range.end);
        self.progress.or_fail(
            #[inline(always)]
            || self.fill(range, payloads, digest, commit),
        )?;
        if commit && self.progress.durable() < end_lsn {
            self.commit_before(end_lsn, Pad::Yes)?;
        }
        Ok(Lsn(lsn))
    }

    /// Writes the records into their reserved range, and makes it durable or leaves it pending.
    #[inline(always)]
    fn fill(
        &self,
        range: Range<u64>,
        payloads: &[impl Payload],
        digest: Option<u64>,
        commit: bool,
    ) -> io::Result<()> {
        let at = self.codec.ring.locate(range.start);
        let durable_lsn = self.progress.durable();
        let mut staged = Vec::new();
        if self.policy != Policy::Streaming {
            self.codec.write_records(
                &mut self.sink::<false>(at),
                at,
                payloads,
                digest,
                durable_lsn,
            );
        } else if commit {
            let mut sink = self.sink::<true>(at);
            let after = self
                .codec
                .write_records(&mut sink, at, payloads, digest, durable_lsn);
            if after.lsn < range.end {
                self.codec.write_filler(&mut sink, after);
            }
        } else {
            staged.reserve_exact((range.end - range.start) as usize);
            self.codec
                .write_records(&mut staged, at, payloads, digest, durable_lsn);
        }
        let counters = self.counters.mine();
        counters.records.add(payloads.len() as u64);
        counters.payload_bytes.add(
            payloads
                .iter()
                .map(|payload| payload.size_bytes() as u64)
                .sum(),
        );
        if (commit && self.group.is_none()) || self.policy == Policy::FlushPerInsert {
            return self.persist_own(range);
        }
        if !commit && self.policy != Policy::Streaming {
            // Without this a crash of the process alone loses the record, which the page cache
            // would have kept.
            self.medium.write_out_buffered()?;
        }
        self.progress.leave_pending(Pending { range, staged });
        Ok(())
    }

    /// The bytes of the ring that a batch with payloads of these lengths takes.
    #[inline(always)]
    pub(super) fn measure(&self, lengths: impl IntoIterator<Item = usize>) -> Result<usize> {
        let too_large = |size_bytes, max_bytes| {
            Err(Error::TooLarge {
                size_bytes,
                max_bytes,
            })
        };
        let mut size_bytes = 0_usize;
        for len in lengths {
            if len > self.max_record_bytes {
                return too_large(len, self.max_record_bytes);
            }
            size_bytes = size_bytes.saturating_add(footprint(len));
        }
        match self.codec.ring.size_bytes as usize {
            ring_bytes if size_bytes > ring_bytes => too_large(size_bytes, ring_bytes),
            _ => Ok(self.codec.ring.round_to_batch(size_bytes as u64) as usize),
        }
    }
}
