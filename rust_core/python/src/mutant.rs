//! A medium that leaves out one of the log's flushes or fences, for `crashsim mutants`.
//!
//! The log itself is unchanged: the medium knows a call by the source file that makes it.

use std::io;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use pmwal::{Durability, Medium};
use pyo3::prelude::*;

use crate::errors::INVALID_ARGUMENT;
use crate::region::PyRegion;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_calling, module)?)?;
    module.add_function(wrap_pyfunction!(_without, module)?)
}

/// The same memory, on which a log's `call` from `file` goes wrong: a "flush" or a "fence" does
/// nothing, and an "ntstore" goes through the cache. With `turn`, only the first (0) or the second
/// (1) of each pair of such calls does.
#[pyfunction]
#[pyo3(signature = (region, file, call, turn = None))]
fn _without(
    region: &PyRegion,
    file: PathBuf,
    call: &str,
    turn: Option<usize>,
) -> PyResult<PyRegion> {
    let call = match call {
        "flush" => Call::Flush,
        "fence" => Call::Fence,
        "ntstore" => Call::NtStore,
        _ => return Err(INVALID_ARGUMENT.new_err(format!("unknown call {call:?}"))),
    };
    Ok(region.wrapped(Arc::new(Without {
        inner: region.medium()?,
        file,
        call,
        turn,
        hook: None,
        calls: AtomicUsize::new(0),
    })))
}

/// The same memory, on which `before()` runs before each of a log's calls from `line` of `file`.
/// With it a test can add the flush or fence that the advice asks for.
#[pyfunction]
fn _calling(region: &PyRegion, file: PathBuf, line: u32, before: Py<PyAny>) -> PyResult<PyRegion> {
    Ok(region.wrapped(Arc::new(Without {
        inner: region.medium()?,
        file,
        call: Call::Nothing,
        turn: None,
        hook: Some((line, before)),
        calls: AtomicUsize::new(0),
    })))
}

#[derive(PartialEq, Eq)]
enum Call {
    Flush,
    Fence,
    NtStore,
    Store,
    Nothing,
}

struct Without {
    inner: Arc<dyn Medium>,
    file: PathBuf,
    call: Call,
    turn: Option<usize>,
    hook: Option<(u32, Py<PyAny>)>,
    /// How many calls have come from the site.
    calls: AtomicUsize,
}

impl Without {
    #[track_caller]
    fn breaks(&self, call: Call) -> bool {
        let at = Location::caller();
        if call != self.call && self.hook.is_none() || !Path::new(at.file()).ends_with(&self.file) {
            return false;
        }
        if let Some((line, before)) = &self.hook {
            if *line == at.line() {
                Python::attach(|py| before.call0(py)).expect("the hook does not fail");
            }
            return false;
        }
        let earlier = self.calls.fetch_add(1, Relaxed);
        self.turn.is_none_or(|turn| earlier % 2 == turn)
    }
}

impl Medium for Without {
    fn ntstore(&self, offset: usize, data: &[u8]) {
        if self.breaks(Call::NtStore) {
            self.inner.store(offset, data);
        } else {
            self.inner.ntstore(offset, data);
        }
    }

    fn flush(&self, offset: usize, len: usize) -> io::Result<()> {
        if self.breaks(Call::Flush) {
            return Ok(());
        }
        self.inner.flush(offset, len)
    }

    fn fence(&self) -> io::Result<()> {
        if self.breaks(Call::Fence) {
            return Ok(());
        }
        self.inner.fence()
    }

    fn store(&self, offset: usize, data: &[u8]) {
        self.breaks(Call::Store);
        self.inner.store(offset, data);
    }

    fn load(&self, offset: usize, into: &mut [u8]) {
        self.inner.load(offset, into);
    }

    fn equals(&self, offset: usize, expected: &[u8]) -> bool {
        self.inner.equals(offset, expected)
    }

    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
        self.inner.checksum(offset, len, seed)
    }

    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize> {
        self.inner.find_word(offset, len, values)
    }

    fn size_bytes(&self) -> usize {
        self.inner.size_bytes()
    }

    fn durability(&self) -> Durability {
        self.inner.durability()
    }

    fn salt(&self) -> io::Result<u64> {
        self.inner.salt()
    }
}
