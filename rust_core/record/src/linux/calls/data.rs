//! Calls that change a file's data or length, and writes to standard output.

use std::fs;
use std::os::unix::fs::FileExt;

use libc::{
    FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE, FALLOC_FL_UNSHARE_RANGE, FALLOC_FL_ZERO_RANGE,
};

use super::{Change, Plan, record};
use crate::linux::stop::{Opened, Stop};
use crate::{FileId, Op, Result, WriteKind};

const RWF_NOAPPEND: i32 = 0x20;
/// The flags of `pwritev2` that we know: `RWF_HIPRI` to `RWF_NOSIGNAL`. `RWF_ATOMIC` is among
/// them, and its promise is ignored.
const KNOWN_WRITE_FLAGS: i32 = 0x1ff;
const IOVEC_BYTES: u64 = 16;

pub enum Call {
    /// The bytes are read back from the file, which serves every call that writes.
    Write {
        file: FileId,
        handle: fs::File,
        offset: u64,
        kind: WriteKind,
    },
    Truncate {
        file: FileId,
        size_bytes: u64,
    },
    Allocate {
        file: FileId,
        mode: i32,
        offset: u64,
        size_bytes: u64,
    },
}

pub fn plan(stop: &mut Stop, number: i64) -> Result<Option<Plan>> {
    let [first, second, third, fourth, _, sixth] = stop.arguments();
    let descriptor = match number {
        libc::SYS_write
        | libc::SYS_writev
        | libc::SYS_pwrite64
        | libc::SYS_pwritev
        | libc::SYS_pwritev2
        | libc::SYS_sendfile
        | libc::SYS_ioctl
        | libc::SYS_ftruncate
        | libc::SYS_fallocate => first,
        libc::SYS_copy_file_range | libc::SYS_splice => third,
        libc::SYS_truncate => return Ok(Some(plan_truncate(stop, first, second))),
        _ => return Ok(None),
    };
    let file = match stop.opened(descriptor)? {
        Opened::Other => return Ok(Some(Plan::Pass)),
        Opened::Output => return plan_output(stop, number).map(Some),
        Opened::Watched(file) => file,
    };
    let mut write = |offset, flags| plan_write(stop, descriptor, file, offset, flags);
    let call = match number {
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendfile => write(None, 0)?,
        libc::SYS_pwrite64 | libc::SYS_pwritev => write(Some(fourth), 0)?,
        libc::SYS_pwritev2 => write((fourth != u64::MAX).then_some(fourth), sixth as i32)?,
        libc::SYS_copy_file_range => {
            plan_write(stop, descriptor, file, stop.process.read_word(fourth), 0)?
        }
        libc::SYS_ftruncate => Call::Truncate {
            file,
            size_bytes: second,
        },
        libc::SYS_fallocate => Call::Allocate {
            file,
            mode: second as i32,
            offset: third,
            size_bytes: fourth,
        },
        libc::SYS_splice => {
            // It may wait for its pipe, whose writer may be waiting for its turn.
            stop.log.note("the program called splice on a recorded file, and was told that the file does not support it");
            return Ok(Some(Plan::Fail(libc::EINVAL)));
        }
        // Cloning a file, which many file systems refuse in just this way.
        _ => return Ok(Some(Plan::Fail(libc::EOPNOTSUPP))),
    };
    Ok(Some(Plan::Change(Change::Data(call))))
}

fn plan_truncate(stop: &Stop, path: u64, size_bytes: u64) -> Plan {
    let path = stop.path(libc::AT_FDCWD as u64, path);
    let file = fs::metadata(&path)
        .ok()
        .and_then(|found| stop.watched.identify(stop.log, &path, &found));
    file.map_or(Plan::Pass, |file| {
        Plan::Change(Change::Data(Call::Truncate { file, size_bytes }))
    })
}

