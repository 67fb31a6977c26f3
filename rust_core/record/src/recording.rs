//! A recording: the state that a program started from, and what it did, in order.
//!
//! These types are also the saved format (see `format.rs`), so fields and variants keep their
//! order, and a new variant goes last.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The most bytes that a pool, or all the files of a folder together, may hold.
pub const MAX_CONTENT_BYTES: u64 = 2 << 30;
/// The most files that a recording may number, those that the program creates included.
pub const MAX_FILES: usize = 200_000;
/// The most events in a recording.
pub const MAX_EVENTS: usize = 5_000_000;
/// The most bytes that the events of a recording may carry together.
pub const MAX_EVENT_BYTES: u64 = 2 << 30;

/// The size of a cache line.
pub const LINE_BYTES: u64 = 64;

/// An index into [`Recording::files`]. Unlike an inode number, it is never reused.
pub type FileId = u32;
/// The pool, or the folder itself.
pub const ROOT: FileId = 0;

/// One run of a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recording {
    /// The program and its arguments, for display.
    pub command: Vec<String>,
    /// Every file as it began. One that the program created begins empty and has no name.
    pub files: Vec<File>,
    /// The names at the start. A directory's own name comes before those in it.
    pub names: Vec<(Name, FileId)>,
    /// The places in the program that events came from.
    pub sites: Vec<Site>,
    /// What happened, in the order in which it took effect.
    pub events: Vec<Event>,
    /// What a verdict on this recording must mention.
    pub notes: Vec<String>,
}

impl Recording {
    /// Whether this is the recording of a pool, and not of a folder.
    pub fn is_pool(&self) -> bool {
        self.files[ROOT as usize].kind == FileKind::Regular
    }

    /// All that the program wrote to its standard output.
    pub fn output(&self) -> Vec<u8> {
        let parts = self.events.iter().filter_map(|event| match &event.op {
            Op::Output { data } => Some(data.as_slice()),
            _ => None,
        });
        parts.collect::<Vec<_>>().concat()
    }
}

/// An inode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct File {
    pub kind: FileKind,
    /// The permission bits.
    pub mode: u32,
    /// Its first path within the folder, for messages. A pool has its file's name.
    pub path: String,
    /// The contents, or the target of a symbolic link.
    pub data: Vec<u8>,
}

/// Sockets, FIFOs and devices hold no data, and are left out of a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    Regular,
    Directory,
    Symlink,
}

/// An entry of a directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    pub directory: FileId,
    pub name: Vec<u8>,
}

/// One step of one thread.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// The threads of all processes are numbered from 0, in the order of their first events.
    pub thread: u32,
    /// An index into [`Recording::sites`].
    pub site: u32,
    pub op: Op,
}

/// What an event did. Offsets are in the file, never addresses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// A write to standard output.
    Output { data: Vec<u8> },

    /// A cached store to the pool, by one instruction. It may have any length and alignment.
    Store { offset: u64, data: Vec<u8> },
    /// A non-temporal store to the pool.
    NtStore { offset: u64, data: Vec<u8> },
    /// A flush of the pool's cache line that starts at `offset`.
    Flush { kind: FlushKind, offset: u64 },
    /// A fence. A locked instruction on the pool is a fence and then a store.
    Fence { kind: FenceKind },

    /// New contents for a range of a file, which grows if the range ends beyond it.
    Write {
        file: FileId,
        offset: u64,
        data: Vec<u8>,
        kind: WriteKind,
    },
    /// A new length, shorter or longer.
    Truncate { file: FileId, size_bytes: u64 },
    /// An `fallocate` that makes the file at least `offset + size_bytes` long.
    Allocate {
        file: FileId,
        offset: u64,
        size_bytes: u64,
    },
    /// The first name of a new file, directory or symbolic link.
    Create { name: Name, file: FileId },
    /// A further name, or the first of a file that was opened with `O_TMPFILE`.
    Link { name: Name, file: FileId },
    /// An `unlink` or `rmdir`.
    Unlink { name: Name, file: FileId },
    /// `file` moves, and replaces whatever `to` named.
    Rename { from: Name, to: Name, file: FileId },
    /// `file`, at `from`, swaps names with the file at `to`.
    Exchange { from: Name, to: Name, file: FileId },
    /// A sync call. No other call on the folder ran between its start and its return.
    Sync {
        file: FileId,
        kind: SyncKind,
        ok: bool,
    },
}

impl Op {
    /// The bytes that the event stores, writes or outputs, if any.
    pub fn data(&self) -> &[u8] {
        match self {
            Self::Output { data }
            | Self::Store { data, .. }
            | Self::NtStore { data, .. }
            | Self::Write { data, .. } => data,
            _ => &[],
        }
    }
}

/// The instruction that flushed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FlushKind {
    Clflush,
    Clflushopt,
    Clwb,
}

/// The instruction that fenced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FenceKind {
    Sfence,
    Mfence,
    /// A locked read-modify-write, but not a compare-and-swap that failed.
    Locked,
}

/// How bytes came into a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WriteKind {
    /// A call that makes nothing durable, with or without `O_DIRECT`.
    Plain,
    /// A call with `O_SYNC`, `O_DSYNC`, `RWF_SYNC` or `RWF_DSYNC`.
    Synced,
    /// Stores to a shared mapping, found by comparison. Their order since the last call is not
    /// known, and the thread and site are those of the call before which they were found.
    Mapped,
}

/// The call that synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SyncKind {
    Fsync,
    Fdatasync,
    /// `msync` with `MS_SYNC`. The range is of whole pages, and may end beyond the file.
    Msync {
        offset: u64,
        size_bytes: u64,
    },
    /// `sync` or `syncfs`. The file is [`ROOT`].
    Everything,
    /// `sync_file_range`, or `msync` without `MS_SYNC`. Neither makes anything durable.
    Writeback,
}

/// A system call or an instruction, and the calls that led to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    /// Such as `pwrite64` or `movnti`.
    pub call: String,
    /// Innermost first, from the first frame in the user's own code if there is one.
    pub frames: Vec<Frame>,
}

/// A place in a program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frame {
    /// The function, or else the binary and an offset, as `app+0x1a2b`.
    pub function: String,
    /// The source file and line, if the binary has debug information.
    pub source: Option<(String, u32)>,
}

impl fmt::Display for Frame {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((path, line)) = &self.source {
            let file = path.rsplit('/').next().unwrap_or(path);
            write!(out, "{file}:{line} in ")?;
        }
        out.write_str(&self.function)
    }
}
