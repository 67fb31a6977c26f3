//! Iterators and views of a store that may change under them.

use std::ffi::CStr;
use std::ops::Bound::{self as Edge, Excluded, Unbounded};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

use super::store::{PyKv, with_store};

pub type Range = (Edge<Vec<u8>>, Edge<Vec<u8>>);

/// The standard views look up each key after listing it, and fail if it has been removed since.
const VIEWS: &CStr = c"
from collections.abc import ItemsView, KeysView, ValuesView

class KvItems(ItemsView):
    def __iter__(self):
        return self._mapping.get_all()

class KvValues(ValuesView):
    def __iter__(self):
        return (value for _, value in self._mapping.get_all())

    def __contains__(self, value):
        return value in iter(self)
";

/// One of the classes in `VIEWS`, over this store.
pub(super) fn view<'py>(kv: &Bound<'py, PyKv>, class: &str) -> PyResult<Bound<'py, PyAny>> {
    static CLASSES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = kv.py();
    let classes = CLASSES.get_or_try_init(py, || {
        let classes = PyDict::new(py);
        classes.set_item("__name__", "rust_core")?;
        py.run(VIEWS, Some(&classes), None)
            .map(|()| classes.unbind())
    })?;
    classes.bind(py).as_any().get_item(class)?.call1((kv,))
}

/// An iterator of a store's keys or items. Each step finds the next key as the store is then.
#[pyclass(module = "rust_core", frozen)]
pub(super) struct Cursor {
    kv: Py<PyKv>,
    with_values: bool,
    /// What is left, or `None` after the end.
    range: Mutex<Option<Range>>,
}

impl Cursor {
    pub fn keys(kv: &Bound<'_, PyKv>) -> PyResult<Self> {
        Ok(Self {
            with_values: false,
            ..Self::items(kv, Unbounded, Unbounded)?
        })
    }

    pub fn items(kv: &Bound<'_, PyKv>, low: Edge<Vec<u8>>, high: Edge<Vec<u8>>) -> PyResult<Self> {
        kv.get().0.with(kv.py(), |_| ())?;
        Ok(Self {
            kv: kv.clone().unbind(),
            with_values: true,
            range: Mutex::new(Some((low, high))),
        })
    }

    /// Never held across a call to the store, which may wait for another thread.
    fn range(&self) -> MutexGuard<'_, Option<Range>> {
        self.range.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[pymethods]
impl Cursor {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        loop {
            let Some(before) = self.range().clone() else {
                return Ok(None);
            };
            let range = before.clone();
            let found = with_store!(self.kv.get(), py, kv => if self.with_values {
                kv.range(range).next().transpose()
            } else {
                kv.first_key(range).map(|key| key.map(|key| (key, Vec::new())))
            })?;
            let mut left = self.range();
            // Threads may share an iterator; each key goes to one of them.
            if left.as_ref() != Some(&before) {
                continue;
            }
            *left = found
                .as_ref()
                .map(|(key, _)| (Excluded(key.clone()), before.1));
            drop(left);
            return match found {
                Some(item) if self.with_values => item.into_py_any(py).map(Some),
                other => other.map(|(key, _)| key.into_py_any(py)).transpose(),
            };
        }
    }
}
