//! A program's operations, for `sim.cost`.

use std::collections::BTreeMap;
use std::path::Path;

use pmwal::cost::{Meter, Operation};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::arguments::Seed;
use crate::errors::to_py;
use crate::region::{PyRegion, shape};

/// The kind, the thread, the offset, the length and the source line.
type Fields<'py> = (&'static str, u32, usize, usize, Bound<'py, PyString>);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_operations, module)?)
}

/// Runs `setup` and then `program` on a new region, and returns what `program` did.
#[pyfunction]
fn _operations<'py>(
    program: &Bound<'py, PyAny>,
    size: &Bound<'py, PyAny>,
    setup: &Bound<'py, PyAny>,
    seed: Seed,
) -> PyResult<Vec<Fields<'py>>> {
    let mut meter = Meter::new(shape(size, "word")?.0, seed.0);
    let mut run = |function: &Bound<'_, PyAny>| {
        function.call1((PyRegion::from(meter.region().clone()),))?;
        meter.take().map_err(to_py)
    };
    run(setup)?;
    let mut texts = BTreeMap::new();
    let fields = |mut op: Operation| {
        // A load that Python makes itself passes through this crate or `internal`, which is no news.
        let rust = &mut op.source.rust;
        rust.take_if(|at| is_glue(Path::new(at.file())));
        let text = texts.entry(op.source);
        let text = text.or_insert_with_key(|at| PyString::new(program.py(), &at.to_string()));
        let (offset, len) = (op.range.start, op.range.len());
        (op.kind.name(), op.thread, offset, len, text.clone())
    };
    Ok(run(program)?.into_iter().map(fields).collect())
}

fn is_glue(file: &Path) -> bool {
    file.parent() == Path::new(file!()).parent() || file.ends_with("internal.rs")
}
