//! The code under test, and the ways in which a call of it can fail.

use std::any::Any;
use std::fmt;

use crate::Region;
use crate::medium::emulated::trace::Ack;

/// The code under test.
pub trait Subject {
    /// Prepares the memory.
    fn setup(&mut self, mem: &Region) -> Result<(), Fault>;
    /// Does the work that crashes.
    fn program(&mut self, mem: &Region) -> Result<(), Fault>;
    /// Judges a crash state and, if `resumes`, goes on from it.
    fn recover(&mut self, mem: &Region, acked: &[Ack], resumes: bool) -> Result<(), Fault>;
}

/// An error of the code under test.
#[derive(Debug)]
pub struct Cause {
    pub(crate) message: String,
    pub(crate) original: Option<Box<dyn Any + Send + Sync>>,
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self {
            message,
            original: None,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Why a call did not succeed.
#[derive(Debug)]
pub enum Fault {
    /// The code failed.
    Wrong(Cause),
    /// The search must stop, as after Ctrl-C.
    Stop(Cause),
    /// The call ran out of time.
    Late,
}
