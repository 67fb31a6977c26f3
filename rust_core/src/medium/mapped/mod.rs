//! The real backend: a file mapped into memory.
//!
//! On persistent memory, stores go through the mapping and cache lines are flushed. On any other
//! file, loads use the mapping and `file_calls` does the writing.

mod file;
mod file_calls;
mod folios;
pub(crate) mod group_sync;
#[allow(unsafe_code)]
mod sys;

use std::io::{self, Write};
use std::ops::{Range, RangeInclusive};
use std::path::Path;
use std::sync::{Once, PoisonError, RwLock};

pub(super) use file::open_regular;
pub(crate) use file::{LogFile, NewFile, sync_name};
use file_calls::{FileCalls, Target};
pub(crate) use sys::measure;
use sys::{Cache, Mapping, page_cache};

use super::{Durability, Medium};
use crate::{Error, Result};

/// A mapped file: the medium of a [`Wal`](crate::Wal) that was opened by path, and a way to run
/// your own [`Medium`] code on a file.
///
/// Its [`Durability`] is chosen as for a log. The file is locked against other writers. A process
/// that ignores the lock and shortens the file causes SIGBUS, as with any mapping.
///
/// ```
/// use pmwal::{Mapped, Medium};
///
/// fn save(medium: &impl Medium, count: u64) -> pmwal::Result<()> {
///     medium.store(0, &count.to_le_bytes());
///     medium.persist(0, 8)?;
///     Ok(())
/// }
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("counter");
/// save(&Mapped::create(&path, 4096)?, 7)?;
/// assert!(Mapped::open(&path)?.equals(0, &7_u64.to_le_bytes()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Mapped {
    mapping: Mapping,
    persist: Persist,
    durability: Durability,
    /// Keeps stores apart from all other accesses, so that safe code cannot race on the bytes. A log
    /// that opened the file itself needs none, since its threads never share a range.
    exclusion: Option<RwLock<()>>,
    // Declared last, so that the lock outlives the mapping.
    file: LogFile,
}

enum Persist {
    Flush(Cache),
    Sync(Box<FileCalls>),
}

impl Mapped {
    /// Makes a file of `size_bytes` zeroes, and never overwrites one. A crash leaves either the
    /// whole file or none at `path`.
    pub fn create(path: impl AsRef<Path>, size_bytes: usize) -> Result<Self> {
        let path = path.as_ref();
        if size_bytes == 0 {
            let cause = "a mapped file needs at least 1 byte";
            return Err(Error::InvalidArgument(cause.to_owned()));
        }
        let create = || {
            let (new, mapped) = Self::create_unnamed(path, size_bytes, false)?;
            new.publish(&mapped.file)?;
            Ok(mapped.with_exclusion())
        };
        create().map_err(Error::at(path))
    }

