//! Persistent memory as a program sees it: one trait, with an emulated and a mapped backend.

pub(crate) mod emulated;
pub(crate) mod mapped;
mod pointers;
pub(crate) mod read_only;

use std::ops::RangeInclusive;
use std::{fmt, io};

/// The unit that a flush acts on.
pub const LINE_BYTES: usize = 64;

/// The widest store that survives a crash whole or not at all, when it is aligned.
pub const WORD_BYTES: usize = 8;

/// The checksum that [`Medium::checksum`] computes: seeded 64-bit XXH3.
#[inline]
pub fn checksum(data: &[u8], seed: u64) -> u64 {
    twox_hash::XxHash3_64::oneshot_with_seed(seed, data)
}

/// Whether bytes pass a checksum; see [`Medium::load_checked`].
type Valid<'a> = dyn FnMut(&[u8]) -> bool + 'a;

/// What makes a store durable on a medium.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Nothing: the memory is emulated.
    Emulated,
    /// Cache-line flushes on a `MAP_SYNC` mapping of persistent memory.
    MapSync,
    /// A sync of the file, because it is not on persistent memory. The call is `fdatasync`, which
    /// is what `msync` does on Linux.
    Msync,
    /// Cache-line flushes alone, at the caller's request. On an ordinary file this survives a
    /// crash of the process, but not a power cut.
    FlushOnly,
}

impl fmt::Display for Durability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Emulated => "emulated",
            Self::MapSync => "map-sync",
            Self::Msync => "msync",
            Self::FlushOnly => "flush-only",
        })
    }
}

/// Byte-addressable memory whose stores may or may not survive a crash.
///
/// A store is certain to survive once it was flushed and the *flushing thread* has fenced. A
/// non-temporal store needs only its own thread's fence. Until then, any aligned 8-byte word of it
/// may or may not survive, independently of the others.
///
/// [`checksum`](Self::checksum), [`equals`](Self::equals) and [`find_word`](Self::find_word) could be
/// written with [`load`](Self::load). They are calls of their own because they reveal less, so the
/// crash search has fewer states to tell apart.
///
/// # Panics
///
/// Like slice indexing, every method panics on a range that lies outside the medium.
pub trait Medium: Send + Sync {
    /// The size, which never changes. Offset 0 is the start of a cache line.
    fn size_bytes(&self) -> usize;

    /// Copies the bytes at `offset` into `into`.
    #[track_caller]
    fn load(&self, offset: usize, into: &mut [u8]);

    /// Stores `data` through the cache.
    #[track_caller]
    fn store(&self, offset: usize, data: &[u8]);

    /// Stores `data` past the cache. It needs a fence, but no flush.
    #[track_caller]
    fn ntstore(&self, offset: usize, data: &[u8]);

    /// Starts to write back every cache line that the range touches.
    #[track_caller]
    fn flush(&self, offset: usize, len: usize) -> io::Result<()>;

    /// Waits for this thread's flushes and non-temporal stores.
    #[track_caller]
    fn fence(&self) -> io::Result<()>;

    /// Makes the stores to a range durable: [`flush`](Self::flush), then [`fence`](Self::fence).
    #[track_caller]
    fn persist(&self, offset: usize, len: usize) -> io::Result<()> {
        self.flush(offset, len)?;
        self.fence()
    }

    /// Makes earlier stores outlive the process. Only the file under a log holds any back.
    #[doc(hidden)]
    #[inline]
    fn write_out_buffered(&self) -> io::Result<()> {
        Ok(())
    }

    /// The [`checksum`] of a range. The crash search assumes that the caller only compares it with
    /// a stored checksum, and that torn contents never match.
    #[track_caller]
    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64;

    /// The bytes of `ranges`, each an offset and a length, joined, if they are `valid`.
    ///
    /// This is for a checksum of the caller's own. The crash search tries `valid` on many torn
    /// contents, and assumes that it rejects the others. So it must judge only the bytes that it is
    /// given, and do nothing else.
    #[track_caller]
    fn load_checked(&self, ranges: &[(usize, usize)], valid: &mut Valid<'_>) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for &(offset, len) in ranges {
            assert!(
                len <= self.size_bytes(),
                "{len} bytes do not fit in the medium"
            );
            let start = bytes.len();
            bytes.resize(start + len, 0);
            self.load(offset, &mut bytes[start..]);
        }
        valid(&bytes).then_some(bytes)
    }

    /// Whether the bytes at `offset` are `expected`.
    #[track_caller]
    fn equals(&self, offset: usize, expected: &[u8]) -> bool;

    /// The offset of the first word in a word-aligned range that, read as a little-endian
    /// number, is one of `values`.
    #[track_caller]
    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize>;

    /// A number to salt a new structure with, which differs from those of the structures that the
    /// medium held before. It is random on a file, and repeatable on the emulator.
    fn salt(&self) -> io::Result<u64>;

    /// What makes a store durable here.
    fn durability(&self) -> Durability;
}

/// [`Medium::find_word`] on plain bytes: the offset within `bytes` of the first such word.
pub(crate) fn find_word(bytes: &[u8], values: &RangeInclusive<u64>) -> Option<usize> {
    // One comparison a word: a value below the range wraps round to above it.
    let (low, span) = (*values.start(), values.end().checked_sub(*values.start())?);
    let matches = |word: &[u8; WORD_BYTES]| u64::from_le_bytes(*word).wrapping_sub(low) <= span;
    let (blocks, _) = bytes.as_chunks::<WORD_BYTES>().0.as_chunks::<8>();
    // Blocks of a fixed size are unrolled.
    let clear = blocks
        .iter()
        .take_while(|block| !block.iter().any(matches))
        .count();
    let skipped_bytes = clear * 8 * WORD_BYTES;
    let index = bytes[skipped_bytes..]
        .as_chunks()
        .0
        .iter()
        .position(matches)?;
    Some(skipped_bytes + index * WORD_BYTES)
}
