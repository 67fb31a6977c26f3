//! The system calls that the standard library lacks. All of the crate's `unsafe` is here.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::ptr;

use crate::{Error, Result};

/// The id of a thread or process.
pub type Pid = libc::pid_t;
/// A thread's general registers.
pub type Registers = libc::user_regs_struct;

/// The start of an XSAVE area, up to the end of the upper halves of `ymm0` to `ymm15`.
pub const XSAVE_BYTES: usize = 832;
const NT_X86_XSTATE: usize = 0x202;

/// Children are traced too, and all die with the tracer, however it dies.
const OPTIONS: c_int = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACESECCOMP
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT
    | libc::PTRACE_O_EXITKILL;

pub const PAGE_BYTES: u64 = 4096;

fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

/// A pseudo-terminal. As standard output, it makes most runtimes write each line at once.
pub struct Terminal {
    /// Closing it would hang the terminal up.
    _master: File,
    pub slave: File,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let master = options
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOCTTY)
            .open("/dev/ptmx")?;
        let flags = libc::O_WRONLY | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: the calls take no pointers, and the second returns a descriptor that is ours alone.
        let slave = unsafe {
            check(libc::unlockpt(master.as_raw_fd()))?;
            File::from_raw_fd(check(libc::ioctl(
                master.as_raw_fd(),
                libc::TIOCGPTPEER,
                flags,
            ))?)
        };
        Ok(Self {
            _master: master,
            slave,
        })
    }
}

/// All that the child needs, made beforehand, since it may not allocate after `fork`.
pub struct Launch {
    /// Never empty.
    pub arguments: Vec<CString>,
    pub environment: Vec<CString>,
    pub directory: Option<File>,
    pub terminal: Terminal,
    pub filter: Vec<libc::sock_filter>,
}

/// A child that the calling thread traces.
pub struct Child {
    pub pid: Pid,
    /// Holds a step and an `errno` if the child could not start the program.
    report: PipeReader,
}

const STEP_SECCOMP: u8 = 0;
const STEP_START: u8 = 1;

impl Child {
    /// Once the child has ended: whether it ever became the program.
    pub fn check_started(mut self, launch: &Launch) -> Result<()> {
        let mut report = [0; 2];
        if self.report.read(&mut report)? == 0 {
            return Ok(());
        }
        let source = io::Error::from_raw_os_error(report[1].into());
        Err(match report[0] {
            STEP_SECCOMP => Error::Forbidden {
                facility: "seccomp",
                source,
            },
            _ => Error::Start {
                program: launch.arguments[0].to_string_lossy().into_owned(),
                source,
            },
        })
    }
}

/// Starts the program. `std::process::Command` cannot: it waits for `exec`, and the tracer must
/// attach before that.
pub fn spawn(launch: &Launch) -> Result<Child> {
    let pointers = |texts: &[CString]| -> Vec<*const c_char> {
        texts
            .iter()
            .map(|text| text.as_ptr())
            .chain([ptr::null()])
            .collect()
    };
    let (arguments, environment) = (pointers(&launch.arguments), pointers(&launch.environment));
    let (attached, mut announce) = io::pipe()?;
    let (report, reporter) = io::pipe()?;
    // SAFETY: the child makes only system calls, on memory prepared above, and never returns. So it
    // needs no lock that another thread held. The pointer lists end in null and outlive the calls.
    let pid = unsafe {
        let pid = check(libc::fork())?;
        if pid == 0 {
            libc::close(announce.as_raw_fd());
            let step = become_program(launch, &arguments, &environment, attached.as_raw_fd());
            let failure = [step, *libc::__errno_location() as u8];
            libc::write(reporter.as_raw_fd(), failure.as_ptr().cast(), failure.len());
            libc::_exit(127);
        }
        pid
    };
    if let Err(source) = control(libc::PTRACE_SEIZE as c_uint, pid, OPTIONS) {
        kill(pid);
        wait()?;
        return Err(Error::Forbidden {
            facility: "ptrace",
            source,
        });
    }
    announce.write_all(&[1])?;
    Ok(Child { pid, report })
}

/// The child's side of `spawn`. It returns only on failure, with the step that failed.
///
/// # Safety
///
/// Both lists hold C strings and end in null.
unsafe fn become_program(
    launch: &Launch,
    arguments: &[*const c_char],
    environment: &[*const c_char],
    attached: RawFd,
) -> u8 {
    let filter = libc::sock_fprog {
        len: launch.filter.len() as u16,
        filter: launch.filter.as_ptr().cast_mut(),
    };
    let mut signals = MaybeUninit::uninit();
    // SAFETY: each pointer is to a live value of the type that its call takes, and the kernel only
    // reads the filter.
    unsafe {
        // In a session of its own, the program's `kill 0` cannot reach us, nor Ctrl-C reach it.
        libc::setsid();
        // Python ignores these two, and the program would inherit that.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::signal(libc::SIGXFSZ, libc::SIG_DFL);
        libc::sigemptyset(signals.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, signals.as_ptr(), ptr::null_mut());
        if libc::read(attached, [0_u8].as_mut_ptr().cast(), 1) != 1
            || launch
                .directory
                .as_ref()
                .is_some_and(|file| libc::fchdir(file.as_raw_fd()) != 0)
            || libc::dup2(launch.terminal.slave.as_raw_fd(), libc::STDOUT_FILENO) < 0
        {
            return STEP_START;
        }
        let mode = u64::from(libc::SECCOMP_MODE_FILTER);
        if libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) != 0
            || libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) != 0
        {
            return STEP_SECCOMP;
        }
        libc::execvpe(arguments[0], arguments.as_ptr(), environment.as_ptr());
    }
    STEP_START
}

