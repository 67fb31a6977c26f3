//! Recordings of unmodified programs, for `crashsim run` and `sim cost`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pmwal_record::{
    Error, FenceKind, FileId, FileKind, FlushKind, LINE_BYTES, Name, Op, Program, ROOT, Site,
    SyncKind, Target, WriteKind,
};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors::{self, CHECK_ERROR, INVALID_ARGUMENT, NEWER_VERSION};

fn to_py(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::File { path, source } => errors::to_py(pmwal::Error::File { path, source }),
        Error::InvalidArgument(_)
        | Error::Start { .. }
        | Error::NotARecording(_)
        | Error::Damaged { .. } => INVALID_ARGUMENT.new_err(message),
        Error::NewerVersion { .. } => NEWER_VERSION.new_err(message),
        _ => CHECK_ERROR.new_err(message),
    }
}

/// Why programs cannot be recorded here, or None if they can.
#[pyfunction]
fn _why_not_recordable(py: Python<'_>) -> Option<String> {
    py.detach(pmwal_record::check_support)
        .err()
        .map(|error| error.to_string())
}

/// Runs `command`, and returns what it did to `pool` or to `folder`, which it really changes.
///
/// `env` is added to our environment. `fail_sync` makes that sync, counted from 1, fail with EIO.
/// Raises CheckError if no verdict may rest on the run.
#[pyfunction]
#[pyo3(signature = (command, *, pool=None, folder=None, timeout=None, cwd=None, env=None, fail_sync=None))]
#[allow(clippy::too_many_arguments, reason = "Python passes them by keyword")]
fn _record_program(
    py: Python<'_>,
    command: Vec<PathBuf>,
    pool: Option<PathBuf>,
    folder: Option<PathBuf>,
    timeout: Option<f64>,
    cwd: Option<PathBuf>,
    env: Option<HashMap<OsString, OsString>>,
    fail_sync: Option<u64>,
) -> PyResult<Recording> {
    let target = match (pool, folder) {
        (Some(pool), None) => Target::Pool(pool),
        (None, Some(folder)) => Target::Folder(folder),
        _ => return Err(INVALID_ARGUMENT.new_err("give either a pool or a folder")),
    };
    if let Some(seconds) = timeout.filter(|seconds| seconds.is_nan() || *seconds <= 0.0) {
        return Err(
            INVALID_ARGUMENT.new_err(format!("the timeout is {seconds}, but must be above 0"))
        );
    }
    let program = Program {
        directory: cwd,
        environment: env.into_iter().flatten().collect(),
        // One that is too long to represent is none.
        timeout: timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
        fail_sync,
        ..Program::new(command)
    };
    let mut signal = Ok(());
    let result = py.detach(|| {
        pmwal_record::record(&program, &target, &mut || {
            signal = Python::attach(|py| py.check_signals());
            signal.is_err()
        })
    });
    signal?;
    Ok(Recording(Arc::new(result.map_err(to_py)?)))
}

/// One run of a program: the state that it started from, and its events in order.
#[pyclass(frozen, name = "_Recording", module = "rust_core")]
pub struct Recording(pub Arc<pmwal_record::Recording>);

#[pymethods]
impl Recording {
    /// Reads a saved recording.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        let recording = py.detach(|| pmwal_record::Recording::load(&path));
        Ok(Self(Arc::new(recording.map_err(to_py)?)))
    }

    /// Writes the recording to `path`, which is replaced whole or not at all.
    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.save(&path)).map_err(to_py)
    }

    #[getter]
    fn kind(&self) -> &'static str {
        if self.0.is_pool() { "pool" } else { "folder" }
    }

    #[getter]
    fn command(&self) -> Vec<String> {
        self.0.command.clone()
    }

    /// What a verdict on this recording must mention.
    #[getter]
    fn notes(&self) -> Vec<String> {
        self.0.notes.clone()
    }

    /// All that the program wrote to its standard output.
    fn output(&self) -> Vec<u8> {
        self.0.output()
    }

    /// Every file as it began, by number. The first is the pool, or the folder itself.
    fn files(&self) -> Vec<RecordedFile> {
        (0..self.0.files.len())
            .map(|index| RecordedFile(self.0.clone(), index))
            .collect()
    }

    /// The names at the start, as (directory, name, file). Parents come first.
    fn names(&self) -> Vec<(FileId, OsString, FileId)> {
        let names = self.0.names.iter().map(|(name, file)| (entry(name), *file));
        names
            .map(|((directory, name), file)| (directory, name, file))
            .collect()
    }

    fn events(&self) -> Vec<Event> {
        (0..self.0.events.len())
            .map(|index| Event(self.0.clone(), index))
            .collect()
    }
}

fn entry(name: &Name) -> (FileId, OsString) {
    (name.directory, OsString::from_vec(name.name.clone()))
}

/// A file as it began. One that the program created begins empty.
#[pyclass(frozen, name = "_RecordedFile", module = "rust_core")]
struct RecordedFile(Arc<pmwal_record::Recording>, usize);

impl RecordedFile {
    fn get(&self) -> &pmwal_record::File {
        &self.0.files[self.1]
    }
}

#[pymethods]
impl RecordedFile {
    #[getter]
    fn kind(&self) -> &'static str {
        match self.get().kind {
            FileKind::Regular => "file",
            FileKind::Directory => "directory",
            FileKind::Symlink => "symlink",
        }
    }

    #[getter]
    fn mode(&self) -> u32 {
        self.get().mode
    }

    /// Its first path within the folder, for messages.
    #[getter]
    fn path(&self) -> &str {
        &self.get().path
    }

    #[getter]
    fn size_bytes(&self) -> usize {
        self.get().data.len()
    }

    /// A copy of the contents, or the target of a symbolic link.
    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.get().data)
    }
}

