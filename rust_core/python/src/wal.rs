//! `Wal`: the log, on a file or a region.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pmwal::{Ending, Inspection, Lsn, Wal, footprint_bytes};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};

use crate::arguments::{bytes, integer};
use crate::errors::{INVALID_ARGUMENT, TOO_LARGE, to_py};
use crate::target::{_with_log_format_1, Emulated, Open, Target};

/// How long a wait may keep Python from handling a signal, such as Ctrl-C.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// The most buffers that one record may consist of. Its size alone would allow an endless iterator
/// of short ones to take many times the log's capacity in memory.
const MAX_PARTS: usize = 1 << 20;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyWal>()?;
    module.add_function(wrap_pyfunction!(_with_log_format_1, module)?)?;
    module.add_function(wrap_pyfunction!(_inspect, module)?)
}

/// A file has its own variant, so that its calls to the medium are not dynamic.
enum Log {
    File(Box<Wal>),
    Region(Box<Wal<Emulated>>),
}

macro_rules! either {
    ($log:expr, $wal:ident => $body:expr) => {
        match $log {
            Log::File($wal) => $body,
            Log::Region($wal) => $body,
        }
    };
}

/// Evaluates an expression of the log, without the GIL.
macro_rules! with_log {
    ($this:expr, $py:expr, $wal:ident => $body:expr) => {
        $this.0.with($py, |log| either!(log, $wal => $body))
    };
}

struct PyLsn(Lsn);

impl FromPyObject<'_, '_> for PyLsn {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let what = "an LSN is a number that the log gave out";
        integer::<u64>(&value, &INVALID_ARGUMENT, what).map(|number| Self(number.into()))
    }
}

/// A write-ahead log in a ring. Make one with `Wal.create` or `Wal.open`; threads may share it.
#[pyclass(name = "Wal", module = "rust_core", frozen)]
struct PyWal(Open<Log>);

impl PyWal {
    fn new(
        py: Python<'_>,
        target: Target,
        file: impl FnOnce(&PathBuf) -> pmwal::Result<Wal> + Send,
        region: impl FnOnce(Emulated) -> pmwal::Result<Wal<Emulated>> + Send,
    ) -> PyResult<Self> {
        let open = |target: &Target| match target {
            Target::File(path) => file(path).map(Box::new).map(Log::File),
            Target::Region(_, medium) => region(medium.clone()).map(Box::new).map(Log::Region),
        };
        Open::new(py, target, |target| open(target).map_err(to_py)).map(Self)
    }
}