fn plan_write(
    stop: &mut Stop,
    descriptor: u64,
    file: FileId,
    offset: Option<u64>,
    flags: i32,
) -> Result<Call> {
    if flags & !KNOWN_WRITE_FLAGS != 0 {
        return Err(stop.refuse(format!("its flags {flags:#x} are not understood")));
    }
    let (position, open_flags) = stop.descriptor_state(descriptor)?;
    let handle = stop.reopen(descriptor)?;
    // On Linux, `O_APPEND` overrides the offset of `pwrite` too.
    let appends = flags & libc::RWF_APPEND != 0
        || open_flags & libc::O_APPEND != 0 && flags & RWF_NOAPPEND == 0;
    let offset = if appends {
        handle.metadata()?.len()
    } else {
        offset.unwrap_or(position)
    };
    // `O_SYNC` includes the bit of `O_DSYNC`.
    let is_synced =
        open_flags & libc::O_DSYNC != 0 || flags & (libc::RWF_SYNC | libc::RWF_DSYNC) != 0;
    let kind = if is_synced {
        WriteKind::Synced
    } else {
        WriteKind::Plain
    };
    Ok(Call::Write {
        file,
        handle,
        offset,
        kind,
    })
}

fn plan_output(stop: &mut Stop, number: i64) -> Result<Plan> {
    let [_, address, count, offset, ..] = stop.arguments();
    let parts = match number {
        libc::SYS_write => Some(vec![(address, count)]),
        libc::SYS_pwritev2 if offset != u64::MAX => return Ok(Plan::Pass),
        libc::SYS_writev | libc::SYS_pwritev2 if count <= libc::UIO_MAXIOV as u64 => {
            let vectors = (0..count).map(|index| address.wrapping_add(index * IOVEC_BYTES));
            let word = |at| stop.process.read_word(at);
            vectors
                .map(|at| Some((word(at)?, word(at.wrapping_add(8))?)))
                .collect()
        }
        // Their callers fall back to `write`, since many files answer so.
        libc::SYS_sendfile | libc::SYS_splice => return Ok(Plan::Fail(libc::EINVAL)),
        // The rest fail on a terminal.
        _ => return Ok(Plan::Pass),
    };
    let Some(parts) = parts else {
        return Ok(Plan::Fail(libc::EFAULT));
    };
    stop.log
        .check_room(parts.iter().fold(0, |sum, part| part.1.saturating_add(sum)))?;
    let parts = parts
        .into_iter()
        .map(|(address, size_bytes)| stop.process.read(address, size_bytes));
    Ok(match parts.collect::<std::io::Result<Vec<_>>>() {
        Ok(parts) => Plan::Output(parts.concat()),
        Err(_) => Plan::Fail(libc::EFAULT),
    })
}

pub fn finish(stop: &mut Stop, call: Call, result: Result<u64, i32>) -> Result<()> {
    match (call, result) {
        (_, Err(libc::EIO)) => {
            Err(stop.refuse("it met an I/O error, after which the file's contents are not known"))
        }
        (_, Err(_)) | (Call::Write { .. }, Ok(0)) => Ok(()),
        (
            Call::Write {
                file,
                handle,
                offset,
                kind,
            },
            Ok(size_bytes),
        ) => {
            stop.log.check_room(size_bytes)?;
            let mut data = vec![0; size_bytes as usize];
            handle.read_exact_at(&mut data, offset)?;
            record(
                stop,
                Op::Write {
                    file,
                    offset,
                    data,
                    kind,
                },
            )
        }
        (Call::Truncate { file, size_bytes }, Ok(_)) => {
            record(stop, Op::Truncate { file, size_bytes })
        }
        (
            Call::Allocate {
                file,
                mode,
                offset,
                size_bytes,
            },
            Ok(_),
        ) => finish_allocate(stop, file, mode, offset, size_bytes),
    }
}

fn finish_allocate(
    stop: &mut Stop,
    file: FileId,
    mode: i32,
    offset: u64,
    size_bytes: u64,
) -> Result<()> {
    match mode & !FALLOC_FL_KEEP_SIZE {
        0 | FALLOC_FL_UNSHARE_RANGE => {}
        FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE => {
            let zeroed_bytes = size_bytes.min(stop.log.size_bytes(file).saturating_sub(offset));
            if zeroed_bytes > 0 {
                let data = vec![0; zeroed_bytes as usize];
                record(
                    stop,
                    Op::Write {
                        file,
                        offset,
                        data,
                        kind: WriteKind::Plain,
                    },
                )?;
            }
        }
        _ => return Err(stop.refuse(format!("no crash model covers its mode {mode:#x}"))),
    }
    if mode & FALLOC_FL_KEEP_SIZE == 0 {
        record(
            stop,
            Op::Allocate {
                file,
                offset,
                size_bytes,
            },
        )?;
    }
    Ok(())
}