/// One step of one thread: an [`Op`], with its fields flattened. Those that it lacks are empty.
#[pyclass(frozen, name = "_Event", module = "rust_core")]
struct Event(Arc<pmwal_record::Recording>, usize);

impl Event {
    fn op(&self) -> &Op {
        &self.0.events[self.1].op
    }

    fn site(&self) -> &Site {
        &self.0.sites[self.0.events[self.1].site as usize]
    }
}

#[pymethods]
impl Event {
    #[getter]
    fn kind(&self) -> &'static str {
        match self.op() {
            Op::Output { .. } => "output",
            Op::Store { .. } => "store",
            Op::NtStore { .. } => "ntstore",
            Op::Flush { kind, .. } => match kind {
                FlushKind::Clflush => "clflush",
                FlushKind::Clflushopt => "clflushopt",
                FlushKind::Clwb => "clwb",
            },
            Op::Fence { kind } => match kind {
                FenceKind::Sfence => "sfence",
                FenceKind::Mfence => "mfence",
                FenceKind::Locked => "locked",
            },
            Op::Write { kind, .. } => match kind {
                WriteKind::Plain => "write",
                WriteKind::Synced => "write_sync",
                WriteKind::Mapped => "mapped_write",
            },
            Op::Truncate { .. } => "truncate",
            Op::Allocate { .. } => "allocate",
            Op::Create { .. } => "create",
            Op::Link { .. } => "link",
            Op::Unlink { .. } => "unlink",
            Op::Rename { .. } => "rename",
            Op::Exchange { .. } => "exchange",
            Op::Sync { kind, .. } => match kind {
                SyncKind::Fsync => "fsync",
                SyncKind::Fdatasync => "fdatasync",
                SyncKind::Msync { .. } => "msync",
                SyncKind::Everything => "sync",
                SyncKind::Writeback => "writeback",
            },
        }
    }

    #[getter]
    fn thread(&self) -> u32 {
        self.0.events[self.1].thread
    }

    /// The system call or the instruction.
    #[getter]
    fn call(&self) -> &str {
        &self.site().call
    }

    /// The user's frame, as "app.c:42 in update", or "" if none is known.
    #[getter]
    fn r#where(&self) -> String {
        self.site()
            .frames
            .first()
            .map(ToString::to_string)
            .unwrap_or_default()
    }

    /// The user's frame and its callers.
    #[getter]
    fn stack(&self) -> Vec<String> {
        self.site().frames.iter().map(ToString::to_string).collect()
    }

    #[getter]
    fn file(&self) -> FileId {
        match *self.op() {
            Op::Write { file, .. }
            | Op::Truncate { file, .. }
            | Op::Allocate { file, .. }
            | Op::Create { file, .. }
            | Op::Link { file, .. }
            | Op::Unlink { file, .. }
            | Op::Rename { file, .. }
            | Op::Exchange { file, .. }
            | Op::Sync { file, .. } => file,
            _ => ROOT,
        }
    }

    #[getter]
    fn offset(&self) -> u64 {
        match *self.op() {
            Op::Store { offset, .. }
            | Op::NtStore { offset, .. }
            | Op::Flush { offset, .. }
            | Op::Write { offset, .. }
            | Op::Allocate { offset, .. }
            | Op::Sync {
                kind: SyncKind::Msync { offset, .. },
                ..
            } => offset,
            _ => 0,
        }
    }

    #[getter]
    fn size_bytes(&self) -> u64 {
        match *self.op() {
            Op::Flush { .. } => LINE_BYTES,
            Op::Truncate { size_bytes, .. }
            | Op::Allocate { size_bytes, .. }
            | Op::Sync {
                kind: SyncKind::Msync { size_bytes, .. },
                ..
            } => size_bytes,
            _ => self.op().data().len() as u64,
        }
    }

    #[getter]
    fn data<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.op().data())
    }

    /// The name that is made, removed or moved, as (directory, name).
    #[getter]
    fn name(&self) -> Option<(FileId, OsString)> {
        match self.op() {
            Op::Create { name, .. }
            | Op::Link { name, .. }
            | Op::Unlink { name, .. }
            | Op::Rename { from: name, .. }
            | Op::Exchange { from: name, .. } => Some(entry(name)),
            _ => None,
        }
    }

    /// The name that the file moves to.
    #[getter]
    fn to(&self) -> Option<(FileId, OsString)> {
        match self.op() {
            Op::Rename { to, .. } | Op::Exchange { to, .. } => Some(entry(to)),
            _ => None,
        }
    }

    /// False for a sync that failed.
    #[getter]
    fn ok(&self) -> bool {
        !matches!(self.op(), Op::Sync { ok: false, .. })
    }

    fn __repr__(&self) -> String {
        format!(
            "<{} by thread {}: {} at {:?}>",
            self.kind(),
            self.thread(),
            self.call(),
            self.r#where()
        )
    }
}

/// Adds the recorder to the module.
pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_record_program, module)?)?;
    module.add_function(wrap_pyfunction!(_why_not_recordable, module)?)?;
    module.add_class::<Recording>()?;
    module.add_class::<RecordedFile>()?;
    module.add_class::<Event>()
}