#[pymethods]
impl PyWal {
    /// A new, empty log: in a file of `capacity` bytes (64 MiB unless given) that must not exist,
    /// or filling a region.
    ///
    /// `flush_only` opts out of msync. On an ordinary file, a power cut can then lose commits.
    /// With `whole_blocks`, no 4 KiB block that holds committed records is ever written again, and
    /// each append takes whole blocks.
    #[staticmethod]
    #[pyo3(signature = (
        path, capacity = None, policy = "flush-per-commit", *, flush_only = false, whole_blocks = false
    ))]
    fn create(
        py: Python<'_>,
        path: Target,
        capacity: Option<&Bound<'_, PyAny>>,
        policy: &str,
        flush_only: bool,
        whole_blocks: bool,
    ) -> PyResult<Self> {
        let options = path.options(policy, flush_only)?.whole_blocks(whole_blocks);
        let capacity = path.capacity(capacity)?;
        let file = |path: &_| Wal::create(path, capacity, options);
        Self::new(py, path, file, |medium| Wal::create_on(medium, options))
    }

    /// Opens the log in a file or a region, and recovers it.
    #[staticmethod]
    #[pyo3(signature = (path, policy = "flush-per-commit", *, flush_only = false))]
    fn open(py: Python<'_>, path: Target, policy: &str, flush_only: bool) -> PyResult<Self> {
        let options = path.options(policy, flush_only)?;
        let file = |path: &_| Wal::open(path, options);
        Self::new(py, path, file, |medium| Wal::open_on(medium, options))
    }

    /// Like `open`, but in place of raising Corrupt it drops the damaged record and all later
    /// ones, for good.
    #[staticmethod]
    #[pyo3(signature = (path, policy = "flush-per-commit", *, flush_only = false))]
    fn salvage(py: Python<'_>, path: Target, policy: &str, flush_only: bool) -> PyResult<Self> {
        let options = path.options(policy, flush_only)?;
        let file = |path: &_| Wal::salvage(path, options);
        Self::new(py, path, file, |medium| Wal::salvage_on(medium, options))
    }

    /// Appends a record and returns its LSN. Raises LogFull when the ring has no room.
    fn append(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<u64> {
        let data = bytes(data)?;
        let data = data.as_bytes();
        Ok(with_log!(self, py, wal => wal.append(data))?
            .map_err(to_py)?
            .into())
    }

    /// Appends a record and commits it: the fastest way to do both.
    fn append_and_commit(&self, py: Python<'_>, data: &Bound<'_, PyAny>) -> PyResult<u64> {
        let data = bytes(data)?;
        let data = data.as_bytes();
        Ok(with_log!(self, py, wal => wal.append_and_commit(data))?
            .map_err(to_py)?
            .into())
    }

    /// Appends one record that consists of several buffers, and returns its LSN.
    fn append_vectored(&self, py: Python<'_>, parts: &Bound<'_, PyAny>) -> PyResult<u64> {
        let max_bytes = with_log!(self, py, wal => wal.max_record_bytes())?;
        let parts = buffers(parts, "the record", MAX_PARTS, max_bytes, |len| len)?;
        let parts: Vec<_> = parts.iter().map(PyBytesMethods::as_bytes).collect();
        let lsn = with_log!(self, py, wal => wal.append_vectored(&parts))?;
        Ok(lsn.map_err(to_py)?.into())
    }

    /// Appends records that a crash keeps all or none of, and returns their LSNs.
    fn append_batch(&self, py: Python<'_>, records: &Bound<'_, PyAny>) -> PyResult<Vec<u64>> {
        let max_bytes = with_log!(self, py, wal => wal.ring_bytes())?;
        let records = buffers(records, "the batch", usize::MAX, max_bytes, footprint_bytes)?;
        let payloads: Vec<_> = records.iter().map(PyBytesMethods::as_bytes).collect();
        let lsns = with_log!(self, py, wal => wal.append_batch(&payloads))?.map_err(to_py)?;
        Ok(lsns.into_iter().map(u64::from).collect())
    }

    /// Returns once the record at `lsn`, and every record before it, is durable.
    fn commit(&self, py: Python<'_>, lsn: PyLsn) -> PyResult<()> {
        with_log!(self, py, wal => wal.commit(lsn.0))?.map_err(to_py)
    }

    /// Commits and frees the records before `lsn`. It is atomic, and durable on return.
    fn truncate(&self, py: Python<'_>, lsn: PyLsn) -> PyResult<()> {
        with_log!(self, py, wal => wal.truncate(lsn.0))?.map_err(to_py)
    }

    /// Blocks until `durable_lsn > past_lsn`, or for `timeout` seconds, and returns whether it is.
    /// It commits nothing itself. Raises Closed or Failed if that happens to the log meanwhile.
    #[pyo3(signature = (past_lsn, timeout = None))]
    fn wait_durable(
        &self,
        py: Python<'_>,
        past_lsn: PyLsn,
        timeout: Option<f64>,
    ) -> PyResult<bool> {
        wait(py, timeout, |limit| {
            with_log!(self, py, wal => wal.wait_durable(past_lsn.0, limit))?.map_err(to_py)
        })
    }

    /// Blocks until a record of `size_bytes` fits, or for `timeout` seconds, and returns whether it
    /// does. Another writer may take the room first. Raises Closed or Failed as `wait_durable` does.
    #[pyo3(signature = (size_bytes, timeout = None))]
    fn wait_for_room(&self, size_bytes: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<bool> {
        let (py, what) = (size_bytes.py(), "a record's size is 0 or more bytes");
        let size_bytes = integer(size_bytes, &INVALID_ARGUMENT, what)?;
        wait(py, timeout, |limit| {
            with_log!(self, py, wal => wal.wait_for_room(size_bytes, limit))?.map_err(to_py)
        })
    }

    /// The payload of the durable record at `lsn`.
    fn read(&self, py: Python<'_>, lsn: PyLsn) -> PyResult<Vec<u8>> {
        with_log!(self, py, wal => wal.read(lsn.0))?.map_err(to_py)
    }

    /// An iterator of (lsn, bytes) over the records that are durable now, oldest first.
    /// It raises Truncated if a truncation overtakes it.
    #[pyo3(signature = (start = None))]
    fn records(this: Py<Self>, py: Python<'_>, start: Option<PyLsn>) -> PyResult<Records> {
        let bounds = with_log!(this.get(), py, wal => {
            let reader = start.map_or_else(|| Ok(wal.records()), |start| wal.records_from(start.0));
            reader.map(|reader| (reader.next_lsn(), wal.durable_lsn()))
        });
        let (next_lsn, end_lsn) = bounds?.map_err(to_py)?;
        Ok(Records {
            wal: this,
            next_lsn: AtomicU64::new(next_lsn.into()),
            end_lsn,
        })
    }

    /// The position before the oldest record, or the end if the log is empty.
    #[getter]
    fn start_lsn(&self, py: Python<'_>) -> PyResult<u64> {
        with_log!(self, py, wal => wal.start_lsn().into())
    }

    /// Every record before this is durable.
    #[getter]
    fn durable_lsn(&self, py: Python<'_>) -> PyResult<u64> {
        with_log!(self, py, wal => wal.durable_lsn().into())
    }

    /// The position past the last record.
    #[getter]
    fn end_lsn(&self, py: Python<'_>) -> PyResult<u64> {
        with_log!(self, py, wal => wal.end_lsn().into())
    }

    /// The payload that there is room for in one more record.
    #[getter]
    fn free_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        with_log!(self, py, wal => wal.free_bytes())
    }

    /// The longest record: half the capacity, and less than 1 GiB.
    #[getter]
    fn max_record_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        with_log!(self, py, wal => wal.max_record_bytes())
    }

    /// The size of the file or region when the log was created.
    #[getter]
    fn capacity_bytes(&self, py: Python<'_>) -> PyResult<usize> {
        with_log!(self, py, wal => wal.capacity_bytes())
    }

    /// The policy that the log was opened with.
    #[getter]
    fn policy(&self, py: Python<'_>) -> PyResult<String> {
        with_log!(self, py, wal => wal.policy().to_string())
    }

    /// Whether the log was created with `whole_blocks`.
    #[getter]
    fn whole_blocks(&self, py: Python<'_>) -> PyResult<bool> {
        with_log!(self, py, wal => wal.whole_blocks())
    }

    /// What makes commits durable: "map-sync", "msync", "flush-only" or "emulated".
    #[getter]
    fn durability(&self, py: Python<'_>) -> PyResult<String> {
        with_log!(self, py, wal => wal.durability().to_string())
    }

    /// What the log has done since it was created or opened, as a dict of counts.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = with_log!(self, py, wal => wal.stats())?;
        let counts = [
            ("records", stats.records),
            ("payload_bytes", stats.payload_bytes),
            ("flushed_lines", stats.flushed_lines),
            ("streamed_lines", stats.streamed_lines),
            ("fences", stats.fences),
        ];
        counts.into_py_dict(py)
    }

    /// Commits everything, records where the log ends, and releases the file.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        // Closing waits for the calls under way. An error here says that there are none: the log is
        // closed already, or the next line raises it again.
        _ = with_log!(self, py, wal => wal.cancel_waits());
        let closed = self.0.close(py, |log| either!(log, wal => wal.close()))?;
        closed.unwrap_or(Ok(())).map_err(to_py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyAny>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self, py: Python<'_>) -> String {
        let open = with_log!(self, py, wal => format!(
            "<Wal {}, {}: LSN {} to {}, durable to {}>",
            wal.policy(), wal.durability(), wal.start_lsn(), wal.end_lsn(), wal.durable_lsn(),
        ));
        open.unwrap_or_else(|_| "<Wal, closed>".to_owned())
    }
}

