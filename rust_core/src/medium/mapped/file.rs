//! Creating, locking and allocating the file behind a mapping.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind::NotFound, ErrorKind::PermissionDenied};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::sys;

/// A file that is open for writing, with the lock that keeps other writers out.
pub(crate) struct LogFile {
    file: File,
    locked_by_pid: u32,
}

impl LogFile {
    /// Opens a file to write. Fails with `WouldBlock` if another writer has it.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::lock(open_regular(path, true)?)
    }

    fn lock(file: File) -> io::Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self {
                file,
                locked_by_pid: std::process::id(),
            }),
            Err(TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Fills any holes in the first `size_bytes`, such as a sparse copy has. On a full file system,
    /// touching a mapped hole is SIGBUS, and writing to one fails.
    pub(crate) fn fill_holes(&self, size_bytes: u64) -> io::Result<()> {
        let metadata = self.file.metadata()?;
        if metadata.blocks() * 512 < metadata.len() {
            sys::allocate(&self.file, size_bytes)?;
        }
        Ok(())
    }

    /// Writes zeroes over all of a new file. Blocks that are only allocated are marked as
    /// unwritten, and the first sync of each would have to commit that change to the journal too.
    pub(super) fn prewrite(&self, size_bytes: usize) -> io::Result<()> {
        let zeroes = vec![0; size_bytes.min(1 << 20)];
        for offset in (0..size_bytes).step_by(zeroes.len()) {
            let len = zeroes.len().min(size_bytes - offset);
            self.file.write_all_at(&zeroes[..len], offset as u64)?;
        }
        self.file.sync_data()
    }

    pub(crate) fn as_file(&self) -> &File {
        &self.file
    }
}

impl Drop for LogFile {
    fn drop(&mut self) {
        // A forked child shares the lock. Closing alone would leave it held until the child exits,
        // and the child must not release its parent's.
        if self.locked_by_pid == std::process::id() {
            let _ = self.file.unlock();
        }
    }
}

pub(crate) fn open_regular(path: &Path, write: bool) -> io::Result<File> {
    // Checked first, because opening a pipe would block.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    OpenOptions::new().read(true).write(write).open(path)
}

/// A file under a temporary name, removed unless it is published.
pub(crate) struct NewFile {
    temporary: TempPath,
    path: PathBuf,
    directory: File,
}

impl NewFile {
    /// Makes a locked and fully allocated file beside `path`.
    pub(crate) fn create(path: &Path, size_bytes: u64) -> io::Result<(Self, LogFile)> {
        // This only fails early, before allocating. It is `publish` that never overwrites.
        if path.symlink_metadata().is_ok() {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        // Opened now, so that a directory which we may not sync is not found out after publishing.
        let directory = File::open(directory_of(path))?;
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".pmwal-")
            .suffix(".tmp")
            .make_in(directory_of(path), |name| {
                let mut options = OpenOptions::new();
                options.read(true).write(true).create_new(true).open(name)
            })?
            .into_parts();
        sys::allocate(&file, size_bytes)?;
        let new = Self {
            temporary,
            path: path.to_owned(),
            directory,
        };
        Ok((new, LogFile::lock(file)?))
    }

    /// Gives the file its name, unless something else has it by now.
    pub(crate) fn publish(self, file: &LogFile) -> io::Result<()> {
        // Without this sync a power cut can keep the name and lose the header or the size.
        file.file.sync_all()?;
        self.temporary.persist_noclobber(&self.path)?;
        // Without this sync a power cut can lose the name, and every commit with it.
        sync_directory(&self.directory)
    }
}

/// Makes the name of an existing file durable. Its creator may have been killed before it did, or
/// the file may have been copied or moved there.
pub(crate) fn sync_name(path: &Path) -> io::Result<()> {
    match fs::canonicalize(path).and_then(|path| File::open(directory_of(&path))) {
        Ok(directory) => sync_directory(&directory),
        // The right to write a file does not bring the right to read its directory.
        Err(error) if matches!(error.kind(), PermissionDenied | NotFound) => Ok(()),
        Err(error) => Err(error),
    }
}

fn sync_directory(directory: &File) -> io::Result<()> {
    match directory.sync_all() {
        // Some file systems have no such operation.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
        outcome => outcome,
    }
}

fn directory_of(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if !parent.as_os_str().is_empty() => parent,
        _ => Path::new("."),
    }
}
