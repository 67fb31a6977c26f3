//! Reading durable records, while others append and truncate.

use std::fmt;
use std::iter::FusedIterator;

use super::entry::{Codec, Entry};
use super::state::Wal;
use crate::medium::WORD_BYTES;
use crate::{Error, Lsn, Medium, Result};

/// An iterator over durable records, oldest first, from [`Wal::records`] or [`Wal::records_from`].
///
/// It ends with the last record that was durable when it was made. If a truncation overtakes it,
/// it yields [`Error::Truncated`]; after any error it ends.
#[must_use]
pub struct Records<'a, M> {
    wal: &'a Wal<M>,
    next_lsn: u64,
    end_lsn: u64,
}

impl<M: Medium> Wal<M> {
    /// The durable records, each as its LSN and its payload.
    pub fn records(&self) -> Records<'_, M> {
        Records {
            wal: self,
            next_lsn: self.start_lsn().0,
            end_lsn: self.progress.settle(),
        }
    }

    /// The durable records from `lsn` on, which is the LSN of a record or a position that the log
    /// reported. To follow a growing log, start again from [`Records::next_lsn`].
    ///
    /// ```
    /// # let wal = pmwal::Wal::create_on(pmwal::Region::new(4096, pmwal::Model::Word), pmwal::Policy::Streaming)?;
    /// wal.append_and_commit(b"one")?;
    /// let mut reader = wal.records();
    /// assert_eq!(reader.by_ref().count(), 1);
    /// let lsn = wal.append_and_commit(b"two")?;
    /// let mut reader = wal.records_from(reader.next_lsn())?;
    /// assert_eq!(reader.next().unwrap()?, (lsn, b"two".to_vec()));
    /// # Ok::<(), pmwal::Error>(())
    /// ```
    pub fn records_from(&self, lsn: Lsn) -> Result<Records<'_, M>> {
        self.require_at_most_end(lsn)?;
        // Read before the check, so that all which the iterator covers was durable for the check.
        let end_lsn = self.progress.settle();
        self.require_boundary(lsn)?;
        Ok(Records {
            wal: self,
            next_lsn: lsn.0,
            end_lsn,
        })
    }

    /// The payload of the durable record at `lsn`.
    pub fn read(&self, lsn: Lsn) -> Result<Vec<u8>> {
        let mut payload = Vec::new();
        self.read_into(lsn, &mut payload)?;
        Ok(payload)
    }

    /// Like [`read`](Self::read), but the payload replaces the contents of `into`, so nothing is
    /// allocated once that is large enough. After an error it is empty.
    pub fn read_into(&self, lsn: Lsn, into: &mut Vec<u8>) -> Result<()> {
        let (mut next_lsn, durable_lsn) = (lsn.0, self.progress.settle());
        let found = self.read_next(&mut next_lsn, durable_lsn, into);
        if !matches!(found, Ok(Some(found)) if found == lsn) {
            into.clear();
        }
        match found {
            Ok(Some(found)) if found == lsn => Ok(()),
            Ok(_) if (durable_lsn..self.progress.reserved()).contains(&lsn.0) => {
                Err(Error::NotDurable { lsn })
            }
            Ok(_) => Err(self.no_record(lsn)),
            Err(Error::Corrupt { .. }) => Err(self.explain_miss(lsn)),
            Err(error) => Err(error),
        }
    }

    /// The error for a durable `lsn` at which no valid record starts. Only a walk from the log's
    /// start tells a damaged record from an LSN that was never given out.
    #[cold]
    fn explain_miss(&self, lsn: Lsn) -> Error {
        let mut walk = self.records();
        while walk.next_lsn() <= lsn {
            match walk.next() {
                Some(Ok(_)) => {}
                Some(Err(Error::Truncated { .. })) => walk = self.records(),
                Some(Err(damage)) if walk.next_lsn() <= lsn => return damage,
                _ => break,
            }
        }
        let live = self.while_live(lsn.0, || ());
        live.err().unwrap_or_else(|| self.no_record(lsn))
    }

    /// Refuses an `lsn` that lies inside a durable entry, or has been truncated.
    pub(super) fn require_boundary(&self, lsn: Lsn) -> Result<()> {
        let durable_lsn = self.progress.settle();
        let is_boundary = self.while_live(lsn.0, || {
            lsn.0 >= durable_lsn
                || match self.codec.committed_entry(&self.medium, lsn.0, durable_lsn) {
                    Some(Entry::Record(head)) => self.codec.verify(&self.medium, &head),
                    Some(Entry::Filler { .. }) => true,
                    None => false,
                }
        })?;
        if is_boundary {
            Ok(())
        } else {
            Err(self.explain_miss(lsn))
        }
    }

    fn read_next(
        &self,
        next_lsn: &mut u64,
        end_lsn: u64,
        into: &mut Vec<u8>,
    ) -> Result<Option<Lsn>> {
        self.while_live(*next_lsn, || {
            self.codec.read_next(&self.medium, next_lsn, end_lsn, into)
        })?
    }

    /// Runs `read` while the bytes from `lsn` on cannot be reused.
    fn while_live<T>(&self, lsn: u64, read: impl FnOnce() -> T) -> Result<T> {
        let start_lsn = self.start_lsn.read();
        if lsn < *start_lsn {
            return Err(Error::Truncated {
                lsn: Lsn(lsn),
                start_lsn: Lsn(*start_lsn),
            });
        }
        Ok(read())
    }
}

