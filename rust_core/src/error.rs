//! Everything that can go wrong with a log.

use std::io;
use std::path::{Path, PathBuf};

use crate::{Label, Lsn};

/// The result of a call on a log.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call on a log failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is impossible; the text says which, and what is allowed.
    #[error("{0}")]
    InvalidArgument(String),

    /// The ring has no room. Nothing was written; truncate and try again.
    #[error(
        "the log is full: the append needs {needed_bytes} bytes, headers included, and \
         {free_bytes} are left; truncate old records to make room"
    )]
    LogFull {
        /// The room that the append needs, headers included.
        needed_bytes: usize,
        /// The room that is left.
        free_bytes: usize,
    },

    /// A record or a batch is larger than this log ever accepts.
    #[error("{size_bytes} bytes are too many: this log takes at most {max_bytes} at once")]
    TooLarge {
        /// The record's length, or a batch's size with its headers.
        size_bytes: usize,
        /// The limit.
        max_bytes: usize,
    },

    /// The LSN is not one that this log gave out.
    #[error("no record starts at LSN {lsn}; the log runs from {start_lsn} to {end_lsn}")]
    NoRecord {
        /// The LSN that was given.
        lsn: Lsn,
        /// The start of the log.
        start_lsn: Lsn,
        /// The end of the log.
        end_lsn: Lsn,
    },

    /// Only durable records can be read.
    #[error("LSN {lsn} is not durable yet; commit it before reading it")]
    NotDurable {
        /// The LSN that was given.
        lsn: Lsn,
    },

    /// A reader was overtaken by a truncation, or started behind one.
    #[error("LSN {lsn} has been truncated; the log now starts at {start_lsn}")]
    Truncated {
        /// Where the reader was.
        lsn: Lsn,
        /// The start of the log.
        start_lsn: Lsn,
    },

    /// The medium holds no log, or only part of the header of one whose creation was interrupted.
    #[error("not a pmwal log: there is no valid header")]
    NotALog,

    /// The log belongs to another structure than the one that tried to open it.
    #[error(
        "this log holds {}, not {expected}",
        found.map_or("plain records".to_owned(), |found| found.to_string())
    )]
    WrongLabel {
        /// The label in the options.
        expected: Label,
        /// The label in the header.
        found: Option<Label>,
    },

    /// The data was written by a later release.
    #[error(
        "the format has version {found}, and this release reads up to {supported}: upgrade pmwal"
    )]
    NewerVersion {
        /// The version of the data.
        found: u16,
        /// The newest version that this release reads.
        supported: u16,
    },

    /// The file is shorter than the log that its header describes.
    #[error(
        "the log was cut short: it should have at least {expected_bytes} bytes, and has {found_bytes}"
    )]
    CutShort {
        /// The size in the header, or that of the smallest log if the header is cut too.
        expected_bytes: u64,
        /// The size of the file.
        found_bytes: u64,
    },

    /// Both copies of the header are damaged.
    #[error("both copies of the log's header are damaged")]
    CorruptHeader,

    /// A record that is known to have been committed is damaged.
    #[error(
        "committed data is damaged at LSN {lsn}; salvaging the log keeps the records before it"
    )]
    Corrupt {
        /// The first damaged record.
        lsn: Lsn,
    },

    /// Another writer, in this process or another, has the file open.
    #[error("{}: another writer has this log open", path.display())]
    Locked {
        /// The log's file.
        path: PathBuf,
    },

    /// A sync failed or a writer panicked. Uncommitted records may or may not be durable, and every
    /// later write is refused until the log is opened again.
    #[error("the log has failed and must be opened again: {cause}")]
    Failed {
        /// The first failure.
        cause: String,
    },

    /// The operating system refused to work on the log's file.
    #[error("{}: {source}", path.display())]
    File {
        /// The log's file.
        path: PathBuf,
        /// What the operating system said.
        source: io::Error,
    },

    /// A wait was ended by [`Wal::cancel_waits`](crate::Wal::cancel_waits).
    #[error("the log is being closed")]
    Closing,

    /// A call on a [`Medium`](crate::Medium) failed. `?` makes this of a flush's or a fence's error.
    #[error("the medium failed: {0}")]
    Io(#[from] io::Error),
}

impl Error {
    /// Names the file in an error of the operating system.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| {
            let path = path.to_owned();
            match source.kind() {
                io::ErrorKind::WouldBlock => Self::Locked { path },
                _ => Self::File { path, source },
            }
        }
    }
}
