//! `Region`: the emulator's memory.

use std::sync::{Arc, Mutex, PoisonError};

use pmwal::internal::{self, Asked, Kind};
use pmwal::{CrashImages, Medium, Model, Region, WORD_BYTES};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::arguments::{Seed, Size, Word, big_integer, bytes, integer};
use crate::errors::{CLOSED, INVALID_ARGUMENT, OUT_OF_RANGE, to_py};
use crate::promise;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyRegion>()?;
    module.add_function(wrap_pyfunction!(_run_threads, module)?)?;
    module.add_function(wrap_pyfunction!(_tier_states, module)?)?;
    module.add_function(wrap_pyfunction!(_tiers_bound, module)?)?;
    module.add_function(wrap_pyfunction!(_crash_points, module)?)?;
    module.add_function(wrap_pyfunction!(_explain, module)?)?;
    module.add_function(wrap_pyfunction!(_keep_history, module)?)?;
    module.add_function(wrap_pyfunction!(_may_leave, module)?)?;
    module.add_function(wrap_pyfunction!(_record, module)?)?;
    module.add_function(wrap_pyfunction!(checksum, module)?)
}

/// The seeded 64-bit XXH3 of `data`: the sum that `Region.checksum` computes.
#[pyfunction]
#[pyo3(signature = (data, seed = Seed(0)), text_signature = "(data, seed=0)")]
fn checksum(data: &Bound<'_, PyAny>, seed: Seed) -> PyResult<u64> {
    Ok(pmwal::checksum(bytes(data)?.as_bytes(), seed.0))
}

/// Emulated persistent memory, zeroed and durable. The model is "word", "line" or "eadr".
#[pyclass(name = "Region", module = "rust_core", frozen)]
pub struct PyRegion {
    region: Region,
    wrapper: Option<Arc<dyn Medium>>,
}

impl From<Region> for PyRegion {
    fn from(region: Region) -> Self {
        Self {
            region,
            wrapper: None,
        }
    }
}

impl PyRegion {
    /// The memory, unless it was lent for a call that has ended.
    pub fn region(&self) -> PyResult<&Region> {
        internal::check_live(&self.region).map_err(|error| CLOSED.new_err(error.to_string()))?;
        internal::check_outside_valid().map_err(|message| INVALID_ARGUMENT.new_err(message))?;
        Ok(&self.region)
    }

    /// What a log on this region runs on: the region, or its [wrapper](Self::wrapped).
    pub fn medium(&self) -> PyResult<Arc<dyn Medium>> {
        let region = self.region()?;
        Ok((self.wrapper.clone()).unwrap_or_else(|| Arc::new(region.clone())))
    }

    /// The same memory, which logs reach through `wrapper`.
    pub fn wrapped(&self, wrapper: Arc<dyn Medium>) -> Self {
        Self {
            region: self.region.clone(),
            wrapper: Some(wrapper),
        }
    }

    fn holding(&self, offset: usize, len: usize) -> PyResult<&Region> {
        let region = self.region()?;
        let fits = internal::check_range(region, offset, len);
        fits.map_err(|error| OUT_OF_RANGE.new_err(error.to_string()))?;
        Ok(region)
    }

    fn ranges(&self, ranges: &Bound<'_, PyAny>) -> PyResult<Vec<(usize, usize)>> {
        let refuse =
            |_| INVALID_ARGUMENT.new_err(format!("ranges must be pairs (off, n), not {ranges:?}"));
        let locate = |range: PyResult<Bound<'_, PyAny>>| {
            let [off, n]: [Bound<'_, PyAny>; 2] = range?.extract().map_err(refuse)?;
            let (Size(off), Size(n)) = (off.extract()?, n.extract()?);
            self.holding(off, n).map(|_| (off, n))
        };
        ranges.try_iter().map_err(refuse)?.map(locate).collect()
    }

    fn words(&self, call: &str, offset: usize, len: usize) -> PyResult<&Region> {
        let region = self.holding(offset, len)?;
        if !(offset | len).is_multiple_of(WORD_BYTES) {
            return Err(INVALID_ARGUMENT.new_err(format!(
                "{call} needs aligned 8-byte words, not {len} bytes at offset {offset}"
            )));
        }
        Ok(region)
    }

    fn apply(&self, kind: Kind, offset: usize, len: usize, data: &[u8]) -> PyResult<()> {
        let region = self.holding(offset, len)?;
        internal::apply(region, kind, offset..offset + len, data, None);
        Ok(())
    }

    fn write(&self, kind: Kind, offset: Size, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let data = bytes(data)?;
        self.apply(kind, offset.0, data.as_bytes().len(), data.as_bytes())
    }
}

