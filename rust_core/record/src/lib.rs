//! Records what an unmodified program does to a persistent-memory pool, or to a folder.
//!
//! [`record`] runs the program as a child under ptrace and seccomp, which needs no privilege, and
//! returns a [`Recording`]. Recording needs Linux on x86-64; saved recordings open anywhere.
//! `docs/programs.md` has the method and its limits.

mod error;
mod format;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod linux;
mod recording;
mod replay;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use error::{Error, Result};
pub use recording::*;

/// What to watch.
#[derive(Clone, Debug)]
pub enum Target {
    /// A file that stands for persistent memory. It must exist, and keep its size.
    Pool(PathBuf),
    /// A folder, and all below it.
    Folder(PathBuf),
}

/// A program to record.
#[derive(Clone, Debug)]
pub struct Program {
    /// The program, which is looked up in `PATH`, and its arguments.
    pub command: Vec<OsString>,
    /// Its working directory, if not ours.
    pub directory: Option<PathBuf>,
    /// Variables to add to our environment.
    pub environment: Vec<(OsString, OsString)>,
    /// How long it may run.
    pub timeout: Option<Duration>,
    /// Makes this `fsync`, `fdatasync` or `msync` of the target, counted from 1, fail with `EIO`.
    pub fail_sync: Option<u64>,
}

impl Program {
    /// A program with no limit on its time, and no injected failure.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            directory: None,
            environment: Vec::new(),
            timeout: None,
            fail_sync: None,
        }
    }
}

/// Runs `program`, which really changes `target`, and returns what it did there.
///
/// `interrupted` is asked many times a second, on the calling thread, whether to give up. However
/// the call ends, so have all the program's processes. A recording is returned only if the program
/// succeeded, changed the target, and left exactly what replaying the recording leaves.
pub fn record(
    program: &Program,
    target: &Target,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Recording> {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    return linux::record(program, target, interrupted);
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    {
        let _ = (program, target, interrupted);
        Err(Error::Platform)
    }
}

/// Whether programs can be recorded here. The error says why not.
pub fn check_support() -> Result<()> {
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    return linux::check_support();
    #[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
    Err(Error::Platform)
}
