//! What the ring holds: records, and fillers. Both start on a word, and a record may wrap.
//!
//! ```text
//! record   0  u32 length, bits 0-29; bit 30: the batch goes on; bit 31: 0
//!          4  u32 tag           salt, lap and epoch in one cheap test
//!          8  u64 durable_lsn   what was durable when the record was appended
//!         16  the payload, then zeroes to the next word
//!        end  u64 checksum      of the LSN, both words above and the payload
//!
//! filler   0  u32 check, bits 0-30; bit 31: 1
//!          4  u32 tag           then zeroes to the end of the cache line
//! ```
//!
//! In a log of whole blocks, the rest of the block after a batch is skipped.
//!
//! The checksum comes last so that a writer computes it while its stores drain.

use twox_hash::xxhash3_64::Hasher;

use super::header::Header;
use super::payload::{Payload, checksum_of_parts, in_words};
use super::ring::{Position, Ring};
use crate::medium::{LINE_BYTES, Medium, WORD_BYTES, checksum};

const HEAD_BYTES: usize = 2 * WORD_BYTES;
/// What a record takes in the ring besides its payload and the padding to a word.
pub(super) const OVERHEAD_BYTES: usize = HEAD_BYTES + WORD_BYTES;
pub(super) const MAX_LENGTH_BYTES: usize = CONTINUES as usize - 1;

const CONTINUES: u32 = 1 << 30;
const FILLER: u32 = 1 << 31;

/// The bytes of the ring that a record with this payload length takes.
#[inline]
pub(super) const fn footprint(payload_bytes: usize) -> usize {
    payload_bytes.next_multiple_of(WORD_BYTES) + OVERHEAD_BYTES
}

/// Takes an entry's bytes in order, in whole words.
pub(super) trait Sink {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// An entry whose first word looks right. A record's checksum is still to be checked.
pub(super) enum Entry {
    Record(Head),
    Filler { size_bytes: usize },
}

pub(super) struct Head {
    at: Position,
    first_word: u64,
    pub durable_lsn: u64,
}

impl Head {
    #[inline]
    pub fn payload_bytes(&self) -> usize {
        self.first_word as usize & MAX_LENGTH_BYTES
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        footprint(self.payload_bytes())
    }

    /// Whether the next record belongs to the same batch.
    #[inline]
    pub fn continues(&self) -> bool {
        self.first_word as u32 & CONTINUES != 0
    }
}

/// Encodes and decodes the entries of one log in one epoch.
pub(super) struct Codec {
    pub ring: Ring,
    salt: u64,
    /// XXH3's secret for the salt. The plain call derives it anew for every long input.
    secret: Box<[u8]>,
    epoch: u64,
}

impl Codec {
    pub fn new(header: &Header) -> Self {
        Self {
            ring: header.ring(),
            salt: header.salt,
            secret: Hasher::with_seed(header.salt).into_secret(),
            epoch: header.epoch,
        }
    }

    /// Within a lap, every epoch has another tag. That is what rejects the records that a recovery
    /// dropped, whose LSN and checksum are right. The odd factor spreads the laps out.
    #[inline]
    pub fn tag(&self, lap: u64) -> u32 {
        let spread = lap.wrapping_mul(0x9E37_79B1);
        (self.salt >> 32)
            .wrapping_add(spread)
            .wrapping_add(self.epoch) as u32
    }

    #[inline]
    fn record_checksum(&self, head: &Head, payload_digest: u64) -> [u8; WORD_BYTES] {
        let words = [
            head.at.lsn,
            head.first_word,
            head.durable_lsn,
            payload_digest,
        ];
        checksum(words.map(u64::to_le_bytes).as_flattened(), self.salt).to_le_bytes()
    }

    #[inline(always)]
    fn hash(&self, bytes: &[u8]) -> u64 {
        Hasher::oneshot_with_seed_and_secret(self.salt, &self.secret, bytes)
            .expect("XXH3 accepts its own secret")
    }

    /// The digest of a single short payload, computed before reserving, while the previous commit's
    /// stores are still draining. It is discarded if the payload wraps. A long payload is hashed
    /// later, while its own stores drain.
    #[inline(always)]
    pub fn digest_ahead(&self, payloads: &[impl Payload]) -> Option<u64> {
        let [payload] = payloads else {
            return None;
        };
        match payload.parts() {
            [whole] if whole.len() <= 2048 => Some(self.hash(whole)),
            _ => None,
        }
    }

    /// The checksum of the payload's part before the ring's end, which seeds that of any rest.
    #[inline(always)]
    fn digest(&self, head: &Head, payload: &[u8], ahead: Option<u64>) -> u64 {
        match payload.split_at(self.ring.before_wrap(self.payload_at(head), payload.len())) {
            (whole, []) => ahead.unwrap_or_else(|| self.hash(whole)),
            (first, rest) => checksum(rest, checksum(first, self.salt)),
        }
    }

    /// [`digest`](Self::digest) of a payload in several parts.
    fn digest_parts(&self, head: &Head, parts: &[&[u8]]) -> u64 {
        let len = head.payload_bytes();
        let first = self.ring.before_wrap(self.payload_at(head), len);
        let digest = checksum_of_parts(parts, 0..first, self.salt);
        if first < len {
            return checksum_of_parts(parts, first..len, digest);
        }
        digest
    }

    #[inline]
    fn payload_at(&self, head: &Head) -> Position {
        self.ring.advance(head.at, HEAD_BYTES)
    }

