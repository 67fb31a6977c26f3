//! Arguments of the emulator's methods, refused with errors that name the cause.

use pmwal::explore::Count;
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyInt, PyMemoryView};

use crate::errors::{Class, INVALID_ARGUMENT, OUT_OF_RANGE};

/// An integer in the range of `T`. `what` says what is allowed.
pub fn integer<'py, T>(value: &Bound<'py, PyAny>, class: &Class, what: &str) -> PyResult<T>
where
    T: for<'a> FromPyObject<'a, 'py, Error = PyErr>,
{
    value.extract().map_err(|error: PyErr| {
        if error.is_instance_of::<PyOverflowError>(value.py()) {
            class.new_err(format!("{what}, not {value}"))
        } else {
            error
        }
    })
}

/// An offset or a length.
#[derive(Clone, Copy)]
pub struct Size(pub usize);

impl FromPyObject<'_, '_> for Size {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let what = "an offset or a size lies between 0 and the size of the region";
        integer(&value, &OUT_OF_RANGE, what).map(Self)
    }
}

/// Any integer as a seed, taken modulo 2^64.
#[derive(Clone, Copy)]
pub struct Seed(pub u64);

impl FromPyObject<'_, '_> for Seed {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match value.extract() {
            Err(error) if PyErr::is_instance_of::<PyOverflowError>(&error, value.py()) => {
                let whole = value.call_method0("__index__")?;
                whole.bitand(u64::MAX)?.extract().map(Self)
            }
            other => other.map(Self),
        }
    }
}

/// An 8-byte word, as an integer or as its little-endian bytes.
pub struct Word(pub u64);

impl FromPyObject<'_, '_> for Word {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let what = "a word is 8 bytes, or an integer from 0 to 2**64 - 1";
        let Ok(bytes) = bytes(&value) else {
            return integer(&value, &INVALID_ARGUMENT, what).map(Self);
        };
        let word = bytes.as_bytes().try_into().map(u64::from_le_bytes);
        let wrong = |_| INVALID_ARGUMENT.new_err(format!("{what}, not {bytes}"));
        word.map(Self).map_err(wrong)
    }
}

/// The bytes of any buffer.
pub fn bytes<'py>(data: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    if let Ok(bytes) = data.cast::<PyBytes>() {
        return Ok(bytes.clone());
    }
    let Ok(view) = PyMemoryView::from(data) else {
        let name = data.get_type().name()?;
        let message = format!("expected bytes or another buffer, not {name}");
        return Err(PyTypeError::new_err(message));
    };
    Ok(view.call_method0("tobytes")?.cast_into()?)
}

/// A count of states, as a Python integer.
pub fn big_integer<'py>(py: Python<'py>, count: &Count) -> PyResult<Bound<'py, PyAny>> {
    let bytes = PyBytes::new(py, &count.to_le_bytes());
    py.get_type::<PyInt>()
        .call_method1("from_bytes", (bytes, "little"))
}
