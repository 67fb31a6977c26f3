//! The microbenchmarks, for `python -m sim calibrate`.

use std::io;
use std::path::{Path, PathBuf};

use pmwal::calibrate::{Figures, Microbench};
use pyo3::prelude::*;

use crate::errors::to_py;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyMicrobench>()
}

/// Nameless scratch files in a folder, to measure on. They go when this object does.
#[pyclass(name = "_Microbench", module = "rust_core")]
struct PyMicrobench {
    bench: Microbench,
    folder: PathBuf,
}

#[pymethods]
impl PyMicrobench {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf, size_bytes: usize) -> PyResult<Self> {
        let bench = py.detach(|| Microbench::new(&folder, size_bytes));
        let bench = bench.map_err(|source| in_folder(&folder, source))?;
        Ok(Self { bench, folder })
    }

    /// "DAX", "DRAM" or "disk".
    #[getter]
    fn medium(&self) -> &'static str {
        self.bench.medium()
    }

    /// One microbenchmark's figures; none if this machine cannot run it.
    fn run(
        &mut self,
        py: Python<'_>,
        name: &str,
        amount: usize,
        threads: usize,
    ) -> PyResult<Figures> {
        let figures = py.detach(|| self.bench.run(name, amount, threads));
        figures.map_err(|source| in_folder(&self.folder, source))
    }
}

fn in_folder(folder: &Path, source: io::Error) -> PyErr {
    let path = folder.to_owned();
    to_py(pmwal::Error::File { path, source })
}
