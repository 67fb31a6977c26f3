//! The pool or folder as a running program sees it: a recording's events, applied with no crash.

use std::collections::BTreeMap;

use crate::recording::{File, FileId, FileKind, LINE_BYTES, MAX_CONTENT_BYTES, Name, Op, ROOT};
use crate::{Error, Result};

/// The files and names after some events.
#[derive(Default)]
pub(crate) struct State {
    pub files: Vec<File>,
    pub names: BTreeMap<Name, FileId>,
    /// How many names each file has.
    links: Vec<u32>,
    content_bytes: u64,
}

impl State {
    /// Adds a file that has no name yet.
    pub fn add_file(&mut self, file: File) -> FileId {
        self.content_bytes += file.data.len() as u64;
        self.files.push(file);
        self.links.push(0);
        (self.files.len() - 1) as FileId
    }

    pub fn is_pool(&self) -> bool {
        self.files[ROOT as usize].kind == FileKind::Regular
    }

    pub fn is_named(&self, file: FileId) -> bool {
        file == ROOT || self.links[file as usize] > 0
    }

    /// Applies an event, or says why it cannot have happened.
    pub fn apply(&mut self, op: &Op) -> Result<()> {
        match op {
            Op::Output { .. } => Ok(()),
            Op::Store { offset, data } | Op::NtStore { offset, data } => {
                let range = self.pool()?.get_mut(*offset as usize..);
                let range = range.and_then(|rest| rest.get_mut(..data.len()));
                let range = range.ok_or_else(|| impossible("a store ends beyond the pool"))?;
                range.copy_from_slice(data);
                Ok(())
            }
            Op::Flush { offset, .. } => {
                let is_inside = *offset < self.pool()?.len() as u64;
                require(
                    is_inside && offset % LINE_BYTES == 0,
                    "a flush is of no line of the pool",
                )
            }
            Op::Fence { .. } => self.pool().map(drop),
            _ if self.is_pool() => Err(impossible("a pool has an event of a folder")),
            Op::Write {
                file, offset, data, ..
            } => {
                let end = offset.saturating_add(data.len() as u64);
                let contents = self.resize(*file, |size| size.max(end))?;
                contents[*offset as usize..end as usize].copy_from_slice(data);
                Ok(())
            }
            Op::Truncate { file, size_bytes } => self.resize(*file, |_| *size_bytes).map(drop),
            Op::Allocate {
                file,
                offset,
                size_bytes,
            } => {
                let end = offset.saturating_add(*size_bytes);
                self.resize(*file, |size| size.max(end)).map(drop)
            }
            Op::Create { name, file } | Op::Link { name, file } => self.link(name, *file),
            Op::Unlink { name, file } => self.unlink(name, *file),
            Op::Rename { from, to, file } | Op::Exchange { from, to, file } => {
                self.unlink(from, *file)?;
                if let Some(&other) = self.names.get(to) {
                    self.unlink(to, other)?;
                    if matches!(op, Op::Exchange { .. }) {
                        self.link(from, other)?;
                    }
                }
                self.link(to, *file)
            }
            Op::Sync { file, .. } => require(self.kind(*file).is_some(), "a sync is of no file"),
        }
    }

    /// Gives `file` a name.
    pub fn link(&mut self, name: &Name, file: FileId) -> Result<()> {
        // Images are written from these names, so none may lead out of its directory.
        let is_component = !matches!(name.name.as_slice(), b"" | b"." | b"..")
            && !name.name.iter().any(|byte| b"/\0".contains(byte));
        let is_in_directory = self.kind(name.directory) == Some(FileKind::Directory);
        require(
            is_component && is_in_directory,
            "a name is not one in a directory",
        )?;
        let kind = self
            .kind(file)
            .ok_or_else(|| impossible("a name leads to no file"))?;
        require(
            kind != FileKind::Directory || !self.is_named(file),
            "a directory has two names",
        )?;
        require(
            self.names.insert(name.clone(), file).is_none(),
            "a name is made twice",
        )?;
        self.links[file as usize] += 1;
        Ok(())
    }

    fn unlink(&mut self, name: &Name, file: FileId) -> Result<()> {
        require(
            self.names.remove(name) == Some(file),
            "a missing name is removed",
        )?;
        self.links[file as usize] -= 1;
        Ok(())
    }

    fn kind(&self, file: FileId) -> Option<FileKind> {
        self.files.get(file as usize).map(|file| file.kind)
    }

    fn pool(&mut self) -> Result<&mut [u8]> {
        require(self.is_pool(), "a folder has an event of a pool")?;
        Ok(&mut self.files[ROOT as usize].data)
    }

    fn resize(&mut self, file: FileId, new_size: impl FnOnce(u64) -> u64) -> Result<&mut [u8]> {
        require(
            self.kind(file) == Some(FileKind::Regular),
            "a write is to no regular file",
        )?;
        let data = &mut self.files[file as usize].data;
        let size_bytes = new_size(data.len() as u64);
        self.content_bytes = (self.content_bytes - data.len() as u64).saturating_add(size_bytes);
        Error::check_limit(self.content_bytes, MAX_CONTENT_BYTES, "bytes in the folder")?;
        data.resize(size_bytes as usize, 0);
        Ok(data)
    }
}

fn impossible(cause: &str) -> Error {
    Error::Mismatch(cause.to_owned())
}

fn require(holds: bool, otherwise: &str) -> Result<()> {
    holds.then_some(()).ok_or_else(|| impossible(otherwise))
}
