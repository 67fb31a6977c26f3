//! Cache-line flushes, non-temporal stores and the store fence.

use std::arch::asm;
use std::arch::x86_64::{
    __cpuid, __cpuid_count, _mm_clflush, _mm_loadu_si128, _mm_sfence, _mm_stream_si64,
    _mm_stream_si128, _mm256_loadu_si256, _mm256_stream_si256,
};

use super::mapping::Mapping;
use crate::medium::{LINE_BYTES, WORD_BYTES};

/// The best flush instruction that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cache {
    Clwb,
    Clflushopt,
    Clflush,
}

const VECTOR_BYTES: usize = 16;
/// From this length on, 32-byte stores save more than the call to them costs.
const WIDE_FROM_BYTES: usize = 512;

impl Cache {
    pub(crate) fn detect() -> Option<Self> {
        Self::supported().next()
    }

    /// Best first.
    pub(super) fn supported() -> impl Iterator<Item = Self> {
        #[allow(
            unused_unsafe,
            reason = "Rust 1.89 needs the block, and later releases do not"
        )]
        // SAFETY: every x86-64 processor has `cpuid`, and it touches no memory.
        let features = unsafe {
            match __cpuid(0).eax {
                7.. => __cpuid_count(7, 0).ebx,
                _ => 0,
            }
        };
        let clwb = (features & 1 << 24 != 0).then_some(Self::Clwb);
        let clflushopt = (features & 1 << 23 != 0).then_some(Self::Clflushopt);
        [clwb, clflushopt, Some(Self::Clflush)]
            .into_iter()
            .flatten()
    }

    #[inline]
    pub(in super::super) fn flush(self, mapping: &Mapping, offset: usize, len: usize) {
        if len == 0 {
            return;
        }
        let start = mapping.address(offset, len);
        let skew = offset % LINE_BYTES;
        for distance in (0..skew + len).step_by(LINE_BYTES) {
            let line = start.wrapping_sub(skew).wrapping_add(distance);
            // SAFETY: the mapping starts on a page, so a line that touches it is mapped. CPUID
            // listed the instruction, which changes no value in memory. The blocks are not marked
            // `nomem`, so the compiler keeps earlier stores before them.
            unsafe {
                match self {
                    Self::Clwb => {
                        asm!("clwb [{}]", in(reg) line, options(nostack, preserves_flags))
                    }
                    Self::Clflushopt => {
                        asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags));
                    }
                    Self::Clflush => _mm_clflush(line),
                }
            }
        }
    }

    /// Needed after `clflush` too, which AMD orders more weakly than Intel does.
    #[inline]
    pub(crate) fn fence(self) {
        // SAFETY: every x86-64 processor has `sfence`, and it touches no memory.
        unsafe { _mm_sfence() };
    }

    /// Copies with non-temporal stores. The processor merges those of consecutive calls into whole
    /// lines, so a record's parts need not be gathered first.
    #[inline(always)]
    pub(in super::super) fn stream(self, mapping: &Mapping, offset: usize, data: &[u8]) {
        if !offset.is_multiple_of(WORD_BYTES) || !data.len().is_multiple_of(WORD_BYTES) {
            return self.stream_unaligned(mapping, offset, data);
        }
        let mut target = mapping.address(offset, data.len());
        let mut rest = data;
        // SAFETY: `target` and `rest` advance together through a checked range that is this
        // thread's alone by the access rule. `target` is word-aligned, and vector-aligned after the
        // first step. The log fences before any thread reads what it streamed.
        unsafe {
            if !offset.is_multiple_of(VECTOR_BYTES)
                && let Some((word, after)) = rest.split_first_chunk()
            {
                _mm_stream_si64(target.cast(), i64::from_ne_bytes(*word));
                (target, rest) = (target.add(WORD_BYTES), after);
            }
            if rest.len() >= WIDE_FROM_BYTES && is_x86_feature_detected!("avx") {
                let done_bytes = stream_wide(target, rest);
                (target, rest) = (target.add(done_bytes), &rest[done_bytes..]);
            }
            let mut stream_vector = |vector: &[u8; VECTOR_BYTES]| {
                _mm_stream_si128(target.cast(), _mm_loadu_si128(vector.as_ptr().cast()));
                target = target.add(VECTOR_BYTES);
            };
            // A line at a time, since the compiler does not unroll these stores, and a loop round
            // each one would cost more than the store.
            let (lines, rest) = rest.as_chunks::<LINE_BYTES>();
            for line in lines {
                line.as_chunks().0.iter().for_each(&mut stream_vector);
            }
            let (vectors, rest) = rest.as_chunks();
            vectors.iter().for_each(stream_vector);
            if let Some(word) = rest.first_chunk() {
                _mm_stream_si64(target.cast(), i64::from_ne_bytes(*word));
            }
        }
    }

    /// No instruction streams a part of a word.
    #[cold]
    fn stream_unaligned(self, mapping: &Mapping, offset: usize, data: &[u8]) {
        mapping.write(offset, data);
        // Without this flush the caller's fence would leave the bytes in the cache.
        self.flush(mapping, offset, data.len());
    }
}

/// Streams all of `data` but less than a line at its end, and returns how many bytes that was.
///
/// # Safety
///
/// The processor has AVX. `target` is 16-byte aligned, and the caller's alone for `data.len()`
/// bytes, which are at least 16.
#[target_feature(enable = "avx")]
unsafe fn stream_wide(target: *mut u8, data: &[u8]) -> usize {
    const WIDE_BYTES: usize = 2 * VECTOR_BYTES;
    let mut done_bytes = target.addr() % WIDE_BYTES;
    // SAFETY: both sides stay within `data.len()` bytes, and one narrow store aligns the wide ones.
    unsafe {
        if done_bytes != 0 {
            _mm_stream_si128(target.cast(), _mm_loadu_si128(data.as_ptr().cast()));
        }
        for line in data[done_bytes..].as_chunks::<LINE_BYTES>().0 {
            for half in line.as_chunks::<WIDE_BYTES>().0 {
                let vector = _mm256_loadu_si256(half.as_ptr().cast());
                _mm256_stream_si256(target.add(done_bytes).cast(), vector);
                done_bytes += WIDE_BYTES;
            }
        }
    }
    done_bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_copies_exactly_its_range_at_every_alignment_and_length() {
        const SIZE: usize = 896;
        let file = tempfile::tempfile().unwrap();
        file.set_len(SIZE as u64).unwrap();
        let mapping = Mapping::new(&file).unwrap();
        let data: Vec<u8> = (1..=255).cycle().take(SIZE).collect();
        for cache in Cache::supported() {
            for offset in 0..=LINE_BYTES {
                for len in 0..=WIDE_FROM_BYTES + 3 * LINE_BYTES {
                    mapping.write(0, &[0; SIZE]);
                    cache.stream(&mapping, offset, &data[..len]);
                    cache.fence();
                    let mut expected = [0; SIZE];
                    expected[offset..offset + len].copy_from_slice(&data[..len]);
                    assert!(mapping.read(0, SIZE, |bytes| bytes == expected));
                }
            }
        }
    }
}
