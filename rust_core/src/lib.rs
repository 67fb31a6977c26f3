#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

#[doc(hidden)]
pub mod calibrate;
#[doc(hidden)]
pub mod cost;
mod error;
pub mod explore;
mod host;
#[doc(hidden)]
pub mod internal;
mod label;
mod lsn;
mod medium;
mod rng;
mod schedule;
mod sync;
mod wal;

pub use error::{Error, Result};
pub use label::Label;
pub use lsn::Lsn;
pub use medium::emulated::{CrashImages, Model, Region};
pub use medium::mapped::Mapped;
#[cfg(loom)]
pub use medium::mapped::group_sync::GroupSync;
pub use medium::{Durability, LINE_BYTES, Medium, WORD_BYTES, checksum};
#[cfg(loom)]
pub use sync::set_loom_timeouts;
pub use wal::{
    Ending, Inspection, MAX_PADDING_BYTES, Options, Policy, Records, Stats, Wal, footprint_bytes,
};
