//! The Python binding of pmwal.

mod arguments;
mod calibrate;
mod check;
mod cost;
mod errors;
mod host;
mod kv;
mod mutant;
mod promise;
mod record;
mod region;
mod target;
mod wal;

use pyo3::prelude::*;

/// A write-ahead log for persistent memory, and an emulator to crash it on.
#[pymodule]
fn rust_core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    errors::register(module)?;
    host::register();
    kv::register(module)?;
    calibrate::register(module)?;
    check::register(module)?;
    cost::register(module)?;
    mutant::register(module)?;
    record::register(module)?;
    region::register(module)?;
    target::register(module.py())?;
    wal::register(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))
}
