//! The pool or folder on the real file system: which inodes are its, and which of them are mapped.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, Metadata, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::events::EventLog;
use super::folder;
use super::sys::Terminal;
use crate::{
    Error, Event, File, FileId, FileKind, MAX_CONTENT_BYTES, Name, Op, Result, Target, WriteKind,
};

const SECTOR_BYTES: usize = 512;
const SCAN_BYTES: usize = 128 << 10;

/// A device and an inode number.
type Inode = (u64, u64);

fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

pub struct Watched {
    /// With no symbolic link in it.
    pub root: PathBuf,
    pub device: u64,
    /// The pool, open for the stores that we make for the program. `None` for a folder.
    pub pool: Option<fs::File>,
    /// The pool's lines with a cached store since their last flush, which is what `msync` flushes.
    pub dirty_lines: BTreeSet<u64>,
    /// The files of a folder that may change through a mapping. Each such mapping holds a reference.
    pub mapped: BTreeMap<FileId, Arc<fs::File>>,
    /// Counts down to the sync that is to fail.
    pub syncs_to_failure: Option<u64>,
    files: HashMap<Inode, FileId>,
    output: Inode,
    /// Symbolic links that lead out of the folder, each with where it leads.
    exits: Vec<(String, PathBuf)>,
}

impl Watched {
    /// Reads the target, and starts a recording from what it holds.
    pub fn open(
        target: &Target,
        terminal: &Terminal,
        fail_sync: Option<u64>,
    ) -> Result<(Self, EventLog)> {
        let (Target::Pool(path) | Target::Folder(path)) = target;
        let is_pool = matches!(target, Target::Pool(_));
        let metadata = check_target(path, is_pool)?;
        let open = || {
            OpenOptions::new()
                .write(true)
                .open(path)
                .map_err(Error::on(path))
        };
        let mut watched = Self {
            root: path.canonicalize().map_err(Error::on(path))?,
            device: metadata.dev(),
            pool: is_pool.then(open).transpose()?,
            dirty_lines: BTreeSet::new(),
            mapped: BTreeMap::new(),
            syncs_to_failure: fail_sync,
            files: HashMap::new(),
            output: inode(&terminal.slave.metadata()?),
            exits: Vec::new(),
        };

        let listing = folder::list(&watched.root)?;
        let sizes = listing
            .values()
            .filter(|(kind, _)| *kind == FileKind::Regular);
        let total_bytes = sizes.fold(0_u64, |sum, (_, metadata)| {
            sum.saturating_add(metadata.len())
        });
        let unit = if is_pool {
            "bytes in the pool"
        } else {
            "bytes in the folder"
        };
        Error::check_limit(total_bytes, MAX_CONTENT_BYTES, unit)?;

        let mut log = EventLog::new();
        for (path, (kind, metadata)) in &listing {
            let file = match watched.files.get(&inode(metadata)) {
                Some(&file) => file,
                None => watched.add(
                    &mut log,
                    path,
                    *kind,
                    metadata,
                    folder::contents(path, *kind)?,
                )?,
            };
            if let Some(name) = watched.name_at(&log, path) {
                log.add_initial_name(name, file)?;
            }
        }
        Ok((watched, log))
    }

    /// Numbers a file. `path` has no symbolic link before its last part.
    pub fn add(
        &mut self,
        log: &mut EventLog,
        path: &Path,
        kind: FileKind,
        metadata: &Metadata,
        data: Vec<u8>,
    ) -> Result<FileId> {
        let shown = match path.strip_prefix(&self.root) {
            Ok(inner) if !inner.as_os_str().is_empty() => inner.as_os_str(),
            _ if kind == FileKind::Directory => ".".as_ref(),
            _ => path.file_name().unwrap_or_default(),
        };
        let shown = shown.to_string_lossy().into_owned();
        if kind == FileKind::Symlink {
            let outside = path
                .canonicalize()
                .ok()
                .filter(|end| !end.starts_with(&self.root));
            if outside.is_some() || data.starts_with(b"/") {
                log.note(format!(
                    "in a crash image, the symbolic link {shown:?} leads out of the image"
                ));
            }
            self.exits.extend(outside.map(|end| (shown.clone(), end)));
        }
        let file = log.add_file(File {
            kind,
            mode: metadata.mode() & 0o7777,
            path: shown,
            data,
        })?;
        self.files.insert(inode(metadata), file);
        Ok(file)
    }

