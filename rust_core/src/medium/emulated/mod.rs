//! Emulated persistent memory: it records every store, flush and fence, and can crash.
//!
//! A [`Region`] only records. [`machine`] replays the record by the rules of the model, and
//! [`view`] lets a program run on all the outcomes of a crash at once.

mod as_medium;
pub(crate) mod checked;
pub(crate) mod contents;
pub(crate) mod count;
mod crash;
pub(crate) mod held;
pub(crate) mod image;
pub(crate) mod machine;
pub(crate) mod path;
pub(crate) mod region;
pub(crate) mod run;
mod span;
pub(crate) mod tears;
pub(crate) mod trace;
pub(crate) mod view;

use std::fmt;
use std::str::FromStr;

pub use crash::CrashImages;
pub use region::Region;

use crate::Error;

/// What a crash may keep. Each model allows all that the ones after it allow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Model {
    /// For each aligned 8-byte word, any prefix of the stores to it. This is what x86 promises.
    #[default]
    Word,
    /// For each cache line, any prefix of the cached stores to it.
    Line,
    /// Every cached store, because the caches are flushed when power fails.
    Eadr,
}

impl Model {
    /// The models, from the one that promises least to the one that promises most.
    pub const ALL: &[Self] = &[Self::Word, Self::Line, Self::Eadr];
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Word => "word",
            Self::Line => "line",
            Self::Eadr => "eadr",
        })
    }
}

impl FromStr for Model {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|model| model.to_string() == name);
        found.copied().ok_or_else(|| {
            Error::InvalidArgument(format!(
                "unknown model {name:?}. Choose from: word, line, eadr"
            ))
        })
    }
}