impl Codec {
    fn committed_entry(&self, medium: &impl Medium, lsn: u64, end_lsn: u64) -> Option<Entry> {
        let aligned = lsn.is_multiple_of(WORD_BYTES as u64);
        aligned.then(|| self.read_entry(medium, self.ring.locate(lsn), end_lsn, true))?
    }

    /// The LSN of the first record in a committed range, whose start then moves past it. Its
    /// payload replaces the contents of `into`.
    pub(super) fn read_next(
        &self,
        medium: &impl Medium,
        next_lsn: &mut u64,
        end_lsn: u64,
        into: &mut Vec<u8>,
    ) -> Result<Option<Lsn>> {
        while *next_lsn < end_lsn {
            let lsn = Lsn(*next_lsn);
            match self.committed_entry(medium, lsn.0, end_lsn) {
                Some(Entry::Filler { size_bytes }) => {
                    *next_lsn = self.ring.round_to_batch(lsn.0 + size_bytes as u64);
                }
                Some(Entry::Record(head)) if self.read_payload(medium, &head, into) => {
                    *next_lsn += head.size_bytes() as u64;
                    if !head.continues() {
                        *next_lsn = self.ring.round_to_batch(*next_lsn);
                    }
                    return Ok(Some(lsn));
                }
                _ => return Err(Error::Corrupt { lsn }),
            }
        }
        Ok(None)
    }
}

impl<M> Records<'_, M> {
    /// The position after the last record that was yielded.
    pub fn next_lsn(&self) -> Lsn {
        Lsn(self.next_lsn)
    }
}

impl<M: Medium> Records<'_, M> {
    /// Like `next`, but the payload replaces the contents of `into`, so nothing is allocated once
    /// that is large enough. After an error it is empty.
    pub fn next_into(&mut self, into: &mut Vec<u8>) -> Option<Result<Lsn>> {
        if self.next_lsn >= self.end_lsn {
            return None;
        }
        let next = self.wal.read_next(&mut self.next_lsn, self.end_lsn, into);
        if next.is_err() {
            into.clear();
            self.end_lsn = 0;
        }
        next.transpose()
    }
}

impl<M: Medium> Iterator for Records<'_, M> {
    type Item = Result<(Lsn, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut payload = Vec::new();
        Some(self.next_into(&mut payload)?.map(|lsn| (lsn, payload)))
    }
}

impl<M> fmt::Debug for Records<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records")
            .field("next_lsn", &self.next_lsn)
            .finish_non_exhaustive()
    }
}

impl<M: Medium> FusedIterator for Records<'_, M> {}
