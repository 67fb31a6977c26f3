//! The log's header: two copies of one line. All numbers are little-endian.
//!
//! ```text
//!  0  "PMWAL\0", u16 version    one word, so a crash cannot pair the magic with a stray version
//!  8  u64 capacity_bytes        the size of the whole log, header included
//! 16  u64 salt                  random; seeds every checksum in the ring
//! 24  u64 epoch                 one more after each recovery
//! 32  u64 start_lsn             the oldest record
//! 40  u64 committed_lsn         all before it is committed; all from it on has the current epoch
//! 48  u16 flags                 bit 0: the log ends exactly at committed_lsn; bit 1: whole blocks
//! 50  u16 version, 4 bytes name the label of the structure that owns the records, or zeroes
//! 56  u64 checksum              XXH3 of the bytes above, seed 0
//! ```
//!
//! An update rewrites both copies, one after the other, and nothing relies on it until both are
//! durable. So a crash tears at most one, and when two valid copies differ either will do.

use std::io;

use super::ring::{Layout, Ring};
use crate::medium::{LINE_BYTES, Medium, WORD_BYTES, checksum};
use crate::{Error, Label, Result};

pub(super) const NEWEST_VERSION: u16 = 2;

const MAGIC: u64 = u64::from_le_bytes(*b"PMWAL\0\0\0");
const VERSION_SHIFT: u32 = 48;
const CLOSED: u16 = 1;
const WHOLE_BLOCKS: u16 = 2;
const CHECKED_BYTES: usize = LINE_BYTES - WORD_BYTES;
/// Far beyond what a log can reach, and low enough that sums of positions cannot overflow.
const MAX_LSN: u64 = 1 << 62;

/// The first word of a header of this version.
pub(super) const fn first_word(version: u16) -> u64 {
    MAGIC | (version as u64) << VERSION_SHIFT
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub layout: Layout,
    pub capacity_bytes: usize,
    pub salt: u64,
    pub epoch: u64,
    pub start_lsn: u64,
    pub committed_lsn: u64,
    pub closed: bool,
    pub label: Option<Label>,
}

/// The offset of a line that may hold a copy of the header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Slot(pub usize);

impl Slot {
    pub const FIRST: Self = Self(0);

    pub fn lies_in(self, medium: &impl Medium) -> bool {
        self.0 + LINE_BYTES <= medium.size_bytes()
    }

    fn word(self, medium: &impl Medium, index: usize) -> u64 {
        let mut word = [0; WORD_BYTES];
        medium.load(self.0 + index * WORD_BYTES, &mut word);
        u64::from_le_bytes(word)
    }

    /// The version that the slot claims, if it starts with the magic.
    pub fn version(self, medium: &impl Medium) -> Option<u16> {
        let word = self.word(medium, 0);
        (word & ((1 << VERSION_SHIFT) - 1) == MAGIC).then_some((word >> VERSION_SHIFT) as u16)
    }

    /// The capacity that the slot claims. No update changes that word, so a torn copy still has it.
    pub fn capacity_bytes(self, medium: &impl Medium) -> Option<usize> {
        usize::try_from(self.word(medium, 1)).ok()
    }

    pub fn is_whole(self, medium: &impl Medium) -> bool {
        let sum = medium.checksum(self.0, CHECKED_BYTES, 0);
        medium.equals(self.0 + CHECKED_BYTES, &sum.to_le_bytes())
    }

    /// The header in this slot, unless it is torn or damaged, or does not belong here.
    pub fn read(self, medium: &impl Medium) -> Option<Header> {
        if !self.is_whole(medium) {
            return None;
        }
        let mut words = [[0; WORD_BYTES]; CHECKED_BYTES / WORD_BYTES];
        medium.load(self.0, words.as_flattened_mut());
        let [
            magic,
            capacity_bytes,
            salt,
            epoch,
            start_lsn,
            committed_lsn,
            flags_and_label,
        ] = words.map(u64::from_le_bytes);
        let flags = flags_and_label as u16;
        let layout = match flags & !CLOSED {
            0 if magic == first_word(1) => Layout::Adjacent,
            0 if magic == first_word(2) => Layout::Apart,
            WHOLE_BLOCKS if magic == first_word(2) => Layout::WholeBlocks,
            _ => return None,
        };
        let header = Header {
            layout,
            capacity_bytes: usize::try_from(capacity_bytes).ok()?,
            salt,
            epoch,
            start_lsn,
            committed_lsn,
            closed: flags & CLOSED != 0,
            label: Label::from_bits(flags_and_label),
        };
        (header.is_sane() && header.slots().contains(&self)).then_some(header)
    }

