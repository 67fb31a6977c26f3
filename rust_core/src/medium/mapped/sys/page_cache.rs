//! Advice to Linux's page cache, and its count of what a thread has dirtied. The advice changes no
//! contents, so its failures are ignored. On other systems these do nothing.

pub(crate) use os::{dirtied_bytes, evict, prefetch};

#[cfg(target_os = "linux")]
mod os {
    use std::fs::File;
    use std::mem::MaybeUninit;
    use std::ops::Range;
    use std::os::fd::AsRawFd;

    use super::super::mapping::Mapping;

    /// One call reads no more than the device's read-ahead, which is this by default.
    const PREFETCH_STEP_BYTES: usize = 128 << 10;
    const RUSAGE_UNIT_BYTES: u64 = 512;

    fn advise(file: &File, offset: usize, len: usize, advice: libc::c_int) {
        // SAFETY: the call takes no pointers, and the descriptor is open.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), offset as _, len as _, advice) };
    }

    /// Drops the clean folios that lie wholly in a range, unless another process maps them. The
    /// range starts on a page of the mapping, and may reach past its end.
    pub(crate) fn evict(mapping: &Mapping, file: &File, range: Range<usize>) {
        let mapped_bytes = range.end.min(mapping.len()) - range.start;
        let address = mapping.address(range.start, mapped_bytes);
        // SAFETY: the range is mapped, and the mapping is shared, so the next access finds the
        // same bytes again.
        unsafe { libc::madvise(address.cast(), mapped_bytes, libc::MADV_DONTNEED) };
        advise(file, range.start, range.len(), libc::POSIX_FADV_DONTNEED);
    }

    /// Starts to read a range. Unlike read-ahead, this uses the smallest folios.
    pub(crate) fn prefetch(file: &File, range: Range<usize>) {
        for offset in range.step_by(PREFETCH_STEP_BYTES) {
            advise(file, offset, PREFETCH_STEP_BYTES, libc::POSIX_FADV_WILLNEED);
        }
    }

    /// The size of all the folios that this thread has made dirty: its `write_bytes`.
    pub(crate) fn dirtied_bytes() -> u64 {
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the pointer is to a whole `rusage`, which holds only integers, so zeroes are valid.
        let usage = unsafe {
            libc::getrusage(libc::RUSAGE_THREAD, usage.as_mut_ptr());
            usage.assume_init()
        };
        usage.ru_oublock as u64 * RUSAGE_UNIT_BYTES
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use std::fs::File;
    use std::ops::Range;

    use super::super::mapping::Mapping;

    pub(crate) fn evict(_: &Mapping, _: &File, _: Range<usize>) {}

    pub(crate) fn prefetch(_: &File, _: Range<usize>) {}

    pub(crate) fn dirtied_bytes() -> u64 {
        0
    }
}