    pub fn is_output(&self, metadata: &Metadata) -> bool {
        inode(metadata) == self.output
    }

    /// The number of a file that has a name in the folder.
    pub fn named(&self, log: &EventLog, metadata: &Metadata) -> Option<FileId> {
        self.files
            .get(&inode(metadata))
            .copied()
            .filter(|&file| log.state.is_named(file))
    }

    /// The number of the file at `path`, which may be a descriptor's link in `/proc`.
    pub fn identify(&self, log: &EventLog, path: &Path, metadata: &Metadata) -> Option<FileId> {
        let file = *self.files.get(&inode(metadata))?;
        // The inode number of a file that lost its last name may since have gone to another.
        let is_same = log.state.is_named(file)
            || metadata.nlink() == 0
                && fs::read_link(path).is_ok_and(|was| was.starts_with(&self.root));
        is_same.then_some(file)
    }

    /// The entry that `path` stands for, if its directory is in the folder.
    pub fn name_at(&self, log: &EventLog, path: &Path) -> Option<Name> {
        let directory = self.named(log, &fs::metadata(path.parent()?).ok()?)?;
        Some(Name {
            directory,
            name: path.file_name()?.as_bytes().to_vec(),
        })
    }

    /// The symbolic link in the folder that leads to the outside file at `path`, if any does.
    pub fn exit_to(&self, path: &Path) -> Option<&str> {
        if self.exits.is_empty() {
            return None;
        }
        let path = path.canonicalize().ok()?;
        let exit = self.exits.iter().find(|(_, end)| path.starts_with(end));
        exit.map(|(link, _)| link.as_str())
    }

    /// The sectors of mapped files that differ from the replay, in runs.
    pub fn find_mapped_writes(&mut self, log: &EventLog) -> Result<Vec<Op>> {
        let (mut writes, mut buffer) = (Vec::new(), Vec::new());
        for (&file, handle) in &self.mapped {
            let known = &log.state.files[file as usize].data;
            let mut runs: Vec<(usize, Vec<u8>)> = Vec::new();
            for (start, known) in (0..).step_by(SCAN_BYTES).zip(known.chunks(SCAN_BYTES)) {
                buffer.resize(known.len(), 0);
                handle.read_exact_at(&mut buffer, start as u64)?;
                if buffer == known {
                    continue;
                }
                let sectors = buffer.chunks(SECTOR_BYTES).zip(known.chunks(SECTOR_BYTES));
                for (at, (now, before)) in (start..).step_by(SECTOR_BYTES).zip(sectors) {
                    match runs.last_mut() {
                        _ if now == before => {}
                        Some((from, run)) if *from + run.len() == at => run.extend(now),
                        _ => runs.push((at, now.to_vec())),
                    }
                }
            }
            let kind = WriteKind::Mapped;
            writes.extend(runs.into_iter().map(|(at, data)| Op::Write {
                file,
                offset: at as u64,
                data,
                kind,
            }));
        }
        self.mapped
            .retain(|_, handle| Arc::strong_count(handle) > 1);
        Ok(writes)
    }

    /// Records the mapped stores that no call followed.
    pub fn find_last_mapped_writes(&mut self, log: &mut EventLog) -> Result<()> {
        for op in self.find_mapped_writes(log)? {
            let site = log.sites.at_exit();
            log.push(Event {
                thread: 0,
                site,
                op,
            })?;
        }
        Ok(())
    }
}

fn check_target(path: &Path, is_pool: bool) -> Result<Metadata> {
    let shown = path.display();
    let problem = match fs::metadata(path) {
        Ok(metadata) if is_pool && !metadata.is_file() => {
            format!("the pool {shown} is not a regular file")
        }
        Ok(metadata) if is_pool && metadata.len() == 0 => {
            format!("the pool {shown} is empty; give it its full size before recording")
        }
        Ok(metadata) if !is_pool && !metadata.is_dir() => format!("{shown} is not a folder"),
        Ok(metadata) => return Ok(metadata),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            let what = if is_pool { "pool" } else { "folder" };
            format!("the {what} {shown} does not exist; create it before recording")
        }
        Err(error) => return Err(Error::on(path)(error)),
    };
    Err(Error::InvalidArgument(problem))
}
