//! `Kv`: the key-value store, on a file or a region.

mod bench;
mod cursor;
mod store;
mod transaction;

use std::ops::Bound::{self as Edge, Excluded, Included, Unbounded};
use std::path::PathBuf;

use pmwal_kv::Kv;
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyTuple};

use crate::errors::INVALID_ARGUMENT;
use crate::target::{Emulated, Open, Target};
use cursor::{Cursor, Range, view};
use store::{Data, PyKv, Store, either, to_py, with_store};
use transaction::PyTransaction;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyKv>()?;
    module.add_class::<PyTransaction>()?;
    mutable_mapping(module.py())?.call_method1("register", (module.py().get_type::<PyKv>(),))?;
    module.add_function(wrap_pyfunction!(bench::_kv_bench, module)?)
}

fn mutable_mapping(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import("collections.abc")?.getattr("MutableMapping")
}

impl PyKv {
    fn new(
        py: Python<'_>,
        target: Target,
        file: impl FnOnce(&PathBuf) -> pmwal_kv::Result<Kv> + Send,
        region: impl FnOnce(Emulated) -> pmwal_kv::Result<Kv<Emulated>> + Send,
    ) -> PyResult<Self> {
        let open = |target: &Target| match target {
            Target::File(path) => file(path).map(Box::new).map(Store::File),
            Target::Region(_, medium) => region(medium.clone()).map(Box::new).map(Store::Region),
        };
        Open::new(py, target, |target| open(target).map_err(to_py)).map(Self)
    }

    fn count(&self, py: Python<'_>, low: Edge<Vec<u8>>, high: Edge<Vec<u8>>) -> PyResult<usize> {
        let range: Range = (low, high);
        with_store!(self, py, kv => kv.count(range))
    }
}

fn missing(key: Data) -> PyErr {
    PyKeyError::new_err(key.0)
}

#[pymethods]
impl PyKv {
    /// A new, empty store: in a file of `capacity` bytes (64 MiB unless given) that must not exist,
    /// or filling a region.
    ///
    /// `flush_only` opts out of msync. On an ordinary file, a power cut can then lose changes.
    #[staticmethod]
    #[pyo3(signature = (path, capacity = None, policy = "flush-per-commit", *, flush_only = false))]
    fn create(
        py: Python<'_>,
        path: Target,
        capacity: Option<&Bound<'_, PyAny>>,
        policy: &str,
        flush_only: bool,
    ) -> PyResult<Self> {
        let options = path.options(policy, flush_only)?;
        let capacity = path.capacity(capacity)?;
        let file = |path: &_| Kv::create(path, capacity, options);
        Self::new(py, path, file, |medium| Kv::create_on(medium, options))
    }

    /// Opens the store in a file or a region, and recovers it. Anything else raises NotALog.
    #[staticmethod]
    #[pyo3(signature = (path, policy = "flush-per-commit", *, flush_only = false))]
    fn open(py: Python<'_>, path: Target, policy: &str, flush_only: bool) -> PyResult<Self> {
        let options = path.options(policy, flush_only)?;
        let file = |path: &_| Kv::open(path, options);
        Self::new(py, path, file, |medium| Kv::open_on(medium, options))
    }

    /// Sets a key's value. A full store raises LogFull, unless the old value was at least as long.
    fn put(&self, py: Python<'_>, key: Data, value: Data) -> PyResult<()> {
        with_store!(self, py, kv => kv.put(&key.0, &value.0))
    }

    /// The key's value, or `default`.
    #[pyo3(signature = (key, default = None))]
    fn get(
        &self,
        py: Python<'_>,
        key: Data,
        default: Option<Py<PyAny>>,
    ) -> PyResult<Option<Py<PyAny>>> {
        match with_store!(self, py, kv => kv.get(&key.0))? {
            Some(value) => Ok(Some(value.into_pyobject(py)?.unbind())),
            None => Ok(default),
        }
    }

    /// Whether the key is there.
    fn exists(&self, py: Python<'_>, key: Data) -> PyResult<bool> {
        with_store!(self, py, kv => kv.exists(&key.0))
    }

    /// Removes a key, and returns whether it was there. This works in a full store too.
    fn remove(&self, py: Python<'_>, key: Data) -> PyResult<bool> {
        with_store!(self, py, kv => kv.remove(&key.0))
    }

    /// How many keys there are.
    fn count_all(&self, py: Python<'_>) -> PyResult<usize> {
        with_store!(self, py, kv => kv.count_all())
    }