/// The buffers of an iterable, which may be endless. Each counts as `size_bytes` of its length, and
/// more than `max_count` of them, or `max_bytes` in all, are refused at once.
fn buffers<'py>(
    iterable: &Bound<'py, PyAny>,
    what: &str,
    max_count: usize,
    max_bytes: usize,
    size_bytes: fn(usize) -> usize,
) -> PyResult<Vec<Bound<'py, PyBytes>>> {
    let (mut buffers, mut total_bytes) = (Vec::new(), 0);
    for buffer in iterable.try_iter()? {
        let buffer = bytes(&buffer?)?;
        total_bytes += size_bytes(buffer.as_bytes().len());
        if total_bytes > max_bytes {
            return Err(TOO_LARGE.new_err(format!(
                "{what} takes {total_bytes} bytes or more: this log takes at most {max_bytes} at once"
            )));
        }
        if buffers.len() == max_count {
            let message = format!("{what} has more than {max_count} parts: join some of them");
            return Err(TOO_LARGE.new_err(message));
        }
        buffers.push(buffer);
    }
    Ok(buffers)
}

/// Runs a wait of the log in short parts, so that Python can handle signals in between.
fn wait(
    py: Python<'_>,
    timeout_s: Option<f64>,
    wait_at_most: impl Fn(Option<Duration>) -> PyResult<bool>,
) -> PyResult<bool> {
    if let Some(seconds) = timeout_s.filter(|seconds| seconds.is_nan() || *seconds < 0.0) {
        let message = format!("a timeout is None, or 0 or more seconds, not {seconds}");
        return Err(INVALID_ARGUMENT.new_err(message));
    }
    // One that is too long to count is none.
    let timeout = timeout_s.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    // Under the seeded scheduler nothing may depend on the clock.
    if pmwal::internal::is_active() {
        return wait_at_most(timeout);
    }
    let started = Instant::now();
    loop {
        let left = timeout.map_or(Duration::MAX, |all| all.saturating_sub(started.elapsed()));
        let happened = wait_at_most(Some(left.min(SIGNAL_INTERVAL)))?;
        if happened || left <= SIGNAL_INTERVAL {
            return Ok(happened);
        }
        py.check_signals()?;
    }
}

