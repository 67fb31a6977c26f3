//! The choices that a log is opened with. Only the label and the layout are stored.

use std::fmt;
use std::str::FromStr;

use super::ring::Layout;
use crate::{Error, Label};

/// When and how records reach the medium. A log written with one policy opens with any other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// An append stores, flushes and fences its own record. A commit only waits.
    FlushPerInsert,
    /// An append only stores. A commit flushes all that is pending, and fences once.
    #[default]
    FlushPerCommit,
    /// An append stages its record in DRAM. A commit writes all that is pending with non-temporal
    /// stores, pads it to a whole cache line, and fences once. An append that commits at once is
    /// not staged.
    Streaming,
}

impl Policy {
    /// Every policy.
    pub const ALL: &[Self] = &[Self::FlushPerInsert, Self::FlushPerCommit, Self::Streaming];

    fn name(self) -> &'static str {
        match self {
            Self::FlushPerInsert => "flush-per-insert",
            Self::FlushPerCommit => "flush-per-commit",
            Self::Streaming => "streaming",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Policy {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.iter().find(|policy| policy.name() == name);
        found.copied().ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(|policy| policy.name()).collect();
            let known = known.join(", ");
            Error::InvalidArgument(format!("unknown policy {name:?}; choose one of {known}"))
        })
    }
}

/// What to do about damage to committed data.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum OnDamage {
    Refuse,
    KeepPrefix,
}

/// How to open a log. A bare [`Policy`] converts into the defaults for it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub(super) policy: Policy,
    pub(super) flush_only: bool,
    pub(super) label: Option<Label>,
    pub(super) whole_blocks: bool,
    format_1: bool,
}

impl Options {
    /// The defaults, with this policy.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            ..Self::default()
        }
    }

    /// Opts out of `msync` on a file that is not on persistent memory, as `PMEM_IS_PMEM_FORCE=1`
    /// does. Commits then survive a crash of the process, but **not a power cut**. Only x86-64 has
    /// the instructions; elsewhere this is ignored.
    #[must_use]
    pub fn flush_only(self, flush_only: bool) -> Self {
        Self { flush_only, ..self }
    }

    /// Gives a new log this [`Label`], and opens only a log that has it or an earlier version of it.
    #[must_use]
    pub fn label(self, label: Label) -> Self {
        let label = Some(label);
        Self { label, ..self }
    }

    /// Makes a new log that never writes to a 4 KiB block which holds committed records: for disks
    /// that may garble a block when power fails during its write.
    ///
    /// Each append, of one record or of a batch, then takes whole blocks, and the header takes two.
    /// The log needs at least 16 KiB, and [`Policy::Streaming`] acts as [`Policy::FlushPerCommit`].
    /// The choice is stored in the log. Opening needs no option, and with this one refuses any
    /// other log.
    #[must_use]
    pub fn whole_blocks(self, whole_blocks: bool) -> Self {
        Self {
            whole_blocks,
            ..self
        }
    }

    /// Whether [`whole_blocks`](Self::whole_blocks) is set, for a structure that cannot work with it.
    pub fn has_whole_blocks(&self) -> bool {
        self.whole_blocks
    }

    /// Makes a new log in format 1, to replay a violation that was saved when every log had it.
    #[doc(hidden)]
    #[must_use]
    pub fn format_1(self, format_1: bool) -> Self {
        Self { format_1, ..self }
    }

    /// The layout of a new log of this size.
    pub(super) fn layout(&self, capacity_bytes: usize) -> Result<Layout, Error> {
        let (layout, what) = if self.whole_blocks {
            (Layout::WholeBlocks, "a log of whole blocks")
        } else if self.format_1 || capacity_bytes < Layout::Apart.min_capacity_bytes() {
            (Layout::Adjacent, "a log")
        } else {
            (Layout::Apart, "a log")
        };
        let min_bytes = layout.min_capacity_bytes();
        if capacity_bytes < min_bytes {
            return Err(Error::InvalidArgument(format!(
                "{what} needs at least {min_bytes} bytes, and this one would have {capacity_bytes}"
            )));
        }
        Ok(layout)
    }
}

impl From<Policy> for Options {
    fn from(policy: Policy) -> Self {
        Self::new(policy)
    }
}
