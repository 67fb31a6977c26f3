//! Records a pool. Its mappings are read-only, so a store faults, and the tracer makes it instead.
//! As the pool's only writer, the tracer sees the stores of all threads in their true order.
//! Flushes and fences do not fault, so each has a breakpoint.

mod fences;
mod instruction;
mod step;
mod stores;

use std::ffi::c_int;
use std::os::unix::fs::FileExt;

use super::stop::Stop;
use super::sys;
use crate::{FenceKind, FlushKind, LINE_BYTES, Op, ROOT, Result, SyncKind, WriteKind};
pub use fences::set_breakpoints;

/// The code of a fault on a page that is mapped, but forbids the access.
const SEGV_ACCERR: c_int = 2;

/// Handles a signal if the recorder caused it, and returns whether it did.
pub fn on_signal(stop: &mut Stop, signal: c_int) -> Result<bool> {
    match (signal, sys::signal_cause(stop.tid)?) {
        (libc::SIGTRAP, (libc::SI_KERNEL, _)) => fences::on_breakpoint(stop),
        (libc::SIGSEGV, (SEGV_ACCERR, address)) if is_writable(stop, address) => {
            let instruction = instruction::fetch(stop)?;
            stores::perform(stop, &instruction, address)
        }
        _ => Ok(false),
    }
}

/// Whether the program may store to the pool at this address.
fn is_writable(stop: &Stop, address: u64) -> bool {
    stop.process
        .view_at(address)
        .is_some_and(|view| view.is_writable)
}

/// Makes and records a store of the program's.
pub fn store(stop: &mut Stop, address: u64, data: &[u8], is_non_temporal: bool) -> Result<()> {
    let views = stop
        .process
        .views_in(&(address..address + data.len() as u64));
    let views: Vec<_> = views.into_iter().filter(|view| view.is_writable).collect();
    let sizes = views
        .iter()
        .map(|view| view.addresses.end - view.addresses.start);
    if sizes.sum::<u64>() < data.len() as u64 {
        return Err(stop.refuse("it stores across the edge of the pool's mapping"));
    }
    for view in views {
        let part =
            (view.addresses.start - address) as usize..(view.addresses.end - address) as usize;
        let (offset, data) = (view.offset, data[part].to_vec());
        if offset + data.len() as u64 > stop.log.size_bytes(ROOT) {
            return Err(stop.refuse(format!(
                "it stores beyond the end of the pool, at offset {offset}"
            )));
        }
        stop.watched
            .pool
            .as_ref()
            .expect("a pool is open")
            .write_all_at(&data, offset)?;
        emit_store(stop, offset, data, is_non_temporal)?;
    }
    Ok(())
}

fn emit_store(stop: &mut Stop, offset: u64, data: Vec<u8>, is_non_temporal: bool) -> Result<()> {
    if is_non_temporal {
        stop.thread.needs_fence = true;
        return stop.emit(Op::NtStore { offset, data });
    }
    let lines = offset - offset % LINE_BYTES..offset + data.len() as u64;
    stop.watched
        .dirty_lines
        .extend(lines.step_by(LINE_BYTES as usize));
    stop.emit(Op::Store { offset, data })
}

fn emit_flush(stop: &mut Stop, kind: FlushKind, offset: u64) -> Result<()> {
    stop.watched.dirty_lines.remove(&offset);
    stop.thread.needs_fence |= kind != FlushKind::Clflush;
    stop.emit(Op::Flush { kind, offset })
}

fn emit_fence(stop: &mut Stop, kind: FenceKind) -> Result<()> {
    stop.thread.needs_fence = false;
    stop.emit(Op::Fence { kind })
}

/// Records a file call on the pool as what the kernel does for it on DAX: a write stores, and a
/// sync flushes the dirty lines and fences.
pub fn record_call(stop: &mut Stop, op: Op) -> Result<()> {
    let pool_bytes = stop.log.size_bytes(ROOT);
    let synced = match op {
        Op::Write {
            offset, data, kind, ..
        } if offset + data.len() as u64 <= pool_bytes => {
            let lines = offset - offset % LINE_BYTES..offset + data.len() as u64;
            emit_store(stop, offset, data, false)?;
            (kind == WriteKind::Synced).then_some(lines)
        }
        Op::Truncate { size_bytes, .. } if size_bytes == pool_bytes => None,
        Op::Allocate {
            offset, size_bytes, ..
        } if offset + size_bytes <= pool_bytes => None,
        Op::Sync { ok: false, .. }
        | Op::Sync {
            kind: SyncKind::Writeback,
            ..
        } => None,
        Op::Sync {
            kind: SyncKind::Msync { offset, size_bytes },
            ..
        } => Some(offset..offset + size_bytes),
        Op::Sync { .. } => Some(0..pool_bytes),
        _ => {
            return Err(stop.refuse(format!(
                "it changes the pool's size from {pool_bytes} bytes; create the pool before \
                 recording, and have the program open it as it is"
            )));
        }
    };
    if let Some(range) = synced {
        for line in stop
            .watched
            .dirty_lines
            .range(range)
            .copied()
            .collect::<Vec<_>>()
        {
            emit_flush(stop, FlushKind::Clwb, line)?;
        }
        emit_fence(stop, FenceKind::Sfence)?;
    }
    Ok(())
}
