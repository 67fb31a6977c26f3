//! A record's payload as its appender gives it: one slice, or several that are never joined.

use std::hash::Hasher;
use std::ops::Range;

use twox_hash::xxhash3_64::{DEFAULT_SECRET_LENGTH, RawHasher, SecretBuffer};

use crate::medium::WORD_BYTES;

pub(super) trait Payload {
    fn parts(&self) -> &[&[u8]];

    /// It saturates, since the same slice may be given many times.
    #[inline(always)]
    fn size_bytes(&self) -> usize {
        let sizes = self.parts().iter().map(|part| part.len());
        sizes.fold(0, usize::saturating_add)
    }
}

impl Payload for &[u8] {
    #[inline(always)]
    fn parts(&self) -> &[&[u8]] {
        std::slice::from_ref(self)
    }
}

impl Payload for &[&[u8]] {
    fn parts(&self) -> &[&[u8]] {
        self
    }
}

/// Gives `put` the parts' bytes in whole words, the last of which is filled up with zeroes.
pub(super) fn in_words(parts: &[&[u8]], mut put: impl FnMut(&[u8])) {
    // The start of a word that the parts so far have left unfinished.
    let (mut word, mut filled) = ([0; WORD_BYTES], 0);
    for &(mut part) in parts {
        if filled > 0 {
            let (head, tail) = part.split_at(part.len().min(WORD_BYTES - filled));
            word[filled..][..head.len()].copy_from_slice(head);
            (filled, part) = (filled + head.len(), tail);
            if filled < WORD_BYTES {
                continue;
            }
            put(&word);
        }
        let (words, rest) = part.as_chunks::<WORD_BYTES>();
        put(words.as_flattened());
        (word, filled) = ([0; WORD_BYTES], rest.len());
        word[..filled].copy_from_slice(rest);
    }
    if filled > 0 {
        put(&word);
    }
}

/// The [`checksum`](crate::checksum) of a range of the bytes that the parts make together.
pub(super) fn checksum_of_parts(parts: &[&[u8]], range: Range<usize>, seed: u64) -> u64 {
    let secret = SecretBuffer::with_seed(seed, [0; DEFAULT_SECRET_LENGTH]);
    let secret = secret.expect("the secret has the default length");
    let (mut hasher, mut offset) = (RawHasher::new(secret), 0);
    for part in parts {
        let within = |at: usize| at.saturating_sub(offset).min(part.len());
        hasher.write(&part[within(range.start)..within(range.end)]);
        offset += part.len();
    }
    hasher.finish()
}
