//! Breakpoints on flushes, fences and locked instructions.

use super::instruction::{self, Fetched, INT3};
use super::step::step;
use super::{emit_fence, emit_flush, is_writable, stores};
use crate::linux::code::kinds;
use crate::linux::stop::Stop;
use crate::linux::sys;
use crate::{FenceKind, LINE_BYTES, ROOT, Result};

/// A locked instruction loses its breakpoint when it has had nothing to fence this often in a row.
/// Most belong to locks and counters, and to miss a fence can only cause a false alarm.
const MAX_IDLE_HITS: u32 = 100;

/// Sets the breakpoints in whatever code of the process lacks them.
pub fn set_breakpoints(stop: &mut Stop) -> Result<()> {
    stop.log.sites.read_map(stop.tid, &mut stop.process.code)?;
    for text in stop.process.code.texts.clone() {
        if stop.process.code.patched.contains(&text) {
            continue;
        }
        for (address, &byte) in stop.log.sites.binaries[text.binary].breakpoints() {
            let address = address.wrapping_add(text.bias);
            // The file that we decoded may not be the one that was mapped.
            if text.addresses.contains(&address)
                && stop
                    .process
                    .read(address, 1)
                    .is_ok_and(|found| found == [byte])
            {
                stop.process.write(address, &[INT3])?;
            }
        }
        stop.process.code.patched.push(text);
    }
    Ok(())
}

/// Handles an `int3` if it is ours, and returns whether it was.
pub fn on_breakpoint(stop: &mut Stop) -> Result<bool> {
    if instruction::replaced_byte(stop, stop.registers.rip - 1)?.is_none() {
        return Ok(false);
    }
    stop.registers.rip -= 1;
    let fetched = instruction::fetch(stop)?;
    let address = instruction::destination(&fetched.decoded, &stop.registers).unwrap_or(0);
    if let Some(kind) = kinds::flush_kind(&fetched.decoded) {
        let offset = stop
            .process
            .view_at(address)
            .map(|view| view.offset_of(address));
        if let Some(offset) = offset.filter(|&offset| offset < stop.log.size_bytes(ROOT)) {
            emit_flush(stop, kind, offset - offset % LINE_BYTES)?;
        }
    } else if let Some(kind) = kinds::fence_kind(&fetched.decoded) {
        if stop.thread.needs_fence || !stop.process.views.is_empty() {
            emit_fence(stop, kind)?;
        }
    } else if is_writable(stop, address) {
        return stores::perform(stop, &fetched, address);
    } else {
        return run_locked(stop, &fetched).map(|()| true);
    }
    // It need not run: the stop has fenced the thread, and a flush changes no value.
    stop.registers.rip = fetched.decoded.next_ip();
    sys::set_registers(stop.tid, &stop.registers)?;
    Ok(true)
}

/// Runs a locked instruction on other memory than the pool, which is a fence all the same.
fn run_locked(stop: &mut Stop, fetched: &Fetched) -> Result<()> {
    let registers = stop.registers;
    let idle_hits = stop.process.idle_hits.entry(registers.rip).or_default();
    *idle_hits = if stop.thread.needs_fence {
        0
    } else {
        *idle_hits + 1
    };
    let keeps_breakpoint = *idle_hits < MAX_IDLE_HITS;

    stop.process.write(registers.rip, &fetched.bytes[..1])?;
    let after = step(stop, &registers)?;
    if keeps_breakpoint {
        // This fails only if the process has died meanwhile.
        let _ = stop.process.write(registers.rip, &[INT3]);
    }
    match after {
        Some(after)
            if stop.thread.needs_fence
                && !instruction::is_failed_swap(&fetched.decoded, &after) =>
        {
            emit_fence(stop, FenceKind::Locked)
        }
        _ => Ok(()),
    }
}
