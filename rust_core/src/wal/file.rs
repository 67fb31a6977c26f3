//! Creating and opening a log by the path of its file.

use std::io;
use std::path::Path;

use super::header::Header;
use super::options::{OnDamage, Options};
use super::recovery::require_capacity;
use super::state::Wal;
use crate::medium::mapped::{LogFile, Mapped, NewFile, sync_name};
use crate::{Error, Result};

impl Wal {
    /// Makes a file of `capacity_bytes` that holds an empty log, and never overwrites one.
    ///
    /// All of its space is allocated now. A crash leaves either the whole file or none at `path`.
    pub fn create(
        path: impl AsRef<Path>,
        capacity_bytes: usize,
        options: impl Into<Options>,
    ) -> Result<Self> {
        let (path, options) = (path.as_ref(), options.into());
        require_capacity(capacity_bytes)?;
        let (new, file) = NewFile::create(path, capacity_bytes as u64).map_err(at(path))?;
        let medium = Mapped::new(file, options.flush_only).map_err(at(path))?;
        let wal = Self::create_on(medium, options)?;
        new.publish(wal.medium.file()).map_err(at(path))?;
        Ok(wal)
    }

    /// Opens the log in a file, and recovers it. Every record that it then holds is durable.
    ///
    /// A file that is foreign, cut short, of a newer version, damaged or open in another writer
    /// gives an error of its own, and is not changed.
    pub fn open(path: impl AsRef<Path>, options: impl Into<Options>) -> Result<Self> {
        Self::open_file(path.as_ref(), options.into(), OnDamage::Refuse)
    }

    /// Like [`open`](Self::open), but on damage it keeps the records before it, and **drops the rest
    /// for good**. Copy the file first.
    pub fn salvage(path: impl AsRef<Path>, options: impl Into<Options>) -> Result<Self> {
        Self::open_file(path.as_ref(), options.into(), OnDamage::KeepPrefix)
    }

    fn open_file(path: &Path, options: Options, on_damage: OnDamage) -> Result<Self> {
        let file = LogFile::open(path).map_err(at(path))?;
        let medium = Mapped::new(file, options.flush_only).map_err(at(path))?;
        // No blocks are allocated to a file that is not ours.
        let (header, _) = Header::find(&medium, on_damage)?;
        header.require_label(options.label)?;
        medium.file().fill_holes().map_err(at(path))?;
        // Without this sync a power cut can lose the name, and all that we go on to commit.
        sync_name(path).map_err(at(path))?;
        Self::recover(medium, options, on_damage)
    }
}

/// Names the file in an error of the operating system.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |source| {
        let path = path.to_owned();
        match source.kind() {
            io::ErrorKind::WouldBlock => Error::Locked { path },
            _ => Error::File { path, source },
        }
    }
}
