//! Calls that make, move or remove a name.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Change, Plan, record};
use crate::linux::filter::CHANGING_OPEN;
use crate::linux::folder;
use crate::linux::stop::Stop;
use crate::{Error, FileId, FileKind, Name, Op, Result};

const HERE: u64 = libc::AT_FDCWD as u64;
const CROSSES_BORDER: &str = "one of its names is outside the folder, where nothing is recorded; record a folder that holds both";

/// A name is `None` if it lies outside the folder.
pub enum Call {
    /// One outside the folder. It takes a turn too, or another call could bring it inside.
    Elsewhere,
    Open {
        flags: i32,
    },
    Make {
        name: Name,
        path: PathBuf,
    },
    Link {
        file: Option<FileId>,
        name: Option<Name>,
    },
    Unlink {
        name: Name,
    },
    Rename {
        from: Option<Name>,
        to: Option<Name>,
        flags: u32,
    },
}

pub fn plan(stop: &mut Stop, number: i64) -> Result<Option<Plan>> {
    let [first, second, third, fourth, fifth, _] = stop.arguments();
    let path = |directory, address| stop.path(directory, address);
    let name = |path: &Path| stop.watched.name_at(stop.log, path);
    let make = |path: PathBuf| name(&path).map(|name| Call::Make { name, path });
    let unlink = |path: PathBuf| name(&path).map(|name| Call::Unlink { name });
    let rename = |from: PathBuf, to: PathBuf, flags: u64| {
        let (from, to) = (name(&from), name(&to));
        (from.is_some() || to.is_some()).then_some(Call::Rename {
            from,
            to,
            flags: flags as u32,
        })
    };
    let link = |from: PathBuf, to: PathBuf, flags: u64| {
        let follows = flags as i32 & (libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0;
        let metadata = if follows {
            fs::metadata(&from)
        } else {
            fs::symlink_metadata(&from)
        };
        let metadata = metadata
            .ok()
            .filter(|metadata| folder::kind_of(metadata).is_some())?;
        let (file, name) = (stop.watched.identify(stop.log, &from, &metadata), name(&to));
        (file.is_some() || name.is_some()).then_some(Call::Link { file, name })
    };
    let opened = match number {
        libc::SYS_open => Some((path(HERE, first), second)),
        libc::SYS_openat => Some((path(first, second), third)),
        libc::SYS_openat2 => Some((
            path(first, second),
            stop.process.read_word(third).unwrap_or(0),
        )),
        libc::SYS_creat => Some((path(HERE, first), (libc::O_CREAT | libc::O_TRUNC) as u64)),
        _ => None,
    };
    if let Some((path, flags)) = opened {
        return Ok(Some(plan_open(&path, flags as i32)));
    }
    let call = match number {
        libc::SYS_mkdir | libc::SYS_mknod => make(path(HERE, first)),
        libc::SYS_mkdirat | libc::SYS_mknodat => make(path(first, second)),
        libc::SYS_symlink => make(path(HERE, second)),
        libc::SYS_symlinkat => make(path(second, third)),
        libc::SYS_link => link(path(HERE, first), path(HERE, second), 0),
        libc::SYS_linkat => link(path(first, second), path(third, fourth), fifth),
        libc::SYS_unlink | libc::SYS_rmdir => unlink(path(HERE, first)),
        libc::SYS_unlinkat => unlink(path(first, second)),
        libc::SYS_rename => rename(path(HERE, first), path(HERE, second), 0),
        libc::SYS_renameat => rename(path(first, second), path(third, fourth), 0),
        libc::SYS_renameat2 => rename(path(first, second), path(third, fourth), fifth),
        _ => return Ok(None),
    };
    Ok(Some(Plan::Change(Change::Name(
        call.unwrap_or(Call::Elsewhere),
    ))))
}

fn plan_open(path: &Path, flags: i32) -> Plan {
    // Opening a FIFO waits for another process, which may be waiting for its turn.
    let is_special = fs::metadata(path).is_ok_and(|metadata| folder::kind_of(&metadata).is_none());
    let changes = flags & CHANGING_OPEN != 0 && flags & libc::O_PATH == 0;
    if changes && !is_special {
        Plan::Change(Change::Name(Call::Open { flags }))
    } else {
        Plan::Pass
    }
}

/// Records a call that has succeeded.
pub fn finish(stop: &mut Stop, call: Call, result: u64) -> Result<()> {
    // A name that the replay lacks is that of a socket or a FIFO.
    let file_at = |name: &Name| stop.log.state.names.get(name).copied();
    let op = match call {
        Call::Elsewhere => None,
        Call::Open { flags } => finish_open(stop, result, flags)?,
        Call::Make { name, path } => finish_make(stop, name, &path)?,
        Call::Unlink { name } => file_at(&name).map(|file| Op::Unlink { name, file }),
        Call::Link {
            file: Some(file),
            name: Some(name),
        } => Some(Op::Link { name, file }),
        Call::Link { .. } if stop.watched.pool.is_some() => None,
        Call::Rename {
            from: Some(from),
            to: Some(to),
            flags,
        } => {
            match (
                file_at(&from),
                file_at(&to),
                flags & !libc::RENAME_NOREPLACE,
            ) {
                // Between two names of one file, `rename` does nothing.
                (moved, replaced, _) if moved == replaced => None,
                (Some(file), Some(_), libc::RENAME_EXCHANGE) => {
                    Some(Op::Exchange { from, to, file })
                }
                (Some(file), _, 0) => Some(Op::Rename { from, to, file }),
                (None, Some(file), 0) => Some(Op::Unlink { name: to, file }),
                _ => {
                    return Err(stop.refuse(format!(
                        "no crash model covers its flags {flags:#x} on these files"
                    )));
                }
            }
        }
        Call::Link { .. } | Call::Rename { .. } => return Err(stop.refuse(CROSSES_BORDER)),
    };
    op.map_or(Ok(()), |op| record(stop, op))
}

/// The descriptor tells what was opened, through whatever symbolic links.
fn finish_open(stop: &mut Stop, descriptor: u64, flags: i32) -> Result<Option<Op>> {
    let Some(metadata) = stop
        .descriptor_metadata(descriptor)?
        .filter(fs::Metadata::is_file)
    else {
        return Ok(None);
    };
    let link = stop.descriptor_path(descriptor);
    let is_nameless = flags & libc::O_TMPFILE == libc::O_TMPFILE;
    if !is_nameless && let Some(file) = stop.watched.identify(stop.log, &link, &metadata) {
        return Ok((flags & libc::O_TRUNC != 0).then_some(Op::Truncate {
            file,
            size_bytes: 0,
        }));
    }
    let path = fs::read_link(link)?;
    let name = stop.watched.name_at(stop.log, &path);
    let Some(name) = name.filter(|_| is_nameless || metadata.nlink() > 0) else {
        return Ok(None);
    };
    let file = stop
        .watched
        .add(stop.log, &path, FileKind::Regular, &metadata, Vec::new())?;
    Ok((!is_nameless).then_some(Op::Create { name, file }))
}

fn finish_make(stop: &mut Stop, name: Name, path: &Path) -> Result<Option<Op>> {
    let (Some(directory), Some(last)) = (path.parent(), path.file_name()) else {
        unreachable!("the path of a name has both parts");
    };
    let path = directory
        .canonicalize()
        .map_err(Error::on(directory))?
        .join(last);
    let metadata = fs::symlink_metadata(&path).map_err(Error::on(&path))?;
    let Some(kind) = folder::kind_of(&metadata) else {
        return Ok(None);
    };
    let file = stop.watched.add(
        stop.log,
        &path,
        kind,
        &metadata,
        folder::contents(&path, kind)?,
    )?;
    Ok(Some(Op::Create { name, file }))
}