    /// How many keys are greater than `key`.
    fn count_above(&self, py: Python<'_>, key: Data) -> PyResult<usize> {
        self.count(py, Excluded(key.0), Unbounded)
    }

    /// How many keys are `key` or greater.
    fn count_equal_above(&self, py: Python<'_>, key: Data) -> PyResult<usize> {
        self.count(py, Included(key.0), Unbounded)
    }

    /// How many keys are less than `key`.
    fn count_below(&self, py: Python<'_>, key: Data) -> PyResult<usize> {
        self.count(py, Unbounded, Excluded(key.0))
    }

    /// How many keys are `key` or less.
    fn count_equal_below(&self, py: Python<'_>, key: Data) -> PyResult<usize> {
        self.count(py, Unbounded, Included(key.0))
    }

    /// How many keys are greater than `key1` and less than `key2`.
    fn count_between(&self, py: Python<'_>, key1: Data, key2: Data) -> PyResult<usize> {
        self.count(py, Excluded(key1.0), Excluded(key2.0))
    }

    /// An iterator of every (key, value), in bytewise order. The store may change meanwhile.
    fn get_all(this: &Bound<'_, Self>) -> PyResult<Cursor> {
        Cursor::items(this, Unbounded, Unbounded)
    }

    /// Like `get_all`, for the keys that are greater than `key`.
    fn get_above(this: &Bound<'_, Self>, key: Data) -> PyResult<Cursor> {
        Cursor::items(this, Excluded(key.0), Unbounded)
    }

    /// Like `get_all`, for the keys that are `key` or greater.
    fn get_equal_above(this: &Bound<'_, Self>, key: Data) -> PyResult<Cursor> {
        Cursor::items(this, Included(key.0), Unbounded)
    }

    /// Like `get_all`, for the keys that are less than `key`.
    fn get_below(this: &Bound<'_, Self>, key: Data) -> PyResult<Cursor> {
        Cursor::items(this, Unbounded, Excluded(key.0))
    }

    /// Like `get_all`, for the keys that are `key` or less.
    fn get_equal_below(this: &Bound<'_, Self>, key: Data) -> PyResult<Cursor> {
        Cursor::items(this, Unbounded, Included(key.0))
    }

    /// Like `get_all`, for the keys that are greater than `key1` and less than `key2`.
    fn get_between(this: &Bound<'_, Self>, key1: Data, key2: Data) -> PyResult<Cursor> {
        Cursor::items(this, Excluded(key1.0), Excluded(key2.0))
    }

    /// Begins a transaction. As a context manager it commits, unless its block raises.
    fn transaction(this: &Bound<'_, Self>) -> PyResult<PyTransaction> {
        this.get().0.with(this.py(), |_| ())?;
        Ok(PyTransaction::new(this.clone().unbind()))
    }

    /// Frees the dead records now, so that later writes need not stop to. A ring is freed from its
    /// oldest end, so this covers the first `start_percent + amount_percent` of the log.
    #[pyo3(signature = (start_percent = 0.0, amount_percent = 100.0))]
    fn defrag(&self, py: Python<'_>, start_percent: f64, amount_percent: f64) -> PyResult<()> {
        let end_percent = start_percent + amount_percent;
        if !(start_percent >= 0.0 && amount_percent > 0.0 && end_percent <= 100.0) {
            return Err(INVALID_ARGUMENT.new_err(format!(
                "defrag takes a range within 0 to 100 percent, not {start_percent} to {end_percent}"
            )));
        }
        with_store!(self, py, kv => kv.defrag_oldest(end_percent / 100.0))
    }

