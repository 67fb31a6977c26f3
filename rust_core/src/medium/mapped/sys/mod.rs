//! The system calls and instructions of the real backend. All of the crate's `unsafe` is here.
//!
//! Every access is checked against the mapping's bounds. What the checks cannot see is who else
//! touches the bytes, so the blocks below also rest on the **access rule**: no two threads use the
//! same bytes at once unless both only read. The log keeps it, since a range belongs to the thread
//! that reserved it until it is durable, and is not reused while a reader is in it. A `Mapped` that
//! is handed to other code keeps it with a readers-writer lock. The file's lock keeps other mappings
//! out. As with any mapping, a process that ignores that lock can change the bytes under us, or
//! shorten the file and cause SIGBUS.

mod mapping;
pub(crate) mod measure;
pub(super) mod page_cache;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub(super) use mapping::Mapping;
#[cfg(target_arch = "x86_64")]
pub(super) use x86::Cache;

/// Elsewhere than on x86-64 there are no cache instructions to use, so every file gets `msync`.
#[cfg(not(target_arch = "x86_64"))]
pub(super) enum Cache {}

#[cfg(not(target_arch = "x86_64"))]
impl Cache {
    pub(super) fn detect() -> Option<Self> {
        None
    }

    pub(super) fn stream(&self, _: &Mapping, _: usize, _: &[u8]) {
        match *self {}
    }

    pub(super) fn flush(&self, _: &Mapping, _: usize, _: usize) {
        match *self {}
    }

    pub(super) fn fence(&self) {
        match *self {}
    }
}

/// Gives the first `len` bytes of a file their blocks, and keeps what they hold.
#[cfg(target_os = "linux")]
pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
    let len = libc::off_t::try_from(len).map_err(|_| io::Error::from_raw_os_error(libc::EFBIG))?;
    loop {
        // SAFETY: the call takes no pointers, and the descriptor is open.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len) } {
            0 => return Ok(()),
            libc::EINTR => {}
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
    }
}

/// Gives the first `len` bytes of a file their blocks, and keeps what they hold.
#[cfg(not(target_os = "linux"))]
pub(super) fn allocate(file: &File, len: u64) -> io::Result<()> {
    use std::os::unix::fs::FileExt;
    file.set_len(len)?;
    let mut buffer = vec![0; 1 << 20];
    for offset in (0..len).step_by(buffer.len()) {
        let chunk = &mut buffer[..(len - offset).min(1 << 20) as usize];
        file.read_exact_at(chunk, offset)?;
        file.write_all_at(chunk, offset)?;
    }
    Ok(())
}

/// Whether the file is on tmpfs or ramfs, which no power cut spares anyway.
#[cfg(target_os = "linux")]
pub(super) fn is_in_memory(file: &File) -> bool {
    const TMPFS_AND_RAMFS_MAGIC: [u32; 2] = [0x0102_1994, 0x8584_58F6];
    let mut found = std::mem::MaybeUninit::<libc::statfs>::zeroed();
    // SAFETY: the pointer is to a whole `statfs`, which holds only integers, so zeroes are valid.
    let found = unsafe {
        libc::fstatfs(file.as_raw_fd(), found.as_mut_ptr());
        found.assume_init()
    };
    TMPFS_AND_RAMFS_MAGIC.contains(&(found.f_type as u32))
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_in_memory(_: &File) -> bool {
    false
}
