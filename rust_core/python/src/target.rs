//! Where a log lives, and who may use it: what `Wal` and the structures built on it share.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, RwLock};

use pmwal::internal::acquire;
use pmwal::{Medium, Options};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCFunction};

use crate::arguments::integer;
use crate::errors::{CLOSED, INVALID_ARGUMENT, LOCKED, to_py};
use crate::region::PyRegion;

const DEFAULT_CAPACITY_BYTES: usize = 1 << 26;

/// How many forks lie between the first process and this one.
static FORKS: AtomicU64 = AtomicU64::new(0);

/// How many calls of `_with_log_format_1` are under way. It is not per thread, since the code under
/// check may start threads.
static FORMAT_1_REPLAYS: AtomicU64 = AtomicU64::new(0);

/// Returns `call()`, during which every log that is created on a region has format 1. A saved
/// violation holds offsets and steps, so it replays only on logs of the format that it was found on.
#[pyfunction]
pub fn _with_log_format_1<'py>(call: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    struct Replay;
    impl Drop for Replay {
        fn drop(&mut self) {
            FORMAT_1_REPLAYS.fetch_sub(1, Relaxed);
        }
    }
    FORMAT_1_REPLAYS.fetch_add(1, Relaxed);
    let _also_on_a_panic = Replay;
    call.call0()
}

pub fn register(py: Python<'_>) -> PyResult<()> {
    let count = PyCFunction::new_closure(py, None, None, |_, _| _ = FORKS.fetch_add(1, Relaxed))?;
    let hooks = [("after_in_child", count)].into_py_dict(py)?;
    py.import("os")?
        .call_method("register_at_fork", (), Some(&hooks))?;
    Ok(())
}

/// A region, or a wrapper around one.
pub type Emulated = Arc<dyn Medium>;

/// The first argument of `create` and `open`.
pub enum Target {
    File(PathBuf),
    Region(Py<PyRegion>, Emulated),
}

impl FromPyObject<'_, '_> for Target {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(region) = value.cast::<PyRegion>() {
            let medium = region.get().medium()?;
            return Ok(Self::Region(region.to_owned().unbind(), medium));
        }
        let Ok(path) = value.py().import("os")?.call_method1("fsdecode", (value,)) else {
            let name = value.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "expected a path or a Region, not {name}"
            )));
        };
        path.extract().map(Self::File)
    }
}

impl Target {
    /// The size of a new log here. One on a region fills it.
    pub fn capacity(&self, given: Option<&Bound<'_, PyAny>>) -> PyResult<usize> {
        let what = "a capacity is a positive number of bytes";
        let given = given
            .map(|given| integer(given, &INVALID_ARGUMENT, what))
            .transpose()?;
        let Self::Region(_, medium) = self else {
            return Ok(given.unwrap_or(DEFAULT_CAPACITY_BYTES));
        };
        match (given, medium.size_bytes()) {
            (Some(given), size) if given != size => Err(INVALID_ARGUMENT.new_err(format!(
                "a log fills its region, which has {size} bytes; for {given}, pass region.slice(0, {given})"
            ))),
            (_, size) => Ok(size),
        }
    }

    /// The arguments `policy` and `flush_only`, for a log here.
    pub fn options(&self, policy: &str, flush_only: bool) -> PyResult<Options> {
        let format_1 = matches!(self, Self::Region(..)) && FORMAT_1_REPLAYS.load(Relaxed) > 0;
        let options = Options::new(policy.parse().map_err(to_py)?);
        Ok(options.flush_only(flush_only).format_1(format_1))
    }
}

/// Something open on a target. Threads use it side by side without the GIL, until one closes it.
pub struct Open<T> {
    value: RwLock<Option<T>>,
    region: Option<Py<PyRegion>>,
    forks: u64,
}

impl<T: Send + Sync> Open<T> {
    /// Runs `open` without the GIL.
    pub fn new(
        py: Python<'_>,
        target: Target,
        open: impl FnOnce(&Target) -> PyResult<T> + Send,
    ) -> PyResult<Self> {
        let value = RwLock::new(Some(py.detach(|| open(&target))?));
        let region = match target {
            Target::File(_) => None,
            Target::Region(region, _) => Some(region),
        };
        let forks = FORKS.load(Relaxed);
        Ok(Self {
            value,
            region,
            forks,
        })
    }

    fn require_usable(&self) -> PyResult<()> {
        match &self.region {
            Some(region) => region.get().region().map(drop),
            // The child shares the mapping and the lock, but has its own idea of where the log ends.
            None if self.forks != FORKS.load(Relaxed) => {
                Err(LOCKED
                    .new_err("this was opened before a fork, and belongs to the parent process"))
            }
            None => Ok(()),
        }
    }

    /// Runs `work` without the GIL.
    pub fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&T) -> R + Send) -> PyResult<R> {
        self.require_usable()?;
        let result = py.detach(|| {
            let value = acquire(|| self.value.read(), || self.value.try_read());
            value.as_ref().map(work)
        });
        result.ok_or_else(|| CLOSED.new_err("it has been closed"))
    }

    /// Waits for the calls under way, and runs `close` without the GIL, unless that has been done.
    pub fn close<R: Send>(
        &self,
        py: Python<'_>,
        close: impl FnOnce(T) -> R + Send,
    ) -> PyResult<Option<R>> {
        self.require_usable()?;
        Ok(py.detach(|| {
            let mut value = acquire(|| self.value.write(), || self.value.try_write());
            value.take().map(close)
        }))
    }
}