    /// Makes `line` the slot's durable contents.
    pub fn write(self, medium: &impl Medium, line: &[u8; LINE_BYTES]) -> io::Result<()> {
        medium.store(self.0, line);
        // Without this flush and fence a crash can tear both copies, or bring back an old header
        // whose records have been overwritten since.
        medium.flush(self.0, LINE_BYTES)?;
        medium.fence()
    }
}

impl Header {
    pub fn empty(layout: Layout, capacity_bytes: usize, salt: u64, label: Option<Label>) -> Self {
        Self {
            layout,
            capacity_bytes,
            salt,
            epoch: 0,
            start_lsn: layout.first_lsn(),
            committed_lsn: layout.first_lsn(),
            closed: false,
            label,
        }
    }

    pub fn version(&self) -> u16 {
        match self.layout {
            Layout::Adjacent => 1,
            Layout::Apart | Layout::WholeBlocks => 2,
        }
    }

    pub fn ring(&self) -> Ring {
        self.layout.ring(self.capacity_bytes)
    }

    pub fn second_slot(&self) -> Slot {
        Slot(self.layout.second_copy(self.capacity_bytes))
    }

    pub fn slots(&self) -> [Slot; 2] {
        [Slot::FIRST, self.second_slot()]
    }

    pub fn slot_other_than(&self, slot: Slot) -> Slot {
        match slot {
            Slot::FIRST => self.second_slot(),
            _ => Slot::FIRST,
        }
    }

    /// A checksum shows that a header is whole, not that this code wrote it.
    fn is_sane(&self) -> bool {
        (self.layout.min_capacity_bytes() as u64..MAX_LSN).contains(&(self.capacity_bytes as u64))
            && (self.layout.first_lsn()..=self.committed_lsn).contains(&self.start_lsn)
            && self.committed_lsn < MAX_LSN
            && self.committed_lsn <= self.ring().limit(self.start_lsn)
            && self.start_lsn.is_multiple_of(WORD_BYTES as u64)
            && self.committed_lsn == self.ring().round_to_batch(self.committed_lsn)
    }

    /// Refuses a log that the holder of the `expected` label cannot read.
    pub fn require_label(&self, expected: Option<Label>) -> Result<()> {
        let Some(expected) = expected else {
            return Ok(());
        };
        let found = self.label;
        match found.filter(|found| found.name() == expected.name()) {
            None => Err(Error::WrongLabel { expected, found }),
            Some(found) if found.version() > expected.version() => Err(Error::NewerVersion {
                found: found.version(),
                supported: expected.version(),
            }),
            Some(_) => Ok(()),
        }
    }

    pub fn encode(&self) -> [u8; LINE_BYTES] {
        let closed = if self.closed { CLOSED } else { 0 };
        let flags = match self.layout {
            Layout::WholeBlocks => closed | WHOLE_BLOCKS,
            Layout::Adjacent | Layout::Apart => closed,
        };
        let words = [
            first_word(self.version()),
            self.capacity_bytes as u64,
            self.salt,
            self.epoch,
            self.start_lsn,
            self.committed_lsn,
            u64::from(flags) | Label::to_bits(self.label),
        ]
        .map(u64::to_le_bytes);
        let mut line = [0; LINE_BYTES];
        let (checked, sum) = line.split_at_mut(CHECKED_BYTES);
        checked.copy_from_slice(words.as_flattened());
        sum.copy_from_slice(&checksum(checked, 0).to_le_bytes());
        line
    }

    /// Makes this the header. The slot other than `first` must hold a durable copy of the old one.
    pub fn write(&self, medium: &impl Medium, first: Slot) -> io::Result<()> {
        let line = self.encode();
        first.write(medium, &line)?;
        self.slot_other_than(first).write(medium, &line)
    }
}
