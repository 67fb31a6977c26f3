//! The real backend: a file mapped into memory.

mod file;
mod group_sync;
#[allow(unsafe_code)]
mod sys;

use std::io;
use std::ops::RangeInclusive;

pub(super) use file::open_regular;
pub(crate) use file::{LogFile, NewFile, sync_name};
use group_sync::GroupSync;
pub(crate) use sys::measure;
use sys::{Cache, Mapping};

use super::{Durability, Medium};

/// A mapped file: the medium of a [`Wal`](crate::Wal) that was opened by path.
///
/// Only a log can make or reach one, because the log is what keeps its threads' accesses apart.
pub struct Mapped {
    mapping: Mapping,
    persist: Persist,
    durability: Durability,
    // Declared last, so that the lock outlives the mapping.
    file: LogFile,
}

enum Persist {
    Flush(Cache),
    Msync(GroupSync),
}

impl Mapped {
    /// Maps a file. With `flush_only`, flushes are trusted even without `MAP_SYNC`.
    pub(crate) fn new(file: LogFile, flush_only: bool) -> io::Result<Self> {
        let mapping = Mapping::new(file.as_file())?;
        // As in PMDK: 1 says that every file is persistent memory, and 0 that none is.
        let forced = std::env::var_os("PMEM_IS_PMEM_FORCE").unwrap_or_default();
        let (persist, durability) = match Cache::detect() {
            Some(cache) if mapping.is_map_sync() && forced != "0" => {
                (Persist::Flush(cache), Durability::MapSync)
            }
            Some(cache) if flush_only || forced == "1" => {
                (Persist::Flush(cache), Durability::FlushOnly)
            }
            _ => (Persist::Msync(GroupSync::default()), Durability::Msync),
        };
        Ok(Self {
            mapping,
            persist,
            durability,
            file,
        })
    }

    pub(crate) fn file(&self) -> &LogFile {
        &self.file
    }
}

impl Medium for Mapped {
    #[inline]
    fn size_bytes(&self) -> usize {
        self.mapping.len()
    }

    #[inline]
    fn load(&self, offset: usize, into: &mut [u8]) {
        self.mapping
            .read(offset, into.len(), |bytes| into.copy_from_slice(bytes));
    }

    #[inline]
    fn store(&self, offset: usize, data: &[u8]) {
        self.mapping.write(offset, data);
    }

    #[inline(always)]
    fn ntstore(&self, offset: usize, data: &[u8]) {
        match &self.persist {
            Persist::Flush(cache) => cache.stream(&self.mapping, offset, data),
            // The kernel is about to read these bytes, and `msync` covers them all the same.
            Persist::Msync(_) => self.mapping.write(offset, data),
        }
    }

    #[inline]
    fn flush(&self, offset: usize, len: usize) -> io::Result<()> {
        if let Persist::Flush(cache) = &self.persist {
            cache.flush(&self.mapping, offset, len);
        }
        Ok(())
    }

    #[inline]
    fn fence(&self) -> io::Result<()> {
        match &self.persist {
            Persist::Flush(cache) => {
                cache.fence();
                Ok(())
            }
            // The kernel knows which pages are dirty, so syncing the whole mapping costs no more
            // than syncing this thread's ranges, and serves every thread that waits.
            Persist::Msync(group) => group.sync(|| self.mapping.sync(self.file.as_file())),
        }
    }

    #[inline]
    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
        self.mapping
            .read(offset, len, |bytes| super::checksum(bytes, seed))
    }

    #[inline]
    fn equals(&self, offset: usize, expected: &[u8]) -> bool {
        self.mapping
            .read(offset, expected.len(), |bytes| bytes == expected)
    }

    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize> {
        let found = self
            .mapping
            .read(offset, len, |bytes| super::find_word(bytes, values));
        found.map(|index| offset + index)
    }

    fn salt(&self) -> io::Result<u64> {
        getrandom::u64().map_err(io::Error::other)
    }

    fn durability(&self) -> Durability {
        self.durability
    }
}
