//! The state of an open log, and what can be asked of it. The operations have a file each.

use std::fmt;

use super::entry::{Codec, MAX_LENGTH_BYTES, OVERHEAD_BYTES};
use super::header::Header;
use super::options::Policy;
use super::progress::Progress;
use super::ring::Layout;
use super::stats::{Counters, Stats};
use crate::medium::mapped::Mapped;
use crate::medium::mapped::group_sync::GroupSync;
use crate::sync::{Mutex, RwLock};
use crate::{Durability, Error, Lsn, Medium, Result};

/// A write-ahead log in a ring of fixed size, on a file or on any [`Medium`].
///
/// After any number of crashes, opening the log gives every committed record that was not
/// truncated, then possibly some later whole records, in order and with no hole.
///
/// Every method takes `&self`, and threads append, commit, read and truncate side by side. Dropping
/// a log writes nothing, like a crash of the process; [`close`](Self::close) is the orderly way out.
///
/// ```
/// use pmwal::{Policy, Wal};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("orders.wal");
/// let wal = Wal::create(&path, 1 << 20, Policy::Streaming)?;
/// let first = wal.append(b"debit 5")?;
/// let second = wal.append(b"credit 5")?;
/// wal.commit(second)?; // both are durable
/// wal.close()?;
///
/// let wal = Wal::open(&path, Policy::Streaming)?;
/// assert_eq!(wal.records().next().unwrap()?, (first, b"debit 5".to_vec()));
/// wal.truncate(wal.end_lsn())?; // all applied: free the ring
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Wal<M = Mapped> {
    pub(super) medium: M,
    pub(super) policy: Policy,
    whole_blocks: bool,
    pub(super) codec: Codec,
    pub(super) max_record_bytes: usize,
    pub(super) progress: Progress,
    /// On a disk, one committer at a time persists all that is pending, and the others sleep once.
    /// If each fenced for itself, most would then sleep again, for the ranges before their own.
    pub(super) group: Option<GroupSync>,
    /// What both slots hold. Locked for the whole of an update.
    pub(super) header: Mutex<Header>,
    /// A reader holds this while it copies a record, so that the record's bytes cannot be reused.
    pub(super) start_lsn: RwLock<u64>,
    pub(super) counters: Counters,
}

impl<M: Medium> Wal<M> {
    /// A log whose header is durable, and which ends at the header's `committed_lsn`.
    pub(super) fn new(medium: M, header: Header, policy: Policy) -> Self {
        let codec = Codec::new(&header);
        let (ring, whole_blocks) = (codec.ring, header.layout == Layout::WholeBlocks);
        let limit_lsn = ring.limit(header.start_lsn);
        let on_disk = medium.durability() == Durability::Msync;
        Self {
            medium,
            group: (on_disk && policy == Policy::FlushPerCommit).then(GroupSync::default),
            // Recovery could make streamed records durable only by writing them again.
            policy: match policy {
                Policy::Streaming if whole_blocks => Policy::FlushPerCommit,
                other => other,
            },
            whole_blocks,
            max_record_bytes: (header.capacity_bytes / 2)
                .min(ring.size_bytes as usize - OVERHEAD_BYTES)
                .min(MAX_LENGTH_BYTES),
            progress: Progress::new(header.committed_lsn, limit_lsn, ring.size_bytes),
            codec,
            header: Mutex::new(header),
            start_lsn: RwLock::new(header.start_lsn),
            counters: Counters::default(),
        }
    }

    pub(super) fn require_at_most_end(&self, lsn: Lsn) -> Result<Lsn> {
        let end_lsn = self.end_lsn();
        if lsn > end_lsn {
            return Err(self.no_record(lsn));
        }
        Ok(end_lsn)
    }

    pub(super) fn no_record(&self, lsn: Lsn) -> Error {
        Error::NoRecord {
            lsn,
            start_lsn: self.start_lsn(),
            end_lsn: self.end_lsn(),
        }
    }

    /// The position before the oldest record, or the end if the log is empty.
    pub fn start_lsn(&self) -> Lsn {
        Lsn(*self.start_lsn.read())
    }

    /// Every record before this is durable.
    pub fn durable_lsn(&self) -> Lsn {
        Lsn(self.progress.settle())
    }

    /// The position past the last record.
    pub fn end_lsn(&self) -> Lsn {
        Lsn(self.progress.reserved())
    }

    /// The payload that there is room for in one more record. Each record takes its length rounded
    /// up to 8, plus 24 bytes; [`Policy::Streaming`] pads each commit by up to 56 more, if it can.
    /// It is not capped at [`max_record_bytes`](Self::max_record_bytes).
    pub fn free_bytes(&self) -> usize {
        // In this order the limit cannot be the lower of the two.
        let reserved = self.progress.reserved();
        ((self.progress.limit() - reserved) as usize).saturating_sub(OVERHEAD_BYTES)
    }

    /// The room in an empty log, for records as [`footprint_bytes`](crate::footprint_bytes) counts them.
    pub fn ring_bytes(&self) -> usize {
        self.codec.ring.size_bytes as usize
    }

    /// The longest record: half the capacity, and less than 1 GiB.
    pub fn max_record_bytes(&self) -> usize {
        self.max_record_bytes
    }

    /// The size of the log's file or medium when it was created, the header included.
    pub fn capacity_bytes(&self) -> usize {
        self.header.lock().capacity_bytes
    }

    /// The policy that the log was opened with.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// Whether the log was created with [`Options::whole_blocks`](crate::Options::whole_blocks).
    pub fn whole_blocks(&self) -> bool {
        self.whole_blocks
    }

    /// What makes this log's commits durable.
    pub fn durability(&self) -> Durability {
        self.medium.durability()
    }

    /// What the log has done since it was created or opened.
    pub fn stats(&self) -> Stats {
        self.counters.total()
    }
}

impl<M: Medium> fmt::Debug for Wal<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wal")
            .field("policy", &self.policy)
            .field("durability", &self.durability())
            .field("start_lsn", &self.start_lsn())
            .field("durable_lsn", &self.durable_lsn())
            .field("end_lsn", &self.end_lsn())
            .finish_non_exhaustive()
    }
}
