//! Why there is no recording.

use std::env::consts::{ARCH, OS};
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

/// The result of recording, saving or loading.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no recording. Each message is fit to show to a user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("recording a program needs Linux on x86-64, and this is {OS} on {ARCH}")]
    Platform,
    #[error(
        "this system does not let us trace a child process: {facility}: {source}. Recording needs \
         ptrace and seccomp, which a container's profile, kernel.yama.ptrace_scope of 2 or more, \
         or a debugger that follows our children can deny"
    )]
    Forbidden {
        facility: &'static str,
        source: io::Error,
    },
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("cannot run {program:?}: {source}")]
    Start { program: String, source: io::Error },
    #[error("the program failed ({status}){}", last_words(last_output))]
    Failed {
        status: ExitStatus,
        last_output: String,
    },
    #[error("the program was still running after {0:?}, and was ended")]
    Timeout(Duration),
    #[error("the recording was interrupted")]
    Interrupted,
    #[error("the program changed nothing in {}, so there is nothing to check", .0.display())]
    NothingStored(PathBuf),
    #[error("cannot record {site}: {cause}")]
    Refused { site: String, cause: String },
    #[error(
        "replaying the recording does not give what the program left: {0}. Either another \
         process changed it, or the program did so in a way that the recorder does not see"
    )]
    Mismatch(String),
    #[error("too much to record: the limit is {limit} {unit}")]
    TooLarge { limit: u64, unit: &'static str },
    #[error("cannot follow the program: {0}")]
    Tracing(#[from] io::Error),
    #[error("{} is not a recording; `crashsim run --save` writes one", .0.display())]
    NotARecording(PathBuf),
    #[error("{} is a damaged recording: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} is a recording of version {found}, and this pmwal reads up to {known}", path.display())]
    NewerVersion {
        path: PathBuf,
        found: u32,
        known: u32,
    },
}

impl Error {
    /// For `map_err`: names the file that an operation failed on.
    pub(crate) fn on(path: &Path) -> impl Fn(io::Error) -> Self + Copy + '_ {
        move |source| Self::File {
            path: path.to_owned(),
            source,
        }
    }

    /// Fails if `amount` is beyond `limit`.
    pub(crate) fn check_limit(amount: u64, limit: u64, unit: &'static str) -> Result<()> {
        if amount > limit {
            return Err(Self::TooLarge { limit, unit });
        }
        Ok(())
    }
}

fn last_words(line: &str) -> String {
    match line {
        "" => String::new(),
        _ => format!("; its last output was {line:?}"),
    }
}
