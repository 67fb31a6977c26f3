//! System calls. Each is planned before it runs, from its arguments, and recorded when it returns.

mod data;
mod memory;
mod names;
mod syncs;

use super::code::Cause;
use super::filter::FIRST_UNKNOWN_CALL;
use super::stop::Stop;
use super::{pool, sys};
use crate::{Op, Result};

/// The bit that marks a call of the x32 ABI.
const X32: i64 = 0x4000_0000;

/// What to do with a call that is about to run.
pub enum Plan {
    /// Let it run, unseen.
    Pass,
    /// Do not run it, and return this error.
    Fail(i32),
    /// Record these bytes as output. The terminal never gets them, so it cannot fill or alter them.
    Output(Vec<u8>),
    /// Run it while no other call changes the target, and record what it did. Making this plan
    /// must have no effect, since it may be made again.
    Change(Change),
    /// Run it with these arguments, and see its result.
    Follow(memory::Call, [u64; 6]),
}

pub enum Change {
    Data(data::Call),
    Name(names::Call),
    Sync(syncs::Call),
}

/// A call whose return we wait for.
pub enum Pending {
    Change(Change),
    /// With the arguments as the program gave them.
    Memory(memory::Call, [u64; 6]),
}

pub fn plan(stop: &mut Stop, is_foreign: bool) -> Result<Plan> {
    let number = stop.registers.orig_rax as i64;
    if is_foreign || (X32..2 * X32).contains(&number) {
        stop.cause = Cause::Call(X32);
        return Err(stop.refuse("it is a 32-bit call, and only those of x86-64 are understood"));
    }
    if number >= FIRST_UNKNOWN_CALL {
        return Ok(Plan::Follow(memory::Call::Unknown, stop.arguments()));
    }
    if matches!(number, libc::SYS_io_uring_setup | libc::SYS_io_setup) {
        stop.log.note("the program asked for io_uring or kernel AIO, which bypass the recorder, and was told that there is none");
        return Ok(Plan::Fail(libc::ENOSYS));
    }
    if number == libc::SYS_sched_getaffinity {
        return Ok(Plan::Follow(memory::Call::Affinity, stop.arguments()));
    }
    for plan in [data::plan, syncs::plan, names::plan, memory::plan] {
        if let Some(plan) = plan(stop, number)? {
            return Ok(plan);
        }
    }
    // A filter of the program's own has stopped it, and without us the call would fail like this.
    Ok(Plan::Fail(libc::ENOSYS))
}

/// Carries out a plan up to where the call runs. `is_busy` says that another is changing the target.
/// Returns the call if its return is to be seen.
pub fn begin(stop: &mut Stop, plan: Plan, is_busy: bool) -> Result<Option<Pending>> {
    // A running write would be mistaken for stores to a mapping.
    if matches!(plan, Plan::Output(_) | Plan::Change(_)) && !is_busy {
        for op in stop.watched.find_mapped_writes(stop.log)? {
            stop.emit(op)?;
        }
    }
    match plan {
        Plan::Pass => {}
        Plan::Fail(errno) => answer(stop, (-errno).into())?,
        Plan::Output(data) => {
            let size_bytes = data.len() as i64;
            if size_bytes > 0 {
                stop.emit(Op::Output { data })?;
            }
            answer(stop, size_bytes)?;
        }
        Plan::Change(Change::Sync(call)) if syncs::is_to_fail(stop, &call) => {
            syncs::finish(stop, call, Err(libc::EIO))?;
            answer(stop, (-libc::EIO).into())?;
        }
        Plan::Change(change) => return Ok(Some(Pending::Change(change))),
        Plan::Follow(call, arguments) => {
            let original = stop.arguments();
            if let memory::Call::Borrow { .. } = call {
                stop.registers.orig_rax = libc::SYS_mmap as u64;
            }
            stop.set_arguments(arguments);
            sys::set_registers(stop.tid, &stop.registers)?;
            return Ok(Some(Pending::Memory(call, original)));
        }
    }
    Ok(None)
}

/// Records a call that has run.
pub fn finish(stop: &mut Stop, pending: Pending) -> Result<()> {
    let result = match stop.registers.rax as i64 {
        error @ -4095..0 => Err(-error as i32),
        value => Ok(value as u64),
    };
    match (pending, result) {
        (Pending::Change(Change::Data(call)), _) => data::finish(stop, call, result),
        (Pending::Change(Change::Sync(call)), _) => syncs::finish(stop, call, result),
        (Pending::Change(Change::Name(call)), Ok(value)) => names::finish(stop, call, value),
        (Pending::Change(Change::Name(_)), Err(_)) => Ok(()),
        (Pending::Memory(call, arguments), _) => {
            // Compiled code relies on the kernel to leave these registers as they were.
            stop.set_arguments(arguments);
            memory::finish(stop, call, result)?;
            Ok(sys::set_registers(stop.tid, &stop.registers)?)
        }
    }
}

/// Records what a call did to a file, in the terms of the target.
fn record(stop: &mut Stop, op: Op) -> Result<()> {
    match stop.watched.pool {
        Some(_) => pool::record_call(stop, op),
        None => stop.emit(op),
    }
}

/// Makes the call return `result` without running.
fn answer(stop: &mut Stop, result: i64) -> Result<()> {
    (stop.registers.orig_rax, stop.registers.rax) = (u64::MAX, result as u64);
    Ok(sys::set_registers(stop.tid, &stop.registers)?)
}
