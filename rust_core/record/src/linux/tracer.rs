//! The loop that waits for the program's threads, and hands each stop to the code that records it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use super::calls::{self, Change, Pending, Plan};
use super::code::Cause;
use super::events::EventLog;
use super::process::{self, Process, Thread};
use super::stop::Stop;
use super::sys::{self, Launch, Pid, Registers, Resume};
use super::watched::Watched;
use super::{filter, pool};
use crate::{Error, Result};

/// The stop signal at the return of a system call.
const CALL_RETURNED: c_int = libc::SIGTRAP | 0x80;

/// The program's processes, as far as another thread needs them in order to end them.
#[derive(Default)]
pub struct ProcessTree {
    members: Mutex<Members>,
    pub first_ended: OnceLock<Instant>,
}

#[derive(Default)]
struct Members {
    pids: HashSet<Pid>,
    are_killed: bool,
}

impl ProcessTree {
    /// Kills every process, and any that appears later.
    pub fn kill(&self) {
        let mut members = self.members();
        members.are_killed = true;
        members.pids.drain().for_each(sys::kill);
    }

    fn add(&self, pid: Pid) {
        let mut members = self.members();
        if members.are_killed {
            sys::kill(pid);
        } else {
            members.pids.insert(pid);
        }
    }

    fn members(&self) -> MutexGuard<'_, Members> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Tracer<'a> {
    tree: &'a ProcessTree,
    watched: &'a mut Watched,
    log: &'a mut EventLog,
    threads: HashMap<Pid, Thread>,
    processes: HashMap<Pid, Process>,
    /// The calls whose returns we wait for, by thread.
    pending: HashMap<Pid, Pending>,
    /// The thread whose call on the target is running. With two at once, the recorded order might
    /// not be the real one.
    turn: Option<Pid>,
    /// Threads that are stopped before a call, until the turn is free.
    waiting: VecDeque<Pid>,
    deferred: VecDeque<(Pid, c_int)>,
}

impl<'a> Tracer<'a> {
    pub fn new(tree: &'a ProcessTree, watched: &'a mut Watched, log: &'a mut EventLog) -> Self {
        Self {
            tree,
            watched,
            log,
            threads: HashMap::new(),
            processes: HashMap::new(),
            pending: HashMap::new(),
            turn: None,
            waiting: VecDeque::new(),
            deferred: VecDeque::new(),
        }
    }

    /// Runs the program until all its processes have ended, and returns the status of the first.
    pub fn run(mut self, launch: &Launch) -> Result<ExitStatus> {
        // The program and we take turns, which is three times as fast with no other core to wake.
        // Where this is refused, recording is only slower.
        let _ = sys::stay_on_this_core();
        let child = sys::spawn(launch)?;
        self.tree.add(child.pid);
        let status = self.follow(child.pid);
        if status.is_err() {
            self.kill_all()?;
        }
        child.check_started(launch)?;
        status
    }

    fn follow(&mut self, first: Pid) -> Result<ExitStatus> {
        let mut first_status = 0;
        while let Some((tid, status)) = self.next_status()? {
            if libc::WIFSTOPPED(status) {
                unless_killed(self.on_stop(tid, status))?;
            } else {
                self.forget(tid);
                if tid == first && self.tree.first_ended.set(Instant::now()).is_ok() {
                    first_status = status;
                }
            }
            while self.turn.is_none()
                && let Some(next) = self.waiting.pop_front()
            {
                unless_killed(self.on_call(next))?;
            }
        }
        Ok(ExitStatus::from_raw(first_status))
    }

    fn next_status(&mut self) -> Result<Option<(Pid, c_int)>> {
        match self.deferred.pop_front() {
            Some(status) => Ok(Some(status)),
            None => Ok(sys::wait()?),
        }
    }

    fn kill_all(&mut self) -> Result<()> {
        self.tree.kill();
        // A thread that is stopped on its way out is deaf to the signal.
        for &tid in self.threads.keys() {
            let _ = sys::resume(tid, Resume::Freely, 0);
        }
        while let Some((tid, status)) = self.next_status()? {
            if libc::WIFSTOPPED(status) {
                sys::kill(tid);
                let _ = sys::resume(tid, Resume::Freely, 0);
            }
        }
        Ok(())
    }

    fn on_stop(&mut self, tid: Pid, status: c_int) -> Result<()> {
        self.adopt(tid)?;
        let signal = libc::WSTOPSIG(status);
        match status >> 16 {
            0 if signal == CALL_RETURNED => self.on_return(tid)?,
            0 => return self.on_signal(tid, signal),
            libc::PTRACE_EVENT_SECCOMP => return self.on_call(tid),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => {
                return Ok(sys::resume(tid, Resume::Listen, 0)?);
            }
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                // The child's mappings must be copied before the parent changes them. If it ran
                // first and is gone again, there is nothing to adopt.
                let child = sys::event_message(tid)? as Pid;
                if sys::is_tracee(child) {
                    unless_killed(self.adopt(child))?;
                }
            }
            libc::PTRACE_EVENT_EXEC => self.on_exec(tid)?,
            libc::PTRACE_EVENT_EXIT => {
                // A thread that is killed in a call never returns from it, but its result is there.
                self.waiting.retain(|&other| other != tid);
                self.on_return(tid)?;
            }
            _ => {}
        }
        Ok(sys::resume(tid, Resume::Freely, 0)?)
    }

