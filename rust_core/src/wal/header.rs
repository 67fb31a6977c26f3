//! The log's header: two copies of one line, at offsets 0 and 64. All numbers are little-endian.
//!
//! ```text
//!  0  "PMWAL\0", u16 version    one word, so a crash cannot pair the magic with a stray version
//!  8  u64 capacity_bytes        the size of the whole log, header included
//! 16  u64 salt                  random; seeds every checksum in the ring
//! 24  u64 epoch                 one more after each recovery
//! 32  u64 start_lsn             the oldest record
//! 40  u64 committed_lsn         all before it is committed; all from it on has the current epoch
//! 48  u16 closed                1 if the log ends exactly at committed_lsn, else 0
//! 50  u16 version, 4 bytes name the label of the structure that owns the records, or zeroes
//! 56  u64 checksum              XXH3 of the bytes above, seed 0
//! ```
//!
//! An update rewrites both copies, one after the other, and nothing relies on it until both are
//! durable. So a crash tears at most one, and when two valid copies differ either will do.

use std::io;

use super::options::OnDamage;
use super::ring::{FIRST_LSN, HEADER_BYTES, Ring};
use crate::medium::{LINE_BYTES, Medium, WORD_BYTES, checksum};
use crate::{Error, Label, Result};

pub(super) const VERSION: u16 = 1;
pub(super) const MIN_CAPACITY_BYTES: usize = 512;

const MAGIC: u64 = u64::from_le_bytes(*b"PMWAL\0\0\0");
const VERSION_SHIFT: u32 = 48;
const CHECKED_BYTES: usize = LINE_BYTES - WORD_BYTES;
/// Far beyond what a log can reach, and low enough that sums of positions cannot overflow.
const MAX_LSN: u64 = 1 << 62;

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    pub capacity_bytes: u64,
    pub salt: u64,
    pub epoch: u64,
    pub start_lsn: u64,
    pub committed_lsn: u64,
    pub closed: bool,
    pub label: Option<Label>,
}

/// One of the header's two places; the value is its offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Slot {
    First = 0,
    Second = LINE_BYTES as isize,
}

impl Slot {
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    pub fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }

    /// The version that the slot claims, if it starts with the magic.
    pub fn version(self, medium: &impl Medium) -> Option<u16> {
        let mut word = [0; WORD_BYTES];
        medium.load(self as usize, &mut word);
        let word = u64::from_le_bytes(word);
        (word & ((1 << VERSION_SHIFT) - 1) == MAGIC).then_some((word >> VERSION_SHIFT) as u16)
    }

    fn is_whole(self, medium: &impl Medium) -> bool {
        let sum = medium.checksum(self as usize, CHECKED_BYTES, 0);
        medium.equals(self as usize + CHECKED_BYTES, &sum.to_le_bytes())
    }

    /// The header in this slot, unless it is torn or damaged.
    pub fn read(self, medium: &impl Medium) -> Option<Header> {
        if !self.is_whole(medium) {
            return None;
        }
        let mut words = [[0; WORD_BYTES]; CHECKED_BYTES / WORD_BYTES];
        medium.load(self as usize, words.as_flattened_mut());
        let [
            magic,
            capacity_bytes,
            salt,
            epoch,
            start_lsn,
            committed_lsn,
            closed_and_label,
        ] = words.map(u64::from_le_bytes);
        let closed = closed_and_label as u16;
        let header = Header {
            capacity_bytes,
            salt,
            epoch,
            start_lsn,
            committed_lsn,
            closed: closed == 1,
            label: Label::from_bits(closed_and_label),
        };
        (magic == Header::FIRST_WORD && closed <= 1 && header.is_sane()).then_some(header)
    }
}

impl Header {
    const FIRST_WORD: u64 = MAGIC | (VERSION as u64) << VERSION_SHIFT;

    pub fn empty(capacity_bytes: usize, salt: u64, label: Option<Label>) -> Self {
        Self {
            capacity_bytes: capacity_bytes as u64,
            salt,
            epoch: 0,
            start_lsn: FIRST_LSN,
            committed_lsn: FIRST_LSN,
            closed: false,
            label,
        }
    }

    /// A checksum shows that a header is whole, not that this code wrote it.
    fn is_sane(&self) -> bool {
        (MIN_CAPACITY_BYTES as u64..MAX_LSN).contains(&self.capacity_bytes)
            && (FIRST_LSN..=self.committed_lsn).contains(&self.start_lsn)
            && self.committed_lsn < MAX_LSN
            && self.committed_lsn - self.start_lsn <= Ring::bytes_in(self.capacity_bytes)
            && (self.start_lsn | self.committed_lsn).is_multiple_of(WORD_BYTES as u64)
    }

    /// The first valid copy, and where it is.
    pub fn first_valid(medium: &impl Medium) -> Option<(Self, Slot)> {
        Slot::BOTH
            .into_iter()
            .find_map(|slot| Some((slot.read(medium)?, slot)))
    }

    /// The header of a log that this release may open, and where it is.
    pub fn find(medium: &impl Medium, on_damage: OnDamage) -> Result<(Self, Slot)> {
        let found_bytes = medium.size_bytes() as u64;
        if found_bytes < HEADER_BYTES as u64 {
            let has_magic =
                found_bytes >= WORD_BYTES as u64 && Slot::First.version(medium).is_some();
            let expected_bytes = MIN_CAPACITY_BYTES as u64;
            return Err(if has_magic {
                Error::CutShort {
                    expected_bytes,
                    found_bytes,
                }
            } else {
                Error::NotALog
            });
        }
        let versions = Slot::BOTH.map(|slot| slot.version(medium));
        let valid = Self::first_valid(medium);
        for (slot, version) in Slot::BOTH.into_iter().zip(versions) {
            let Some(found) = version.filter(|&version| version > VERSION) else {
                continue;
            };
            // One flipped bit in one copy's version must not put the records out of reach.
            let salvaged =
                on_damage == OnDamage::KeepPrefix && valid.is_some() && !slot.is_whole(medium);
            if !salvaged {
                let supported = VERSION;
                return Err(Error::NewerVersion { found, supported });
            }
        }
        match valid {
            Some((header, _)) if header.capacity_bytes > found_bytes => Err(Error::CutShort {
                expected_bytes: header.capacity_bytes,
                found_bytes,
            }),
            Some(found) => Ok(found),
            // An interrupted creation leaves at most one slot with the magic and no valid header.
            None if versions.iter().all(Option::is_some) => Err(Error::CorruptHeader),
            None => Err(Error::NotALog),
        }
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
        let words = [
            Self::FIRST_WORD,
            self.capacity_bytes,
            self.salt,
            self.epoch,
            self.start_lsn,
            self.committed_lsn,
            u64::from(self.closed) | Label::to_bits(self.label),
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
        for slot in [first, first.other()] {
            medium.store(slot as usize, &line);
            // Without this flush and fence a crash can tear both copies, or bring back an old
            // header whose records have been overwritten since.
            medium.flush(slot as usize, LINE_BYTES)?;
            medium.fence()?;
        }
        Ok(())
    }
}
