//! The instructions and system calls that only the microbenchmarks of `sim calibrate` need.

use std::fs::File;
use std::io;
use std::time::Duration;

use super::{Cache, Mapping};

/// A mapped scratch file, written with the same code as a log's.
///
/// Threads keep the access rule by working on ranges of their own.
pub(crate) struct Memory {
    mapping: Mapping,
    /// The flush that a log would use, if the processor has one.
    best: Option<Cache>,
    /// The best flush that is certain to drop its line from the caches.
    evicting: Option<Cache>,
}

impl Memory {
    pub fn map(file: &File) -> io::Result<Self> {
        let best = Cache::detect();
        Ok(Self {
            mapping: Mapping::new(file)?,
            evicting: best.as_ref().map(evicting),
            best,
        })
    }

    pub fn size_bytes(&self) -> usize {
        self.mapping.len()
    }

    pub fn is_dax(&self) -> bool {
        self.mapping.is_map_sync()
    }

    /// Without flushes, all the calls below but `load_word` and `store` do nothing.
    pub fn can_flush(&self) -> bool {
        self.best.is_some()
    }

    #[inline(always)]
    pub fn load_word(&self, offset: usize) -> usize {
        let word = |bytes: &[u8]| usize::from_ne_bytes(bytes.try_into().expect("it is one word"));
        self.mapping.read(offset, size_of::<usize>(), word)
    }

    #[inline(always)]
    pub fn store(&self, offset: usize, data: &[u8]) {
        self.mapping.write(offset, data);
    }

    #[inline(always)]
    pub fn ntstore(&self, offset: usize, data: &[u8]) {
        if let Some(cache) = &self.best {
            cache.stream(&self.mapping, offset, data);
        }
    }

    #[inline(always)]
    pub fn flush(&self, offset: usize, len: usize) {
        if let Some(cache) = &self.best {
            cache.flush(&self.mapping, offset, len);
        }
    }

    #[inline(always)]
    pub fn evict(&self, offset: usize, len: usize) {
        if let Some(cache) = &self.evicting {
            cache.flush(&self.mapping, offset, len);
        }
    }

    #[inline(always)]
    pub fn fence(&self) {
        if let Some(cache) = &self.best {
            cache.fence();
        }
    }
}

#[cfg(target_arch = "x86_64")]
fn evicting(best: &Cache) -> Cache {
    match *best {
        // Every processor that has `clwb` has `clflushopt`, but a hypervisor may hide either.
        Cache::Clwb => Cache::supported().nth(1).unwrap_or(Cache::Clflush),
        other => other,
    }
}

#[cfg(not(target_arch = "x86_64"))]
fn evicting(best: &Cache) -> Cache {
    match *best {}
}

/// The CPU time that the calling thread has used.
pub(crate) fn thread_cpu_time() -> Duration {
    // SAFETY: the struct is plain integers, for which zeroes are valid, and it outlives the call.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(crate) use os::{O_DIRECT, allowed_cores, is_in_dram, page_faults, pin_to};

#[cfg(target_os = "linux")]
mod os {
    use std::fs::File;
    use std::io;
    use std::mem::zeroed;
    use std::os::fd::AsRawFd;

    pub const O_DIRECT: Option<libc::c_int> = Some(libc::O_DIRECT);
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    const RAMFS_MAGIC: u32 = 0x8584_58f6;

    /// Whether the file is on tmpfs or ramfs.
    pub fn is_in_dram(file: &File) -> io::Result<bool> {
        // SAFETY: the struct is plain integers and outlives the call, and the descriptor is open.
        let (failed, status) = unsafe {
            let mut status: libc::statfs = zeroed();
            (
                libc::fstatfs(file.as_raw_fd(), &raw mut status) != 0,
                status,
            )
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
        Ok([TMPFS_MAGIC, RAMFS_MAGIC].contains(&(status.f_type as u32)))
    }

    /// The cores that the calling thread may run on.
    pub fn allowed_cores() -> Vec<usize> {
        // SAFETY: the set is plain integers and has the size that is passed, and each index lies
        // within it. If the call fails, the set stays empty.
        unsafe {
            let mut set: libc::cpu_set_t = zeroed();
            libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
            let cores = 0..8 * size_of_val(&set);
            cores.filter(|&core| libc::CPU_ISSET(core, &set)).collect()
        }
    }

    /// Keeps the calling thread on one of the [`allowed_cores`]. Returns whether that worked.
    pub fn pin_to(core: usize) -> bool {
        // SAFETY: the set is plain integers and has the size that is passed, and `CPU_SET` checks
        // its index.
        unsafe {
            let mut set: libc::cpu_set_t = zeroed();
            libc::CPU_SET(core, &mut set);
            libc::sched_setaffinity(0, size_of_val(&set), &raw const set) == 0
        }
    }

    /// The page faults that the calling thread has taken.
    pub fn page_faults() -> u64 {
        // SAFETY: the struct is plain integers, and it outlives the call.
        let usage = unsafe {
            let mut usage: libc::rusage = zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
            usage
        };
        (usage.ru_minflt + usage.ru_majflt) as u64
    }
}

/// Elsewhere every folder counts as a disk, and threads cannot be pinned.
#[cfg(not(target_os = "linux"))]
mod os {
    pub const O_DIRECT: Option<libc::c_int> = None;

    pub fn is_in_dram(_: &std::fs::File) -> std::io::Result<bool> {
        Ok(false)
    }

    pub fn allowed_cores() -> Vec<usize> {
        Vec::new()
    }

    pub fn pin_to(_: usize) -> bool {
        false
    }

    pub fn page_faults() -> u64 {
        0
    }
}