    /// Starts to keep track of a thread, if it is new.
    fn adopt(&mut self, tid: Pid) -> Result<()> {
        if self.threads.contains_key(&tid) {
            return Ok(());
        }
        let (pid, parent) = process::family(tid)?;
        if !self.processes.contains_key(&pid) {
            self.tree.add(pid);
            self.processes
                .insert(pid, Process::open(tid, self.processes.get(&parent))?);
        }
        self.threads.insert(
            tid,
            Thread {
                process: pid,
                ..Thread::default()
            },
        );
        Ok(())
    }

    fn forget(&mut self, tid: Pid) {
        self.threads.remove(&tid);
        self.pending.remove(&tid);
        self.waiting.retain(|&other| other != tid);
        self.turn.take_if(|holder| *holder == tid);
        // The thread whose id is the process's is reported last.
        self.processes.remove(&tid);
        self.tree.members().pids.remove(&tid);
    }

    fn on_exec(&mut self, pid: Pid) -> Result<()> {
        // Whichever thread called `exec` now has the process's id.
        let former = sys::event_message(pid)? as Pid;
        let number = self
            .threads
            .remove(&former)
            .and_then(|thread| thread.number);
        self.pending.retain(|&tid, _| tid != pid && tid != former);
        self.turn.take_if(|holder| *holder == pid);
        self.waiting.retain(|&other| other != pid);
        self.threads.insert(
            pid,
            Thread {
                process: pid,
                number,
                ..Thread::default()
            },
        );
        self.processes.insert(pid, Process::open(pid, None)?);
        Ok(())
    }

    fn on_call(&mut self, tid: Pid) -> Result<()> {
        // Until a call on a name is recorded, we cannot tell which files are the folder's.
        let running = self.turn.and_then(|holder| self.pending.get(&holder));
        if matches!(running, Some(Pending::Change(Change::Name(_)))) {
            self.waiting.push_back(tid);
            return Ok(());
        }
        let is_busy = self.turn.is_some();
        let mut stop = self.stop(tid)?;
        let plan = calls::plan(&mut stop, sys::event_message(tid)? == filter::FOREIGN)?;
        let takes_turn = matches!(&plan, Plan::Change(_));
        if takes_turn && is_busy {
            // It is planned afresh then, since the running call may change what it means.
            self.waiting.push_back(tid);
            return Ok(());
        }
        let pending = calls::begin(&mut stop, plan, is_busy)?;
        let is_followed = pending.is_some();
        self.pending.extend(pending.map(|call| (tid, call)));
        if takes_turn && is_followed {
            self.turn = Some(tid);
        }
        Ok(sys::resume(
            tid,
            if is_followed {
                Resume::ToReturnOfCall
            } else {
                Resume::Freely
            },
            0,
        )?)
    }

    fn on_return(&mut self, tid: Pid) -> Result<()> {
        // If the thread was killed meanwhile, this fails, and its call waits for its last stop.
        let registers = sys::registers(tid)?;
        if let Some(pending) = self.pending.remove(&tid) {
            calls::finish(&mut self.stop_with(tid, registers), pending)?;
        }
        self.turn.take_if(|holder| *holder == tid);
        Ok(())
    }

    fn on_signal(&mut self, tid: Pid, signal: c_int) -> Result<()> {
        let is_ours = self.watched.pool.is_some()
            && matches!(signal, libc::SIGSEGV | libc::SIGTRAP)
            && pool::on_signal(&mut self.stop(tid)?, signal)?;
        // A step that was cut short leaves the thread in another stop, which is still to be handled.
        if !self.deferred.iter().any(|&(other, _)| other == tid) {
            sys::resume(tid, Resume::Freely, if is_ours { 0 } else { signal })?;
        }
        Ok(())
    }

    fn stop(&mut self, tid: Pid) -> Result<Stop<'_>> {
        Ok(self.stop_with(tid, sys::registers(tid)?))
    }

    fn stop_with(&mut self, tid: Pid, registers: Registers) -> Stop<'_> {
        let thread = self
            .threads
            .get_mut(&tid)
            .expect("a thread is adopted at its first stop");
        Stop {
            tid,
            registers,
            process: self
                .processes
                .get_mut(&thread.process)
                .expect("a process outlives its threads"),
            thread,
            watched: self.watched,
            log: self.log,
            deferred: &mut self.deferred,
            cause: Cause::Call(registers.orig_rax as i64),
            site: None,
        }
    }
}

/// A stopped thread can be killed at any moment. That is no error: its end is reported next.
fn unless_killed(result: Result<()>) -> Result<()> {
    match result {
        Err(Error::Tracing(error)) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
        other => other,
    }
}
