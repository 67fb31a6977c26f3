//! Calls that make something durable, or seem to.

use std::os::unix::fs::MetadataExt;

use super::{Change, Plan, record};
use crate::linux::process::pages;
use crate::linux::stop::{Opened, Stop};
use crate::{FileId, Op, ROOT, Result, SyncKind};

/// What one call syncs. An `msync` may span several mappings.
pub struct Call(Vec<(FileId, SyncKind)>);

pub fn plan(stop: &mut Stop, number: i64) -> Result<Option<Plan>> {
    let [first, second, third, ..] = stop.arguments();
    let mut of_descriptor = |kind| -> Result<Vec<_>> {
        Ok(match stop.opened(first)? {
            Opened::Watched(file) => vec![(file, kind)],
            _ => Vec::new(),
        })
    };
    let syncs = match number {
        libc::SYS_fsync => of_descriptor(SyncKind::Fsync)?,
        libc::SYS_fdatasync => of_descriptor(SyncKind::Fdatasync)?,
        libc::SYS_sync_file_range => of_descriptor(SyncKind::Writeback)?,
        libc::SYS_sync => vec![(ROOT, SyncKind::Everything)],
        libc::SYS_syncfs => match stop.descriptor_metadata(first)? {
            Some(metadata) if metadata.dev() == stop.watched.device => {
                vec![(ROOT, SyncKind::Everything)]
            }
            _ => Vec::new(),
        },
        libc::SYS_msync => {
            let views = stop.process.views_in(&pages(first, second)).into_iter();
            // The kernel treats a mapping of a file that is open only for reading as private.
            let syncs = views.map(|view| match third as i32 & libc::MS_SYNC {
                libc::MS_SYNC if view.handle.is_some() => {
                    let size_bytes = view.addresses.end - view.addresses.start;
                    (
                        view.file,
                        SyncKind::Msync {
                            offset: view.offset,
                            size_bytes,
                        },
                    )
                }
                _ => (view.file, SyncKind::Writeback),
            });
            syncs.collect()
        }
        _ => return Ok(None),
    };
    Ok(Some(if syncs.is_empty() {
        Plan::Pass
    } else {
        Plan::Change(Change::Sync(Call(syncs)))
    }))
}

/// Counts a sync, and says whether it is the one that the user wants to fail.
pub fn is_to_fail(stop: &mut Stop, call: &Call) -> bool {
    let counts = call
        .0
        .iter()
        .any(|(_, kind)| !matches!(kind, SyncKind::Writeback | SyncKind::Everything));
    let remaining = &mut stop.watched.syncs_to_failure;
    if counts {
        *remaining = remaining.and_then(|count| count.checked_sub(1));
    }
    counts && *remaining == Some(0)
}

pub fn finish(stop: &mut Stop, call: Call, result: Result<u64, i32>) -> Result<()> {
    // With any other error the call never tried to write, and so marked nothing clean.
    if let Ok(_) | Err(libc::EIO | libc::ENOSPC | libc::EDQUOT | libc::EROFS) = result {
        for (file, kind) in call.0 {
            record(
                stop,
                Op::Sync {
                    file,
                    kind,
                    ok: result.is_ok(),
                },
            )?;
        }
    }
    Ok(())
}
