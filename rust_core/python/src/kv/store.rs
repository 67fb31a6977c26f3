//! The open store behind a `Kv`, which its methods, cursors and transactions share.

use pmwal_kv::{Error, Kv};
use pyo3::prelude::*;

use crate::arguments::bytes;
use crate::errors::{self, CORRUPT, ERROR, LOG_FULL, NOT_A_LOG, TOO_LARGE};
use crate::target::{Emulated, Open};

/// A file has its own variant, so that its calls to the medium are not dynamic.
pub(super) enum Store {
    File(Box<Kv>),
    Region(Box<Kv<Emulated>>),
}

macro_rules! either {
    ($store:expr, $kv:ident => $body:expr) => {
        match $store {
            $crate::kv::store::Store::File($kv) => $body,
            $crate::kv::store::Store::Region($kv) => $body,
        }
    };
}

/// Evaluates a fallible expression of the store, without the GIL.
macro_rules! with_store {
    ($this:expr, $py:expr, $kv:ident => $body:expr) => {
        $this.0
            .with($py, |store| $crate::kv::store::either!(store, $kv => $body))
            .and_then(|result| result.map_err($crate::kv::store::to_py))
    };
}
pub(super) use {either, with_store};

pub(super) fn to_py(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Full { .. } => LOG_FULL.new_err(message),
        Error::TooLarge { .. } => TOO_LARGE.new_err(message),
        Error::NotAStore(_) => NOT_A_LOG.new_err(message),
        Error::ForeignRecord { lsn } => Python::attach(|py| {
            let error = CORRUPT.new_err(message);
            let failure = error.value(py).setattr("lsn", u64::from(lsn)).err();
            failure.unwrap_or(error)
        }),
        Error::Log(error) => errors::to_py(error),
        _ => ERROR.new_err(message),
    }
}

/// A key or a value: the bytes of any buffer.
pub(super) struct Data(pub Vec<u8>);

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Ok(Self(bytes(&value)?.as_bytes().to_vec()))
    }
}

/// An ordered, durable mapping of bytes to bytes, with pmemkv's operations. Make one with
/// `Kv.create` or `Kv.open`. Each change is durable when its call returns; threads may share it.
#[pyclass(name = "Kv", module = "rust_core", frozen, mapping, weakref)]
pub(super) struct PyKv(pub Open<Store>);
