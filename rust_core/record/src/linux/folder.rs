//! Reads the real pool or folder: before the run to start from, and after it to compare.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::replay::State;
use crate::{Error, FileId, FileKind, MAX_FILES, Name, ROOT, Result};

/// The kind of a file, or `None` for one that recordings leave out.
pub fn kind_of(metadata: &Metadata) -> Option<FileKind> {
    match metadata.file_type() {
        kind if kind.is_file() => Some(FileKind::Regular),
        kind if kind.is_dir() => Some(FileKind::Directory),
        kind if kind.is_symlink() => Some(FileKind::Symlink),
        _ => None,
    }
}

/// What a file holds.
pub fn contents(path: &Path, kind: FileKind) -> Result<Vec<u8>> {
    let data = match kind {
        FileKind::Regular => fs::read(path),
        FileKind::Directory => Ok(Vec::new()),
        FileKind::Symlink => fs::read_link(path).map(|target| target.into_os_string().into_vec()),
    };
    data.map_err(Error::on(path))
}

/// The root and all below it, by path. So a directory comes before what it holds.
pub fn list(root: &Path) -> Result<BTreeMap<PathBuf, (FileKind, Metadata)>> {
    let (mut found, mut unread) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(path) = unread.pop() {
        let metadata = fs::symlink_metadata(&path).map_err(Error::on(&path))?;
        let Some(kind) = kind_of(&metadata) else {
            continue;
        };
        if kind == FileKind::Directory {
            let entries = fs::read_dir(&path).and_then(|entries| {
                entries
                    .map(|entry| Ok(entry?.path()))
                    .collect::<io::Result<Vec<_>>>()
            });
            unread.extend(entries.map_err(Error::on(&path))?);
        }
        found.insert(path, (kind, metadata));
        Error::check_limit(found.len() as u64, MAX_FILES as u64, "files")?;
    }
    Ok(found)
}

/// Fails unless `root` really holds what the replay left.
pub fn compare(root: &Path, state: &State) -> Result<()> {
    let differs = |path: &Path, how: &str| Err(Error::Mismatch(format!("{path:?} {how}")));
    if !root.exists() {
        return differs(root, "is missing");
    }
    let mut real = list(root)?;
    let mut unvisited = vec![(root.to_owned(), ROOT)];
    while let Some((path, id)) = unvisited.pop() {
        let file = &state.files[id as usize];
        let Some((_, metadata)) = real.remove(&path).filter(|(kind, _)| *kind == file.kind) else {
            return differs(&path, "is missing");
        };
        let (real_bytes, replayed_bytes) = (metadata.len(), file.data.len() as u64);
        if file.kind == FileKind::Regular && real_bytes != replayed_bytes {
            return differs(
                &path,
                &format!("has {real_bytes} bytes, and not {replayed_bytes}"),
            );
        }
        let data = contents(&path, file.kind)?;
        if data != file.data {
            let at = data
                .iter()
                .zip(&file.data)
                .take_while(|(a, b)| a == b)
                .count();
            return differs(&path, &format!("differs at byte {at}"));
        }
        let first_name = |directory: FileId| Name {
            directory,
            name: Vec::new(),
        };
        let entries = state.names.range(first_name(id)..first_name(id + 1));
        unvisited.extend(entries.map(|(name, &id)| (path.join(OsStr::from_bytes(&name.name)), id)));
    }
    match real.first_key_value() {
        Some((path, _)) => differs(path, "is there, but was never created"),
        None => Ok(()),
    }
}
