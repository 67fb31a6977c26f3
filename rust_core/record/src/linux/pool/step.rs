//! Lets a stopped thread run one instruction.

use crate::Result;
use crate::linux::stop::Stop;
use crate::linux::sys::{self, Registers, Resume};

/// Runs one instruction from `registers`, and returns the registers after it. If a signal comes
/// first, it returns `None`: the thread is then back at `stop.registers`, and the signal deferred.
pub fn step(stop: &mut Stop, registers: &Registers) -> Result<Option<Registers>> {
    sys::set_registers(stop.tid, registers)?;
    sys::resume(stop.tid, Resume::OneInstruction, 0)?;
    // Waiting for this thread alone could hang: the end of a process's first thread is reported
    // only after those of the others.
    while let Some((tid, status)) = sys::wait()? {
        if tid != stop.tid {
            stop.deferred.push_back((tid, status));
            continue;
        }
        let (is_stopped, event) = (libc::WIFSTOPPED(status), status >> 16);
        if is_stopped && event == libc::PTRACE_EVENT_STOP {
            // Job control may come between the instruction and its trap.
            sys::resume(tid, Resume::OneInstruction, 0)?;
            continue;
        }
        let is_signal = is_stopped && event == 0;
        if is_signal
            && libc::WSTOPSIG(status) == libc::SIGTRAP
            && sys::signal_cause(tid)?.0 == libc::TRAP_TRACE
        {
            return Ok(Some(sys::registers(tid)?));
        }
        stop.deferred.push_back((tid, status));
        if is_signal {
            sys::set_registers(tid, &stop.registers)?;
        }
        break;
    }
    Ok(None)
}