    #[inline]
    fn filler_word(&self, lsn: u64, tag: u32) -> u64 {
        let words = [lsn, u64::from(tag)].map(u64::to_le_bytes);
        let check = checksum(words.as_flattened(), self.salt) as u32;
        u64::from(tag) << 32 | u64::from(FILLER | check)
    }

    /// Encodes records as one batch, and returns the position after them.
    #[inline(always)]
    pub fn write_records(
        &self,
        sink: &mut impl Sink,
        mut at: Position,
        payloads: &[impl Payload],
        digest_ahead: Option<u64>,
        durable_lsn: u64,
    ) -> Position {
        for (index, payload) in payloads.iter().enumerate() {
            let continues = if index + 1 < payloads.len() {
                CONTINUES
            } else {
                0
            };
            let low = payload.size_bytes() as u32 | continues;
            let first_word = u64::from(self.tag(at.lap)) << 32 | u64::from(low);
            let head = Head {
                at,
                first_word,
                durable_lsn,
            };
            // Two calls, because one 16-byte load of two words that were just stored would stall
            // until they reach the cache.
            sink.put(&first_word.to_le_bytes());
            sink.put(&durable_lsn.to_le_bytes());
            let digest = match payload.parts() {
                [whole] => {
                    put_padded(sink, whole);
                    self.digest(&head, whole, digest_ahead)
                }
                parts => {
                    in_words(parts, |words| sink.put(words));
                    self.digest_parts(&head, parts)
                }
            };
            sink.put(&self.record_checksum(&head, digest));
            at = self.ring.advance(at, head.size_bytes());
        }
        at
    }

    /// Encodes a filler from `at`, which is inside a line, to the end of that line.
    #[inline(always)]
    pub fn write_filler(&self, sink: &mut impl Sink, at: Position) {
        sink.put(&self.filler_word(at.lsn, self.tag(at.lap)).to_le_bytes());
        sink.put(filler_zeroes(at));
    }

    /// The entry at `at`, if one seems to start there and to end by `limit_lsn`. Unless it is known
    /// to be `committed`, it must be of the current epoch.
    #[inline]
    pub fn read_entry(
        &self,
        medium: &impl Medium,
        at: Position,
        limit_lsn: u64,
        committed: bool,
    ) -> Option<Entry> {
        let fits = |size_bytes: usize| at.lsn + size_bytes as u64 <= limit_lsn;
        if !fits(WORD_BYTES) {
            return None;
        }
        let first_word = load_word(medium, at);
        let tag = (first_word >> 32) as u32;
        if !committed && tag != self.tag(at.lap) {
            return None;
        }
        if first_word as u32 & FILLER != 0 {
            let size_bytes = LINE_BYTES - at.offset % LINE_BYTES;
            let valid = fits(size_bytes)
                && first_word == self.filler_word(at.lsn, tag)
                && medium.equals(at.offset + WORD_BYTES, filler_zeroes(at));
            return valid.then_some(Entry::Filler { size_bytes });
        }
        let mut head = Head {
            at,
            first_word,
            durable_lsn: 0,
        };
        // A length that does not fit is never used to read or to allocate.
        if !fits(head.size_bytes()) {
            return None;
        }
        head.durable_lsn = load_word(medium, self.ring.advance(at, WORD_BYTES));
        Some(Entry::Record(head))
    }

    /// Whether the record is whole, without copying it.
    #[inline]
    pub fn verify(&self, medium: &impl Medium, head: &Head) -> bool {
        let (at, len) = (self.payload_at(head), head.payload_bytes());
        let first = self.ring.before_wrap(at, len);
        let mut digest = medium.checksum(at.offset, first, self.salt);
        if first < len {
            digest = medium.checksum(self.ring.advance(at, first).offset, len - first, digest);
        }
        self.ends_in_checksum(medium, head, digest)
    }

    /// Copies the record's payload over `into`, and says whether it is whole.
    pub fn read_payload(&self, medium: &impl Medium, head: &Head, into: &mut Vec<u8>) -> bool {
        into.resize(head.payload_bytes(), 0);
        for (offset, part) in self.ring.pieces(self.payload_at(head), into.len()) {
            medium.load(offset, &mut into[part]);
        }
        self.ends_in_checksum(medium, head, self.digest(head, into, None))
    }

    #[inline]
    fn ends_in_checksum(&self, medium: &impl Medium, head: &Head, payload_digest: u64) -> bool {
        let last_word = self.ring.advance(head.at, head.size_bytes() - WORD_BYTES);
        medium.equals(
            last_word.offset,
            &self.record_checksum(head, payload_digest),
        )
    }
}

/// Puts a payload and its zeroes. The last word is built in a register, not copied through memory.
#[inline(always)]
fn put_padded(sink: &mut impl Sink, payload: &[u8]) {
    let (words, rest) = payload.as_chunks::<WORD_BYTES>();
    sink.put(words.as_flattened());
    if !rest.is_empty() {
        let last = rest
            .iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte));
        sink.put(&last.to_le_bytes());
    }
}

#[inline]
fn filler_zeroes(at: Position) -> &'static [u8] {
    &[0; LINE_BYTES][at.offset % LINE_BYTES + WORD_BYTES..]
}

#[inline]
fn load_word(medium: &impl Medium, at: Position) -> u64 {
    let mut word = [0; WORD_BYTES];
    medium.load(at.offset, &mut word);
    u64::from_le_bytes(word)
}
