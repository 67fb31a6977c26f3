//! Stores and fences on a file that is not on persistent memory: `pwrite` and `fdatasync`.
//!
//! A store through the mapping would cost a page fault after every sync, and write back its whole
//! folio. So stores gather in a buffer until a fence or the end of an append, and each run of adjacent
//! bytes is written with one call. Loads still use the mapping, which shows the same page cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use super::folios::SmallFolios;
use super::group_sync::GroupSync;
use super::sys::Mapping;

/// The buffer is written out when it reaches this size, with no fence.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
/// From this length on, copying a store costs more than a call of its own.
const UNBUFFERED_FROM_BYTES: usize = 64 << 10;
/// A record comes in several stores. With this much room a short one never moves its run.
const NEW_RUN_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct FileCalls {
    buffer: Mutex<Buffer>,
    /// Written under the lock. Clear only while the page cache has every store.
    has_buffered: AtomicBool,
    group: GroupSync,
}

#[derive(Default)]
struct Buffer {
    /// Bytes by their offset. No two runs overlap, and none is empty.
    runs: BTreeMap<usize, Vec<u8>>,
    size_bytes: usize,
    folios: SmallFolios,
    /// A store cannot fail, so the first failed write is the answer of every later fence.
    failure: Option<io::Error>,
}

/// A file with its mapping.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub mapping: &'a Mapping,
    pub file: &'a File,
}

impl FileCalls {
    fn lock(&self) -> MutexGuard<'_, Buffer> {
        self.buffer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(never)]
    pub fn store(&self, target: Target, offset: usize, data: &[u8]) {
        target.mapping.check(offset, data.len());
        if data.is_empty() {
            return;
        }
        let mut buffer = self.lock();
        if buffer.size_bytes >= MAX_BUFFERED_BYTES || buffer.overlaps(offset, data.len()) {
            buffer.write_out(target);
        }
        if data.len() >= UNBUFFERED_FROM_BYTES {
            buffer.write(target, offset, data);
        } else {
            buffer.add(offset, data);
            self.has_buffered.store(true, Release);
        }
    }

    /// Makes the mapping show the earlier stores to a range.
    #[inline]
    pub fn before_load(&self, target: Target, offset: usize, len: usize) {
        if self.has_buffered.load(Acquire) {
            let mut buffer = self.lock();
            if buffer.overlaps(offset, len) {
                buffer.write_out(target);
            }
        }
    }

    /// Makes the stores of every thread durable, so that one sync serves all who wait.
    #[inline(never)]
    pub fn fence(&self, target: Target) -> io::Result<()> {
        let synced = self.group.sync(|| {
            self.write_out(target)?;
            // Without this sync a power cut loses whatever is only in the page cache or the drive's.
            target.file.sync_data()
        });
        synced.map_err(|error| io::Error::new(error.kind(), format!("syncing the file: {error}")))
    }

    /// Hands every store to the kernel.
    #[inline(never)]
    pub fn write_out(&self, target: Target) -> io::Result<()> {
        let mut buffer = self.lock();
        buffer.write_out(target);
        self.has_buffered.store(false, Release);
        match &buffer.failure {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => Ok(()),
        }
    }
}

impl Buffer {
    fn overlaps(&self, offset: usize, len: usize) -> bool {
        let last_before_end = self.runs.range(..offset.saturating_add(len)).next_back();
        last_before_end.is_some_and(|(start, run)| start + run.len() > offset)
    }

    fn add(&mut self, offset: usize, data: &[u8]) {
        self.size_bytes += data.len();
        match self.runs.range_mut(..offset).next_back() {
            Some((start, run)) if start + run.len() == offset => run.extend_from_slice(data),
            _ => {
                let mut run = Vec::with_capacity(data.len().max(NEW_RUN_BYTES));
                run.extend_from_slice(data);
                self.runs.insert(offset, run);
            }
        }
    }

    fn write_out(&mut self, target: Target) {
        self.size_bytes = 0;
        let mut runs = mem::take(&mut self.runs).into_iter().peekable();
        while let Some((offset, mut run)) = runs.next() {
            while let Some((_, next)) = runs.next_if(|(start, _)| *start == offset + run.len()) {
                run.extend(next);
            }
            self.write(target, offset, &run);
        }
    }

    fn write(&mut self, target: Target, offset: usize, data: &[u8]) {
        if self.failure.is_none() {
            let written = self.folios.write(target.mapping, target.file, offset, data);
            self.failure = written.err();
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_load_sees_the_buffered_stores_in_their_order() {
        let file = &tempfile::tempfile().unwrap();
        file.set_len(8).unwrap();
        let mapping = &Mapping::new(file).unwrap();
        let (calls, target) = (FileCalls::default(), Target { mapping, file });
        for (offset, data) in [(4, "aaaa"), (2, "bbb"), (0, "c"), (1, "d")] {
            calls.store(target, offset, data.as_bytes());
        }
        calls.before_load(target, 0, 8);
        assert_eq!(mapping.read(0, 8, <[u8]>::to_vec), b"cdbbbaaa");
    }

    #[test]
    fn a_write_that_fails_inside_a_store_fails_every_later_fence() {
        let writable = tempfile::NamedTempFile::new().unwrap();
        writable.as_file().set_len(1 << 20).unwrap();
        let mapping = &Mapping::new(writable.as_file()).unwrap();
        let file = &File::open(writable.path()).unwrap();
        let calls = FileCalls::default();
        calls.store(Target { mapping, file }, 0, &[1; UNBUFFERED_FROM_BYTES]);
        let file = writable.as_file();
        for _ in 0..2 {
            let error = calls.fence(Target { mapping, file }).unwrap_err();
            assert!(error.to_string().contains("Bad file descriptor"), "{error}");
        }
    }
}
