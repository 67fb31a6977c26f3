//! The recorder itself. The tracer has a thread of its own, since ptrace ties a tracee to one
//! thread; the caller's thread watches the clock and asks about interruptions.

mod calls;
mod code;
mod events;
mod filter;
mod folder;
mod pool;
mod process;
mod stop;
#[allow(unsafe_code)]
mod sys;
mod tracer;
mod watched;

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, fs, io, panic, thread};

use crate::{Error, Op, Program, Recording, Result, Target};
use events::EventLog;
use tracer::{ProcessTree, Tracer};
use watched::Watched;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long other processes may outlive the first, as a server does that was just told to stop.
const GRACE: Duration = Duration::from_secs(5);
const MAX_QUOTED_CHARS: usize = 200;

/// Without these PMDK takes the pool for an ordinary file, or this machine's caches for durable,
/// and issues no flush.
const PMDK_VARIABLES: [(&str, &str); 3] = [
    ("PMEM_IS_PMEM_FORCE", "1"),
    ("PMEM_NO_FLUSH", "0"),
    ("PMEM2_FORCE_GRANULARITY", "CACHE_LINE"),
];

pub(crate) fn record(
    program: &Program,
    target: &Target,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Recording> {
    let is_pool = matches!(target, Target::Pool(_));
    let launch = prepare(program, is_pool)?;
    let (mut watched, mut log) = Watched::open(target, &launch.terminal, program.fail_sync)?;
    let status = supervise(
        &launch,
        &mut watched,
        &mut log,
        program.timeout,
        interrupted,
    )?;
    if !status.success() {
        return Err(Error::Failed {
            status,
            last_output: last_line(&log.recording.output()),
        });
    }
    watched.find_last_mapped_writes(&mut log)?;
    folder::compare(&watched.root, &log.state)?;
    let command = program
        .command
        .iter()
        .map(|word| word.to_string_lossy().into_owned());
    let recording = log.finish(command.collect());
    let changes = |op: &Op| {
        !matches!(
            op,
            Op::Output { .. } | Op::Sync { .. } | Op::Flush { .. } | Op::Fence { .. }
        )
    };
    if !recording.events.iter().any(|event| changes(&event.op)) {
        return Err(Error::NothingStored(watched.root));
    }
    Ok(recording)
}

/// Traces a shell that does nothing.
pub(crate) fn check_support() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = Program::new(["/bin/sh", "-c", ":"]);
    match record(
        &program,
        &Target::Folder(folder.path().to_owned()),
        &mut || false,
    ) {
        Err(Error::NothingStored(_)) => Ok(()),
        other => other.map(drop),
    }
}

fn prepare(program: &Program, is_pool: bool) -> Result<sys::Launch> {
    if program.command.is_empty() {
        return Err(Error::InvalidArgument(
            "there is no program to run".to_owned(),
        ));
    }
    let text = |text: &OsStr| {
        CString::new(text.as_bytes())
            .map_err(|_| Error::InvalidArgument(format!("{text:?} holds a NUL byte")))
    };
    let mut variables = BTreeMap::<OsString, OsString>::new();
    variables.extend(env::vars_os());
    if is_pool {
        variables.extend(PMDK_VARIABLES.map(|(name, value)| (name.into(), value.into())));
    }
    variables.extend(program.environment.iter().cloned());
    let variables = variables
        .into_iter()
        .map(|(name, value)| text(&[name, value].join("=".as_ref())));
    let directory = program.directory.as_deref();
    let directory = directory.map(|path| fs::File::open(path.join(".")).map_err(Error::on(path)));
    Ok(sys::Launch {
        arguments: program
            .command
            .iter()
            .map(|word| text(word))
            .collect::<Result<_>>()?,
        environment: variables.collect::<Result<_>>()?,
        directory: directory.transpose()?,
        terminal: sys::Terminal::open().map_err(Error::on("/dev/ptmx".as_ref()))?,
        filter: filter::compile(is_pool),
    })
}

/// Runs the tracer until the last process has ended, and returns the status of the first.
fn supervise(
    launch: &sys::Launch,
    watched: &mut Watched,
    log: &mut EventLog,
    timeout: Option<Duration>,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<ExitStatus> {
    let (tree, started) = (ProcessTree::default(), Instant::now());
    let (mut reason, mut has_leftovers) = (None, false);
    let (running, finished) = mpsc::channel::<()>();
    let status = thread::scope(|scope| {
        let tracer = thread::Builder::new()
            .name("tracer".to_owned())
            .spawn_scoped(scope, || {
                let _running = running;
                Tracer::new(&tree, watched, log).run(launch)
            })?;
        while finished.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            if reason.is_none() && interrupted() {
                reason = Some(Error::Interrupted);
            }
            if let Some(timeout) = timeout.filter(|&timeout| started.elapsed() > timeout) {
                reason.get_or_insert(Error::Timeout(timeout));
            }
            has_leftovers |= tree
                .first_ended
                .get()
                .is_some_and(|at| at.elapsed() > GRACE);
            if reason.is_some() || has_leftovers {
                tree.kill();
            }
        }
        io::Result::Ok(
            tracer
                .join()
                .unwrap_or_else(|payload| panic::resume_unwind(payload)),
        )
    })?;
    if has_leftovers {
        log.note(format!(
            "processes that outlived the program by {GRACE:?} were killed"
        ));
    }
    reason.map_or(status, Err)
}

fn last_line(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    let line = text.trim_end().lines().next_back().unwrap_or_default();
    line.chars().take(MAX_QUOTED_CHARS).collect()
}