/// A model and a size that a region can have.
pub fn shape(size: &Bound<'_, PyAny>, model: &str) -> PyResult<(usize, Model)> {
    let size = integer(
        size,
        &INVALID_ARGUMENT,
        "a region holds from 1 byte to 64 GiB",
    )?;
    internal::check_size(size).map_err(to_py)?;
    Ok((size, model.parse().map_err(to_py)?))
}

#[pymethods]
impl PyRegion {
    #[new]
    #[pyo3(signature = (size, model = "word"))]
    fn new(size: &Bound<'_, PyAny>, model: &str) -> PyResult<Self> {
        let (size, model) = shape(size, model)?;
        Ok(Region::new(size, model).into())
    }

    /// A region that durably holds `data`.
    #[staticmethod]
    #[pyo3(signature = (data, model = "word"))]
    fn from_image(data: &Bound<'_, PyAny>, model: &str) -> PyResult<Self> {
        let data = bytes(data)?;
        internal::check_size(data.as_bytes().len()).map_err(to_py)?;
        Ok(Region::from_image(data.as_bytes(), model.parse().map_err(to_py)?).into())
    }

    /// The size in bytes.
    #[getter]
    fn size(&self) -> usize {
        self.region.size_bytes()
    }

    /// "word", "line" or "eadr".
    #[getter]
    fn model(&self) -> String {
        self.region.model().to_string()
    }

    /// The steps so far: one for each word of a store, and one for a flush or a fence.
    #[getter]
    fn clock(&self) -> PyResult<u64> {
        Ok(self.region()?.clock())
    }