/// The next stop or end of a tracee, as its id and wait status, or `None` if none is left.
/// The children of our other threads are left alone.
pub fn wait() -> io::Result<Option<(Pid, c_int)>> {
    let mut status = 0;
    loop {
        // SAFETY: `status` is a live integer.
        match check(unsafe { libc::waitpid(-1, &mut status, libc::__WALL | libc::__WNOTHREAD) }) {
            Ok(tid) => return Ok(Some((tid, status))),
            Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// The bitmap of the cores that a thread may run on. The calling thread is 0.
pub fn affinity(tid: Pid) -> io::Result<Vec<u8>> {
    let mut mask = vec![0_u8; size_of::<libc::cpu_set_t>()];
    // SAFETY: the kernel writes at most the given length, and needs no alignment.
    check(unsafe {
        libc::syscall(
            libc::SYS_sched_getaffinity,
            tid,
            mask.len(),
            mask.as_mut_ptr(),
        )
    })?;
    Ok(mask)
}

/// Keeps the calling thread, and the children that it goes on to make, on its present core.
pub fn stay_on_this_core() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    let core = check(unsafe { libc::sched_getcpu() })? as usize;
    let mut mask = vec![0_u8; core / 8 + 1];
    mask[core / 8] = 1 << (core % 8);
    // SAFETY: the kernel reads at most the given length, and needs no alignment.
    check(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, mask.len(), mask.as_ptr()) })?;
    Ok(())
}

/// Whether the calling thread traces `tid`, and has not yet been told of its end.
pub fn is_tracee(tid: Pid) -> bool {
    let mut info = MaybeUninit::uninit();
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: `info` has room for a `siginfo_t`.
    unsafe { libc::waitid(libc::P_PID, tid as libc::id_t, info.as_mut_ptr(), flags) == 0 }
}

/// Kills the process that has this thread, if it is still there.
pub fn kill(tid: Pid) {
    assert!(tid > 0, "any other number would reach many processes");
    // SAFETY: the call takes no pointers.
    unsafe { libc::kill(tid, libc::SIGKILL) };
}

/// How far a stopped thread is to run.
#[derive(Clone, Copy)]
pub enum Resume {
    Freely,
    ToReturnOfCall,
    OneInstruction,
    /// Stay stopped by job control, until `SIGCONT`.
    Listen,
}

/// Lets a stopped thread run, and delivers `signal` unless that is 0.
pub fn resume(tid: Pid, how: Resume, signal: c_int) -> io::Result<()> {
    let request = match how {
        Resume::Freely => libc::PTRACE_CONT,
        Resume::ToReturnOfCall => libc::PTRACE_SYSCALL,
        Resume::OneInstruction => libc::PTRACE_SINGLESTEP,
        Resume::Listen => libc::PTRACE_LISTEN,
    };
    control(request as c_uint, tid, signal)
}

/// A request whose data is a number.
fn control(request: c_uint, tid: Pid, data: c_int) -> io::Result<()> {
    // SAFETY: this module passes only requests that take no pointer.
    check(unsafe { libc::ptrace(request as _, tid, 0_usize, data as usize) }).map(drop)
}

/// A request that fills in a value.
///
/// # Safety
///
/// On success `request` writes exactly one `T`.
unsafe fn fetch<T>(request: c_uint, tid: Pid) -> io::Result<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the caller's promise.
    unsafe {
        check(libc::ptrace(request as _, tid, 0_usize, value.as_mut_ptr()))?;
        Ok(value.assume_init())
    }
}

pub fn registers(tid: Pid) -> io::Result<Registers> {
    // SAFETY: the request writes a `user_regs_struct`.
    unsafe { fetch(libc::PTRACE_GETREGS as c_uint, tid) }
}

pub fn set_registers(tid: Pid, registers: &Registers) -> io::Result<()> {
    // SAFETY: the request reads a `user_regs_struct`.
    check(unsafe { libc::ptrace(libc::PTRACE_SETREGS, tid, 0_usize, ptr::from_ref(registers)) })
        .map(drop)
}

/// The number that comes with a ptrace event: a thread's id, or the filter's data.
pub fn event_message(tid: Pid) -> io::Result<u64> {
    // SAFETY: the request writes an `unsigned long`.
    unsafe { fetch(libc::PTRACE_GETEVENTMSG as c_uint, tid) }
}

/// The code of the signal that a thread is stopped for, and its address if it is a fault.
pub fn signal_cause(tid: Pid) -> io::Result<(c_int, u64)> {
    // SAFETY: the request writes a whole `siginfo_t`, and any bits are a valid address.
    unsafe {
        let info: libc::siginfo_t = fetch(libc::PTRACE_GETSIGINFO as c_uint, tid)?;
        Ok((info.si_code, info.si_addr() as u64))
    }
}

/// The vector registers, in the standard XSAVE layout.
pub fn vector_registers(tid: Pid) -> io::Result<[u8; XSAVE_BYTES]> {
    let mut area = [0; XSAVE_BYTES];
    let mut vector = libc::iovec {
        iov_base: area.as_mut_ptr().cast::<c_void>(),
        iov_len: area.len(),
    };
    // SAFETY: the kernel writes no more than `vector` describes.
    check(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, tid, NT_X86_XSTATE, &raw mut vector) })?;
    Ok(area)
}
