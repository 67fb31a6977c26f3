//! The exceptions of `rust_core`, and how the core's errors become them.

use std::io::ErrorKind;

use pyo3::exceptions::{
    PyException, PyFileExistsError, PyFileNotFoundError, PyIndexError, PyOSError,
    PyPermissionError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};

/// An exception class, made on first use. Several have a built-in second base, so that both
/// `except rust_core.Error` and, say, `except ValueError` catch them.
pub struct Class {
    name: &'static str,
    doc: &'static str,
    parent: Option<&'static Class>,
    builtin: Option<fn(Python<'_>) -> Bound<'_, PyType>>,
    made: PyOnceLock<Py<PyType>>,
}

impl Class {
    fn get<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, PyType>> {
        let made = self.made.get_or_try_init(py, || {
            let mut bases = Vec::new();
            if let Some(parent) = self.parent {
                bases.push(parent.get(py)?.clone());
            }
            bases.extend(self.builtin.map(|builtin| builtin(py)));
            let members = PyDict::new(py);
            members.set_item("__module__", "rust_core")?;
            members.set_item("__doc__", self.doc)?;
            let arguments = (self.name, PyTuple::new(py, bases)?, members);
            let class = py.get_type::<PyType>().call1(arguments)?;
            PyResult::Ok(class.cast_into::<PyType>()?.unbind())
        })?;
        Ok(made.bind(py))
    }

    /// An exception of this class.
    pub fn new_err(&self, message: impl Into<String>) -> PyErr {
        self.build(|class| class.call1((message.into(),)))
    }

    fn build(
        &self,
        make: impl for<'py> FnOnce(&Bound<'py, PyType>) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyErr {
        Python::attach(|py| match self.get(py).and_then(make) {
            Ok(exception) => PyErr::from_value(exception),
            Err(failure) => failure,
        })
    }
}

macro_rules! classes {
    ($($id:ident = $name:ident($($parent:ident)? $(+ $builtin:ty)?) $doc:literal;)*) => {
        $(pub static $id: Class = Class {
            name: stringify!($name),
            doc: $doc,
            parent: classes!(@optional $(&$parent)?),
            builtin: classes!(@optional $(|py| py.get_type::<$builtin>())?),
            made: PyOnceLock::new(),
        };)*

        /// Adds every exception class to the module.
        pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
            $(module.add($id.name, $id.get(module.py())?)?;)*
            Ok(())
        }
    };
    (@optional) => { None };
    (@optional $value:expr) => { Some($value) };
}

classes! {
    ERROR = Error(+ PyException) "The base of every error that rust_core raises.";
    INVALID_ARGUMENT = InvalidArgument(ERROR + PyValueError) "An argument is impossible.";
    OUT_OF_RANGE = OutOfRange(INVALID_ARGUMENT + PyIndexError) "A range lies outside the region.";
    CLOSED = Closed(ERROR + PyValueError) "The object can no longer be used.";
    CHECK_ERROR = CheckError(ERROR) "A crash check could not reach a verdict.";
    LOG_FULL = LogFull(ERROR) "The ring has no room until records are truncated.";
    TOO_LARGE = TooLarge(ERROR) "A record or a batch can never fit.";
    TRUNCATED = Truncated(ERROR) "The record at `lsn` was truncated before it was read.";
    NOT_A_LOG = NotALog(ERROR) "The file or region holds no log.";
    NEWER_VERSION = NewerVersion(ERROR) "The data was written by a later release of pmwal.";
    CORRUPT = Corrupt(ERROR) "Committed data is damaged, at `lsn` if that is not None.";
    LOCKED = Locked(ERROR) "Another writer has the file open.";
    FAILED = Failed(ERROR) "A sync or a writer failed, so the log must be opened again.";
    FILE_ERROR = FileError(ERROR + PyOSError) "The operating system refused to work on the file.";
    FILE_EXISTS = FileExists(FILE_ERROR + PyFileExistsError) "The file is already there.";
    FILE_NOT_FOUND = FileNotFound(FILE_ERROR + PyFileNotFoundError) "The file is not there.";
    FILE_DENIED = FileDenied(FILE_ERROR + PyPermissionError) "The file's permissions forbid it.";
}

/// The exception for an error of the core.
pub fn to_py(error: pmwal::Error) -> PyErr {
    use pmwal::Error as E;
    let message = error.to_string();
    let with_lsn = |class: &Class, lsn: Option<pmwal::Lsn>| {
        class.build(|class| {
            let exception = class.call1((&message,))?;
            exception.setattr("lsn", lsn.map(u64::from))?;
            Ok(exception)
        })
    };
    match error {
        E::InvalidArgument(_) | E::NoRecord { .. } | E::NotDurable { .. } => {
            INVALID_ARGUMENT.new_err(message)
        }
        E::LogFull { .. } => LOG_FULL.new_err(message),
        E::TooLarge { .. } => TOO_LARGE.new_err(message),
        E::Truncated { lsn, .. } => with_lsn(&TRUNCATED, Some(lsn)),
        E::NotALog => NOT_A_LOG.new_err(message),
        E::NewerVersion { .. } => NEWER_VERSION.new_err(message),
        E::Corrupt { lsn } => with_lsn(&CORRUPT, Some(lsn)),
        E::CorruptHeader | E::CutShort { .. } => with_lsn(&CORRUPT, None),
        E::Locked { .. } => LOCKED.new_err(message),
        E::Failed { .. } | E::Io(_) => FAILED.new_err(message),
        E::Closing => CLOSED.new_err(message),
        E::File { path, source } => {
            let class = match source.kind() {
                ErrorKind::AlreadyExists => &FILE_EXISTS,
                ErrorKind::NotFound => &FILE_NOT_FOUND,
                ErrorKind::PermissionDenied => &FILE_DENIED,
                _ => &FILE_ERROR,
            };
            let Some(errno) = source.raw_os_error() else {
                return class.new_err(message);
            };
            class.build(|class| {
                let cause = class
                    .py()
                    .import("os")?
                    .call_method1("strerror", (errno,))?;
                class.call1((errno, cause, path.as_os_str()))
            })
        }
        _ => ERROR.new_err(message),
    }
}