    fn __len__(&self) -> usize {
        self.size()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.region)
    }

    /// Stores through the cache. It needs a flush and a fence to be durable.
    fn store(&self, off: Size, data: &Bound<'_, PyAny>) -> PyResult<()> {
        self.write(Kind::Store, off, data)
    }

    /// Stores past the cache. It needs this thread's fence to be durable, and no flush.
    fn ntstore(&self, off: Size, data: &Bound<'_, PyAny>) -> PyResult<()> {
        self.write(Kind::NtStore, off, data)
    }

    /// A copy of `n` bytes.
    fn load<'py>(&self, py: Python<'py>, off: Size, n: Size) -> PyResult<Bound<'py, PyBytes>> {
        let region = self.holding(off.0, n.0)?;
        PyBytes::new_with(py, n.0, |into| {
            region.load(off.0, into);
            Ok(())
        })
    }

    /// `rust_core.checksum` of `n` bytes. A check assumes that torn bytes never match a stored sum.
    #[pyo3(signature = (off, n, seed = Seed(0)), text_signature = "($self, off, n, seed=0)")]
    fn checksum(&self, off: Size, n: Size, seed: Seed) -> PyResult<u64> {
        Ok(self.holding(off.0, n.0)?.checksum(off.0, n.0, seed.0))
    }

    /// The bytes of `ranges`, each `(off, n)`, joined, if `valid(bytes)` is true; otherwise None.
    ///
    /// A check tries `valid` on many torn contents, so it must judge only the bytes that it is given.
    fn load_checked<'py>(
        &self,
        ranges: &Bound<'py, PyAny>,
        valid: &Bound<'py, PyAny>,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let (py, ranges) = (valid.py(), self.ranges(ranges)?);
        if !valid.is_callable() {
            let message = format!("valid must be a function valid(bytes), not {valid:?}");
            return Err(INVALID_ARGUMENT.new_err(message));
        }
        let bytes = internal::load_checked(self.region()?, &ranges, &mut |bytes, asked| {
            let answer = valid.call1((PyBytes::new(py, bytes),));
            match answer.and_then(|answer| answer.is_truthy()) {
                Err(error)
                    if asked == Asked::OnTrial && error.is_instance_of::<PyException>(py) =>
                {
                    Ok(true)
                }
                answer => answer,
            }
        })?;
        Ok(bytes.map(|bytes| PyBytes::new(py, &bytes)))
    }

    /// Whether the bytes at `off` are `data`. It gives a check fewer states than a load does.
    fn equals(&self, off: Size, data: &Bound<'_, PyAny>) -> PyResult<bool> {
        let data = bytes(data)?;
        let data = data.as_bytes();
        Ok(self.holding(off.0, data.len())?.equals(off.0, data))
    }

    /// The offset of the first 8-byte word in the range that lies from `low` to `high`, or None.
    fn find_word(&self, off: Size, n: Size, low: Word, high: Word) -> PyResult<Option<usize>> {
        let region = self.words("find_word", off.0, n.0)?;
        Ok(region.find_word(off.0, n.0, &(low.0..=high.0)))
    }

    /// Starts to write back the line that holds `off`. This thread's next fence finishes it.
    fn clwb(&self, off: Size) -> PyResult<()> {
        self.apply(Kind::Flush, off.0, 1, &[])
    }

    /// The same as `clwb`, as far as crashes go.
    fn clflushopt(&self, off: Size) -> PyResult<()> {
        self.clwb(off)
    }

    /// Writes back the line that holds `off`, with no need for a fence.
    fn clflush(&self, off: Size) -> PyResult<()> {
        self.apply(Kind::Clflush, off.0, 1, &[])
    }

    /// Finishes this thread's flushes and non-temporal stores.
    fn sfence(&self) -> PyResult<()> {
        self.apply(Kind::Sfence, 0, 0, &[])
    }

    /// The same as `sfence`, as far as crashes go.
    fn mfence(&self) -> PyResult<()> {
        self.apply(Kind::Mfence, 0, 0, &[])
    }

    /// `clwb` of each line in the range, then `sfence`.
    fn persist(&self, off: Size, n: Size) -> PyResult<()> {
        self.apply(Kind::Flush, off.0, n.0, &[])?;
        self.sfence()
    }

    /// Locked compare-and-swap of an aligned word. If it swaps, it is a fence and then a store.
    fn cas(&self, off: Size, old: Word, new: Word) -> PyResult<bool> {
        let region = self.words("cas", off.0, WORD_BYTES)?;
        Ok(internal::cas(region, off.0, old.0, new.0))
    }

    /// Tells `crashsim.check` that the program has promised `value` to its caller.
    #[pyo3(signature = (value = None))]
    fn ack(&self, py: Python<'_>, value: Option<Bound<'_, PyAny>>) -> PyResult<()> {
        let region = self.region()?;
        if !internal::is_checked(region) {
            return Err(INVALID_ARGUMENT.new_err("ack works only on the `mem` of crashsim.check"));
        }
        let value = value.unwrap_or_else(|| py.None().into_bound(py));
        internal::ack(region, promise::of(value)?);
        Ok(())
    }

    /// Declares that the program computes for this long, for `sim.cost`. A check ignores it.
    fn compute(&self, time_ns: f64) -> PyResult<()> {
        if !(0.0..=1e15).contains(&time_ns) {
            let message = format!("compute takes 0 to 1e15 nanoseconds, not {time_ns}");
            return Err(INVALID_ARGUMENT.new_err(message));
        }
        pmwal::cost::compute(self.region()?, time_ns.round() as usize);
        Ok(())
    }

    /// The same memory as thread `n` uses it: its fences finish only its own flushes.
    fn thread(&self, n: &Bound<'_, PyAny>) -> PyResult<Self> {
        let what = "a thread's number lies between 0 and 2**32 - 1";
        Ok((self.region()?.thread(integer(n, &INVALID_ARGUMENT, what)?)).into())
    }

    /// Whole cache lines of this region, with offsets that start again at 0. They crash with it.
    fn slice(&self, off: Size, n: Size) -> PyResult<Self> {
        let slice = self.holding(off.0, n.0)?.slice(off.0, n.0);
        Ok(slice.map_err(to_py)?.into())
    }

    /// The offsets of the lines that are not yet certain to be durable.
    fn unflushed_lines(&self) -> PyResult<Vec<usize>> {
        Ok(self.region()?.unflushed_lines())
    }

    /// A lazy iterator of each distinct image that a power cut now could leave.
    fn crash_images(&self) -> PyResult<Images> {
        Ok(Images {
            images: Mutex::new(self.region()?.crash_images()),
            size_bytes: self.size(),
        })
    }

    /// A new region that holds one of `crash_images()`. This one is unchanged.
    #[pyo3(signature = (seed = Seed(0)), text_signature = "($self, seed=0)")]
    fn crash(&self, seed: Seed) -> PyResult<Self> {
        Ok(self.region()?.crash(seed.0).into())
    }

    /// A new region after a crash of the process alone: every store is seen, none became durable.
    fn crash_process(&self) -> PyResult<Self> {
        Ok(self.region()?.crash_process().into())
    }

    /// A new region in the state that this one had at an earlier `clock`, since its last crash.
    fn rewind(&self, clock: &Bound<'_, PyAny>) -> PyResult<Self> {
        let clock = integer(
            clock,
            &INVALID_ARGUMENT,
            "a clock is a value of Region.clock",
        )?;
        Ok(self.region()?.rewind(clock).map_err(to_py)?.into())
    }
}

