//! Creating and opening a log by the path of its file.

use std::path::Path;

use super::find::find_header;
use super::options::{OnDamage, Options};
use super::recovery::require_match;
use super::ring::Layout;
use super::state::Wal;
use crate::medium::mapped::{LogFile, Mapped};
use crate::medium::read_only::ReadOnlyFile;
use crate::{Error, LINE_BYTES, Result};

impl Wal {
    /// Makes a file of `capacity_bytes` that holds an empty log, and never overwrites one.
    ///
    /// All of its space is allocated now, and on a disk also written. A crash leaves either the whole
    /// file or none at `path`.
    pub fn create(
        path: impl AsRef<Path>,
        capacity_bytes: usize,
        options: impl Into<Options>,
    ) -> Result<Self> {
        let (path, options) = (path.as_ref(), options.into());
        options.layout(capacity_bytes)?;
        let made = Mapped::create_unnamed(path, capacity_bytes, options.flush_only);
        let (new, medium) = made.map_err(Error::at(path))?;
        let wal = Self::create_on(medium, options)?;
        new.publish(wal.medium.file()).map_err(Error::at(path))?;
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
        let at = Error::at(path);
        let file = LogFile::open(path).map_err(&at)?;
        // Read, not mapped: a file that is not ours gets no blocks, and cannot raise SIGBUS.
        let unmapped = file.as_file().try_clone().and_then(ReadOnlyFile::new);
        let unmapped = unmapped.map_err(&at)?;
        let found = find_header(&unmapped, on_damage);
        unmapped.refresh().map_err(&at)?;
        let (header, _) = found?;
        require_match(&options, &header)?;
        let size_bytes = header.capacity_bytes;
        let medium = Mapped::of_existing(file, path, size_bytes as u64, options.flush_only);
        let medium = medium.map_err(&at)?;
        // What recovery only flushes, and does not write again, must be read from the disk.
        match header.layout {
            Layout::Adjacent => {}
            Layout::Apart => (header.slots().into_iter())
                .for_each(|slot| medium.forget_cached(slot.0..slot.0 + LINE_BYTES)),
            Layout::WholeBlocks => medium.forget_cached(0..size_bytes),
        }
        Self::recover(medium, options, on_damage)
    }
}