    /// Maps all of an existing file, and allocates any holes in it. Loads read the disk anew, since
    /// after a failed write the page cache can hold bytes that the disk never got.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            let file = LogFile::open(path)?;
            let size_bytes = file.as_file().metadata()?.len();
            let mapped = Self::of_existing(file, path, size_bytes, false)?;
            // Recovery may only flush what it finds, and then take it for durable.
            mapped.forget_cached(0..mapped.size_bytes());
            Ok(mapped.with_exclusion())
        };
        open().map_err(Error::at(path))
    }

    fn with_exclusion(mut self) -> Self {
        self.exclusion = Some(RwLock::new(()));
        self
    }

    /// Makes and maps a file of zeroes, which gets the name `path` once it is published.
    pub(crate) fn create_unnamed(
        path: &Path,
        size_bytes: usize,
        flush_only: bool,
    ) -> io::Result<(NewFile, Self)> {
        let (new, file) = NewFile::create(path, size_bytes as u64)?;
        let mapped = Self::new(Mapping::new(file.as_file())?, file, path, flush_only);
        if mapped.durability == Durability::Msync && !sys::is_in_memory(mapped.file.as_file()) {
            mapped.file.prewrite(size_bytes)?;
        }
        Ok((new, mapped))
    }

    /// Maps the first `size_bytes` of the file at `path`, and makes them ready to be written.
    pub(crate) fn of_existing(
        file: LogFile,
        path: &Path,
        size_bytes: u64,
        flush_only: bool,
    ) -> io::Result<Self> {
        file.fill_holes(size_bytes)?;
        // Without this sync a power cut can lose the name, and all that we go on to commit.
        sync_name(path)?;
        let mapping = Mapping::of_first(file.as_file(), size_bytes)?;
        let mapped = Self::new(mapping, file, path, flush_only);
        if mapped.durability == Durability::Msync {
            // A fresh copy is still dirty in the page cache, and only clean folios can be evicted.
            mapped.file.as_file().sync_data()?;
        }
        Ok(mapped)
    }

    /// With `flush_only`, flushes are trusted even without `MAP_SYNC`.
    fn new(mapping: Mapping, file: LogFile, path: &Path, flush_only: bool) -> Self {
        // As in PMDK: 1 says that every file is persistent memory, and 0 that none is.
        let forced = std::env::var_os("PMEM_IS_PMEM_FORCE").unwrap_or_default();
        let (persist, durability) = match Cache::detect() {
            Some(cache) if mapping.is_map_sync() && forced != "0" => {
                (Persist::Flush(cache), Durability::MapSync)
            }
            Some(cache) if flush_only || forced == "1" => {
                if !flush_only && !sys::is_in_memory(file.as_file()) {
                    warn_of_forced_flushes(path);
                }
                (Persist::Flush(cache), Durability::FlushOnly)
            }
            _ => (Persist::Sync(Box::default()), Durability::Msync),
        };
        Self {
            mapping,
            persist,
            durability,
            exclusion: None,
            file,
        }
    }

    pub(crate) fn file(&self) -> &LogFile {
        &self.file
    }

    /// Makes the next loads of a range read the disk. After a failed write-back the page cache
    /// calls bytes clean that the disk does not have.
    pub(crate) fn forget_cached(&self, range: Range<usize>) {
        if self.durability == Durability::Msync {
            let windows = folios::windows_around(range);
            page_cache::evict(&self.mapping, self.file.as_file(), windows);
        }
    }

    #[inline]
    fn target(&self) -> Target<'_> {
        Target {
            mapping: &self.mapping,
            file: self.file.as_file(),
        }
    }

    #[inline]
    fn read<T>(&self, offset: usize, len: usize, read: impl FnOnce(&[u8]) -> T) -> T {
        let _shared = (self.exclusion.as_ref()).map(|lock| lock.read());
        if let Persist::Sync(calls) = &self.persist {
            calls.before_load(self.target(), offset, len);
        }
        self.mapping.read(offset, len, read)
    }

    /// A store that is not just instructions: it takes the lock, or goes to a file call.
    #[inline(never)]
    fn store_slowly(&self, offset: usize, data: &[u8], then_flush: bool) {
        let _alone = (self.exclusion.as_ref())
            .map(|lock| lock.write().unwrap_or_else(PoisonError::into_inner));
        match &self.persist {
            Persist::Sync(calls) => {
                calls.store(self.target(), offset, data);
                // Only a log says when its stores must leave the buffer. The next fence reports a
                // failure.
                if self.exclusion.is_some() {
                    _ = calls.write_out(self.target());
                }
            }
            Persist::Flush(cache) => {
                self.mapping.write(offset, data);
                if then_flush {
                    cache.flush(&self.mapping, offset, data.len());
                }
            }
        }
    }
}

/// The variable is easily left set after a benchmark, and then silently gives up durability.
fn warn_of_forced_flushes(path: &Path) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        _ = writeln!(
            io::stderr(),
            "pmwal: warning: PMEM_IS_PMEM_FORCE=1 turns off msync for {path:?}, which is neither \
             persistent memory nor in memory: a power cut can lose its commits"
        );
    });
}

impl Medium for Mapped {
    #[inline]
    fn size_bytes(&self) -> usize {
        self.mapping.len()
    }

    #[inline]
    fn load(&self, offset: usize, into: &mut [u8]) {
        self.read(offset, into.len(), |bytes| into.copy_from_slice(bytes));
    }

    #[inline]
    fn store(&self, offset: usize, data: &[u8]) {
        match (&self.persist, &self.exclusion) {
            (Persist::Flush(_), None) => self.mapping.write(offset, data),
            _ => self.store_slowly(offset, data, false),
        }
    }

    #[inline(always)]
    fn ntstore(&self, offset: usize, data: &[u8]) {
        match (&self.persist, &self.exclusion) {
            (Persist::Flush(cache), None) => cache.stream(&self.mapping, offset, data),
            // A lock does not order non-temporal stores. A store and a flush promise the same.
            _ => self.store_slowly(offset, data, true),
        }
    }

    #[inline]
    fn flush(&self, offset: usize, len: usize) -> io::Result<()> {
        match &self.persist {
            Persist::Flush(cache) => cache.flush(&self.mapping, offset, len),
            Persist::Sync(_) => self.mapping.check(offset, len),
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
            Persist::Sync(calls) => calls.fence(self.target()),
        }
    }

    #[inline]
    fn write_out_buffered(&self) -> io::Result<()> {
        match &self.persist {
            Persist::Flush(_) => Ok(()),
            Persist::Sync(calls) => calls.write_out(self.target()),
        }
    }

    #[inline]
    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
        self.read(offset, len, |bytes| super::checksum(bytes, seed))
    }

    #[inline]
    fn equals(&self, offset: usize, expected: &[u8]) -> bool {
        self.read(offset, expected.len(), |bytes| bytes == expected)
    }

    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize> {
        let found = self.read(offset, len, |bytes| super::find_word(bytes, values));
        found.map(|index| offset + index)
    }

    fn salt(&self) -> io::Result<u64> {
        getrandom::u64().map_err(io::Error::other)
    }

    fn durability(&self) -> Durability {
        self.durability
    }
}