/// The iterator of `Wal.records`.
#[pyclass(module = "rust_core", frozen)]
struct Records {
    wal: Py<PyWal>,
    next_lsn: AtomicU64,
    end_lsn: Lsn,
}

#[pymethods]
impl Records {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<(u64, Vec<u8>)>> {
        loop {
            let from = self.next_lsn.load(Relaxed);
            let lsn = Lsn::from(from);
            if lsn >= self.end_lsn {
                return Ok(None);
            }
            let step = with_log!(self.wal.get(), py, wal => {
                let mut reader = wal.records_from(lsn)?;
                Ok((reader.next().transpose()?, reader.next_lsn()))
            });
            let (record, next_lsn) = step?.map_err(to_py)?;
            // Threads may share an iterator; each record goes to one of them.
            if self
                .next_lsn
                .compare_exchange(from, next_lsn.into(), Relaxed, Relaxed)
                .is_ok()
            {
                let record = record.filter(|(lsn, _)| *lsn < self.end_lsn);
                return Ok(record.map(|(lsn, data)| (lsn.into(), data)));
            }
        }
    }
}

/// Reads a log's file without changing it: calls `on_header(dict)`, and then, unless it is None,
/// `on_record(lsn, bytes)` for each record.
#[pyfunction]
fn _inspect(
    py: Python<'_>,
    path: PathBuf,
    on_header: &Bound<'_, PyAny>,
    on_record: Option<&Bound<'_, PyAny>>,
) -> PyResult<()> {
    let found = py.detach(|| Inspection::open(path)).map_err(to_py)?;
    let numbers = [
        ("version", found.version.into()),
        ("capacity_bytes", found.capacity_bytes),
        ("epoch", found.epoch),
        ("valid_header_copies", found.valid_header_copies as u64),
        ("start_lsn", found.start_lsn.into()),
        ("committed_lsn", found.committed_lsn.into()),
        ("end_lsn", found.end_lsn.into()),
    ];
    let header = numbers.into_py_dict(py)?;
    header.set_item("whole_blocks", found.whole_blocks)?;
    header.set_item("label", found.label.map(|label| label.to_string()))?;
    header.set_item("ending", found.ending.to_string())?;
    header.set_item("corrupt", matches!(found.ending, Ending::Corrupt(_)))?;
    on_header.call1((header,))?;
    let Some(on_record) = on_record else {
        return Ok(());
    };
    for record in found.records() {
        let (lsn, data) = record.map_err(to_py)?;
        on_record.call1((u64::from(lsn), PyBytes::new(py, &data)))?;
    }
    Ok(())
}