/// Runs `body(0)` to `body(count - 1)` under the scheduler. `body` must catch everything.
/// Returns the description of a deadlock, if there was one.
#[pyfunction]
fn _run_threads(
    mem: &PyRegion,
    count: usize,
    body: Py<PyAny>,
    seed: Option<Seed>,
) -> PyResult<Option<String>> {
    let region = mem.region()?;
    if let Some(seed) = seed {
        region.seed_threads(seed.0);
    }
    let run = |index| Python::attach(|py| drop(body.call1(py, (index,))));
    Ok(region
        .run_threads(count, run)
        .err()
        .map(|deadlock| deadlock.to_string()))
}

/// The states from number `start` up to `stop` that a tier holds of a power cut at `clock`.
#[pyfunction]
fn _tier_states(
    mem: &PyRegion,
    clock: u64,
    tier: usize,
    start: usize,
    stop: usize,
) -> PyResult<Vec<PyRegion>> {
    let states = internal::tier_states(mem.region()?, clock, tier, start..stop).map_err(to_py)?;
    Ok(states.into_iter().map(PyRegion::from).collect())
}

/// What the first `finished` tiers cover, in words.
#[pyfunction]
fn _tiers_bound(finished: usize) -> String {
    internal::tiers_bound(finished)
}

/// The clocks of the power cuts that cover the history, with each one's number of images.
#[pyfunction]
fn _crash_points<'py>(mem: &PyRegion, py: Python<'py>) -> PyResult<Vec<(u64, Bound<'py, PyAny>)>> {
    let points = internal::crash_points(mem.region()?).map_err(to_py)?;
    points
        .iter()
        .map(|(clock, count)| Ok((*clock, big_integer(py, count)?)))
        .collect()
}

/// What a power cut at `clock` that leaves `image` has lost and kept, and what is missing.
/// `is_needed` is as in `internal::explain`; without it, every store that survived is.
#[pyfunction]
#[pyo3(signature = (mem, clock, image, is_needed = None))]
fn _explain(
    mem: &PyRegion,
    clock: u64,
    image: &[u8],
    is_needed: Option<Bound<'_, PyAny>>,
) -> PyResult<String> {
    let mut raised = Ok(());
    let text = internal::explain(mem.region()?, clock, image, &mut |words| {
        let Some(ask) = is_needed.as_ref().filter(|_| raised.is_ok()) else {
            return true;
        };
        let answer = ask.call1((words.to_vec(),)).and_then(|a| a.is_truthy());
        answer.map_err(|error| raised = Err(error)).unwrap_or(true)
    });
    raised.and(text.map_err(to_py))
}

/// Whether a power cut at `clock` may leave `image`.
#[pyfunction]
fn _may_leave(mem: &PyRegion, clock: u64, image: &[u8]) -> PyResult<bool> {
    internal::may_leave(mem.region()?, clock, image).map_err(to_py)
}

/// Remembers all history from now on, not only the recent part, and if asked its source lines.
#[pyfunction]
#[pyo3(signature = (mem, with_sources = false))]
fn _keep_history(mem: &PyRegion, with_sources: bool) -> PyResult<()> {
    if with_sources {
        internal::keep_sources(mem.region()?);
    }
    mem.region().map(internal::keep_history)
}

/// Runs a store of `data`, a flush of `n` bytes, a fence or an "ack" that was recorded at `label`.
#[pyfunction]
#[pyo3(signature = (mem, kind, label, off = Size(0), n = Size(0), data = None))]
fn _record(
    mem: &PyRegion,
    kind: &str,
    label: &str,
    off: Size,
    n: Size,
    data: Option<&[u8]>,
) -> PyResult<()> {
    use Kind::{Ack, Clflush, Flush, Locked, Mfence, NtStore, Sfence, Store};
    let kinds = [Store, NtStore, Flush, Clflush, Sfence, Mfence, Locked, Ack];
    let Some(kind) = kinds.into_iter().find(|known| known.name() == kind) else {
        return Err(INVALID_ARGUMENT.new_err(format!("unknown operation {kind:?}")));
    };
    let data = data.filter(|_| kind.is_store()).unwrap_or_default();
    let len = if kind.is_store() { data.len() } else { n.0 };
    let region = mem.holding(off.0, len)?;
    internal::apply(region, kind, off.0..off.0 + len, data, Some(label));
    Ok(())
}

/// The iterator of `Region.crash_images`.
#[pyclass(name = "CrashImages", module = "rust_core", frozen)]
struct Images {
    images: Mutex<CrashImages>,
    size_bytes: usize,
}

#[pymethods]
impl Images {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        // `list(images)` runs no Python code, and may have 2^128 items to go.
        py.check_signals()?;
        let mut found = false;
        let image = PyBytes::new_with(py, self.size_bytes, |into| {
            let mut images = self.images.lock().unwrap_or_else(PoisonError::into_inner);
            found = images.next_into(into);
            Ok(())
        })?;
        Ok(found.then_some(image))
    }
}
