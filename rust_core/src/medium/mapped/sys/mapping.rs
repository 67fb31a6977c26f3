//! A shared mapping of a file, with bounds-checked access.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::ptr::{self, NonNull};

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
const MAP_SYNC_FLAGS: Option<libc::c_int> = Some(libc::MAP_SHARED_VALIDATE | libc::MAP_SYNC);
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
const MAP_SYNC_FLAGS: Option<libc::c_int> = None;

/// A shared mapping of a file, from its start.
pub(crate) struct Mapping {
    base: NonNull<u8>,
    len: usize,
    map_sync: bool,
}

// SAFETY: a mapping belongs to the process, not to the thread that made it.
unsafe impl Send for Mapping {}
// SAFETY: the fields never change, and the access rule covers the bytes.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps all of a file.
    pub(crate) fn new(file: &File) -> io::Result<Self> {
        Self::of_first(file, file.metadata()?.len())
    }

    /// Maps the first `len` bytes, which the file must have. It uses `MAP_SYNC` where the file
    /// system accepts it, which only DAX does.
    pub(crate) fn of_first(file: &File, len: u64) -> io::Result<Self> {
        let len = usize::try_from(len).map_err(io::Error::other)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let map = |flags| {
            // SAFETY: the kernel picks an unused address, so no existing memory is affected.
            let address =
                unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, file.as_raw_fd(), 0) };
            NonNull::new(address.cast::<u8>()).filter(|_| address != libc::MAP_FAILED)
        };
        let synced = MAP_SYNC_FLAGS.and_then(map);
        let base = match synced {
            Some(base) => base,
            // `mmap` refuses an empty range.
            None if len == 0 => NonNull::dangling(),
            None => map(libc::MAP_SHARED).ok_or_else(io::Error::last_os_error)?,
        };
        Ok(Self {
            base,
            len,
            map_sync: synced.is_some(),
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_map_sync(&self) -> bool {
        self.map_sync
    }

    /// Panics unless a range lies inside the mapping.
    #[inline]
    pub(crate) fn check(&self, offset: usize, len: usize) {
        assert!(
            offset <= self.len && len <= self.len - offset,
            "a range lies outside the mapping"
        );
    }

    /// The address of a range, which is checked to lie inside the mapping.
    #[inline]
    pub(super) fn address(&self, offset: usize, len: usize) -> *mut u8 {
        self.check(offset, len);
        self.base.as_ptr().wrapping_add(offset)
    }

    #[inline]
    pub(crate) fn read<T>(&self, offset: usize, len: usize, read: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the range is mapped, the slice cannot outlive the call, and by the access rule
        // nobody writes the range meanwhile.
        read(unsafe { std::slice::from_raw_parts(self.address(offset, len), len) })
    }

    #[inline]
    pub(crate) fn write(&self, offset: usize, data: &[u8]) {
        let target = self.address(offset, data.len());
        // SAFETY: the range is mapped and writable. By the access rule it is this thread's alone,
        // so `data` cannot be a view of it.
        unsafe { ptr::copy_nonoverlapping(data.as_ptr(), target, data.len()) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.len > 0 {
            // SAFETY: the range is exactly the mapping, and no borrow of it outlives `self`.
            unsafe { libc::munmap(self.base.as_ptr().cast(), self.len) };
        }
    }
}
