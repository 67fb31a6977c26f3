//! `Transaction`: changes to a store that are made all at once.

use std::sync::{Mutex, MutexGuard, PoisonError};

use pmwal_kv::Transaction;
use pyo3::prelude::*;

use super::store::{Data, PyKv, with_store};
use crate::errors::CLOSED;

/// Puts and removes that a crash keeps all or none of. Nobody sees them before `commit`.
#[pyclass(name = "Transaction", module = "rust_core", frozen)]
pub(super) struct PyTransaction {
    kv: Py<PyKv>,
    /// `None` once it has ended.
    changes: Mutex<Option<Transaction>>,
}

impl PyTransaction {
    pub fn new(kv: Py<PyKv>) -> Self {
        let changes = Mutex::new(Some(Transaction::new()));
        Self { kv, changes }
    }

    fn changes(&self) -> MutexGuard<'_, Option<Transaction>> {
        self.changes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn ended() -> PyErr {
    CLOSED.new_err("the transaction has ended")
}

#[pymethods]
impl PyTransaction {
    /// Adds a put.
    fn put(&self, key: Data, value: Data) -> PyResult<()> {
        let added = self
            .changes()
            .as_mut()
            .map(|changes| _ = changes.put(&key.0, &value.0));
        added.ok_or_else(ended)
    }

    /// Adds a remove. A missing key is no error.
    fn remove(&self, key: Data) -> PyResult<()> {
        let added = self
            .changes()
            .as_mut()
            .map(|changes| _ = changes.remove(&key.0));
        added.ok_or_else(ended)
    }

    /// Makes the changes durable, and ends the transaction. After LogFull, none has been made.
    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        let changes = self.changes().take();
        let changes = changes.ok_or_else(ended)?;
        with_store!(self.kv.get(), py, kv => kv.commit(&changes))
    }

    /// Drops the changes, and ends the transaction.
    fn abort(&self) {
        self.changes().take();
    }

    fn __setitem__(&self, key: Data, value: Data) -> PyResult<()> {
        self.put(key, value)
    }

    fn __delitem__(&self, key: Data) -> PyResult<()> {
        self.remove(key)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (kind, _value, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _value: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let changes = self.changes().take().filter(|_| kind.is_none());
        changes.map_or(
            Ok(()),
            |changes| with_store!(self.kv.get(), kind.py(), kv => kv.commit(&changes)),
        )
    }
}