    /// The longest key and value, together, that one more key may have now; 0 if the store is full.
    #[getter]
    fn free_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        with_store!(self, py, kv => kv.free_bytes())
    }

    /// The longest key and value, together, that an empty store takes.
    #[getter]
    fn max_entry_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        with_store!(self, py, kv => Ok(kv.max_entry_bytes()))
    }

    /// The size of the file or region when the store was created.
    #[getter]
    fn capacity_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        with_store!(self, py, kv => Ok(kv.capacity_bytes()))
    }

    /// What makes changes durable: "map-sync", "msync", "flush-only" or "emulated".
    #[getter]
    fn durability(&self, py: Python<'_>) -> PyResult<String> {
        with_store!(self, py, kv => Ok(kv.durability().to_string()))
    }

    /// What the store holds, and what it has done since it was created or opened, as a dict.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = with_store!(self, py, kv => kv.stats())?;
        let counts = [
            ("live_bytes", stats.live_bytes),
            ("used_bytes", stats.used_bytes),
            ("written_bytes", stats.written_bytes),
            ("moved_bytes", stats.moved_bytes),
            ("loads", stats.loads),
            ("loaded_bytes", stats.loaded_bytes),
            ("flushed_lines", stats.log.flushed_lines),
            ("streamed_lines", stats.log.streamed_lines),
            ("fences", stats.log.fences),
        ];
        counts.into_py_dict(py)
    }

    /// Records where the log ends, and releases the file.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let closed = self.0.close(py, |store| either!(store, kv => kv.close()))?;
        closed.unwrap_or(Ok(())).map_err(to_py)
    }

    /// A view of the keys, in order.
    fn keys<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        view(this, "KeysView")
    }

    /// A view of the values, in the order of their keys.
    fn values<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        view(this, "KvValues")
    }

    /// A view of the (key, value) pairs, in order.
    fn items<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        view(this, "KvItems")
    }

    /// Removes a key and returns its value, in one step. Without a default, raises KeyError.
    #[pyo3(signature = (key, /, *default))]
    fn pop<'py>(&self, key: Data, default: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let py = default.py();
        if default.len() > 1 {
            let message = "pop takes a key and at most one default";
            return Err(PyTypeError::new_err(message));
        }
        match with_store!(self, py, kv => kv.take(&key.0))? {
            Some(value) => value.into_pyobject(py),
            None => default.get_item(0).map_err(|_| missing(key)),
        }
    }

    /// Removes the lowest key, and returns it with its value.
    fn popitem(&self, py: Python<'_>) -> PyResult<(Vec<u8>, Vec<u8>)> {
        while let Some(key) = with_store!(self, py, kv => kv.first_key::<&[u8]>(..))? {
            // Another thread may have taken it first.
            if let Some(value) = with_store!(self, py, kv => kv.take(&key))? {
                return Ok((key, value));
            }
        }
        Err(PyKeyError::new_err("the store is empty"))
    }

    /// The key's value, after putting `default` if it had none, in one step.
    fn setdefault(&self, py: Python<'_>, key: Data, default: Data) -> PyResult<Vec<u8>> {
        let found = with_store!(self, py, kv => kv.put_if_absent(&key.0, &default.0))?;
        Ok(found.unwrap_or(default.0))
    }

    /// Puts each item of a mapping or of pairs, one by one. For all or nothing, use a transaction.
    #[pyo3(signature = (*other, **named))]
    fn update(
        this: &Bound<'_, Self>,
        other: &Bound<'_, PyTuple>,
        named: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        let arguments: Vec<_> = [this.clone().into_any()].into_iter().chain(other).collect();
        let arguments = PyTuple::new(this.py(), arguments)?;
        mutable_mapping(this.py())?
            .call_method("update", arguments, named)
            .map(drop)
    }

    /// Removes every key, all or nothing.
    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        with_store!(self, py, kv => kv.clear())
    }

    fn __getitem__(&self, py: Python<'_>, key: Data) -> PyResult<Vec<u8>> {
        with_store!(self, py, kv => kv.get(&key.0))?.ok_or_else(|| missing(key))
    }

    fn __setitem__(&self, py: Python<'_>, key: Data, value: Data) -> PyResult<()> {
        self.put(py, key, value)
    }

    fn __delitem__(&self, py: Python<'_>, key: Data) -> PyResult<()> {
        let found = with_store!(self, py, kv => kv.remove(&key.0))?;
        found.then_some(()).ok_or_else(|| missing(key))
    }

    fn __contains__(&self, py: Python<'_>, key: Data) -> PyResult<bool> {
        self.exists(py, key)
    }

    fn __len__(&self, py: Python<'_>) -> PyResult<usize> {
        self.count_all(py)
    }

    fn __iter__(this: &Bound<'_, Self>) -> PyResult<Cursor> {
        Cursor::keys(this)
    }

    fn __eq__<'py>(
        this: &Bound<'py, Self>,
        other: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        mutable_mapping(this.py())?.call_method1("__eq__", (this, other))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let open = with_store!(self, py, kv => kv.count_all().map(|keys| {
            format!("<Kv, {}: {keys} keys, capacity {}>", kv.durability(), kv.capacity_bytes())
        }));
        open.unwrap_or_else(|_| "<Kv, closed>".to_owned())
    }
}
