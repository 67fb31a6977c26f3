//! The operations that a program ran on a region, in order.
//!
//! Time is a *clock* that counts steps: one for each word of a store, and one for a flush, a fence
//! or an acknowledgement. A crash "at" a clock value comes after that many steps.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

use crate::medium::WORD_BYTES;

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A store through the cache.
    Store,
    /// A non-temporal store.
    NtStore,
    /// `clwb` or `clflushopt` of each line of a range.
    Flush,
    /// `clflush`, which needs no fence.
    Clflush,
    /// `sfence`.
    Sfence,
    /// `mfence`.
    Mfence,
    /// The fence that a successful compare-and-swap implies.
    Locked,
    /// A promise to the program's caller.
    Ack,
    /// A load. It is recorded only among threads, for the warnings, and to be priced.
    Load,
    /// A lock, an atomic, or a thread's start or join; also recorded only for the warnings.
    Sync,
    /// The program's own computing, recorded only to be priced. Its range's length is nanoseconds.
    Compute,
}

impl Kind {
    /// Whether it changes memory.
    pub fn is_store(self) -> bool {
        matches!(self, Self::Store | Self::NtStore)
    }

    /// Whether it writes lines back.
    pub fn is_flush(self) -> bool {
        matches!(self, Self::Flush | Self::Clflush)
    }

    /// Whether it finishes its thread's flushes and non-temporal stores.
    pub fn is_fence(self) -> bool {
        matches!(self, Self::Sfence | Self::Mfence | Self::Locked)
    }

    /// Its name in a report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Store => "store",
            Self::NtStore => "ntstore",
            Self::Flush => "flush",
            Self::Clflush => "clflush",
            Self::Sfence => "sfence",
            Self::Mfence => "mfence",
            Self::Locked => "cas",
            Self::Ack => "ack",
            Self::Load => "load",
            Self::Sync => "sync",
            Self::Compute => "compute",
        }
    }
}

/// Where an operation was called from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// The caller in Rust.
    pub rust: Option<&'static Location<'static>>,
    /// The caller in another language.
    pub label: Option<Arc<str>>,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.rust, &self.label) {
            (Some(at), Some(label)) => write!(f, "{}:{} (from {label})", at.file(), at.line()),
            (Some(at), None) => write!(f, "{}:{}", at.file(), at.line()),
            (None, Some(label)) => f.write_str(label),
            (None, None) => f.write_str("an unknown line"),
        }
    }
}

/// An acknowledged value.
#[derive(Clone, Debug)]
pub enum Ack {
    /// From Rust.
    Number(u64),
    /// From another language.
    Foreign(Arc<dyn Any + Send + Sync>),
}

#[derive(Clone, Debug)]
pub(crate) struct Op {
    pub kind: Kind,
    pub thread: u32,
    pub range: Range<usize>,
    /// The clock before its first step.
    pub clock: u64,
    pub source: Source,
    /// The step of a steered schedule that it belongs to.
    pub step: Option<u32>,
    data_start: usize,
}

impl Op {
    /// The clock after its last step.
    pub fn end_clock(&self) -> u64 {
        self.clock
            + match self.kind {
                Kind::Store | Kind::NtStore => {
                    (self.range.end.div_ceil(WORD_BYTES) - self.range.start / WORD_BYTES) as u64
                }
                Kind::Load | Kind::Sync | Kind::Compute => 0,
                _ => 1,
            }
    }

    /// The offset of the word that a store writes in the step after `clock`.
    pub fn word_at(&self, clock: u64) -> usize {
        (self.range.start / WORD_BYTES + (clock - self.clock) as usize) * WORD_BYTES
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Trace {
    pub ops: Vec<Op>,
    pub acks: Vec<Ack>,
    pub clock: u64,
    /// The [step](Op::step) of the operations that are pushed now.
    pub step: Option<u32>,
    /// The clock at which recovery had returned, and `resume` began.
    pub resumed_at: Option<u64>,
    data: Vec<u8>,
}

impl Trace {
    pub fn starting_at(clock: u64) -> Self {
        Self {
            clock,
            ..Self::default()
        }
    }

    pub fn push(&mut self, kind: Kind, thread: u32, range: Range<usize>, data: &[u8], at: Source) {
        if self.ops.is_empty() {
            self.ops.reserve(16);
            self.data.reserve(512);
        }
        let op = Op {
            kind,
            thread,
            range,
            clock: self.clock,
            source: at,
            step: self.step,
            data_start: self.data.len(),
        };
        self.clock = op.end_clock();
        self.data.extend_from_slice(data);
        self.ops.push(op);
    }

    /// The bytes that a store wrote.
    pub fn data(&self, op: &Op) -> &[u8] {
        &self.data[op.data_start..][..op.range.len()]
    }

    pub fn has_stores(&self) -> bool {
        self.ops.iter().any(|op| op.kind.is_store())
    }

    pub fn size_bytes(&self) -> usize {
        self.data.len() + self.ops.len() * size_of::<Op>()
    }

    /// The operations that have a step after `clock`, and all that follow them.
    pub fn ops_from(&self, clock: u64) -> &[Op] {
        &self.ops[self.ops.partition_point(|op| op.end_clock() <= clock)..]
    }

    /// The operation that has the step after `clock`.
    pub fn next_step(&self, clock: u64) -> Option<&Op> {
        self.ops_from(clock).first()
    }

    /// The operations that had begun at `clock`.
    pub fn ops_before(&self, clock: u64) -> &[Op] {
        &self.ops[..self.ops.partition_point(|op| op.clock < clock)]
    }

    /// The same operations, in the order of these indexes.
    pub fn reordered(&self, order: impl Iterator<Item = usize>) -> Self {
        let mut trace = Self::starting_at(self.ops.first().map_or(self.clock, |op| op.clock));
        for index in order {
            let op = &self.ops[index];
            let data = if op.kind.is_store() {
                self.data(op)
            } else {
                &[]
            };
            trace.push(
                op.kind,
                op.thread,
                op.range.clone(),
                data,
                op.source.clone(),
            );
            if op.kind == Kind::Ack {
                let earlier = self.ops[..index].iter().filter(|op| op.kind == Kind::Ack);
                trace.acks.push(self.acks[earlier.count()].clone());
            }
        }
        trace
    }

    /// Forgets the older half of the operations, and returns what is left.
    pub fn newer_half(&self) -> Self {
        let kept = &self.ops[self.ops.len().div_ceil(2)..];
        let mut newer = Self::starting_at(kept.first().map_or(self.clock, |op| op.clock));
        for op in kept {
            let data = if op.kind.is_store() {
                self.data(op)
            } else {
                &[]
            };
            let source = op.source.clone();
            newer.push(op.kind, op.thread, op.range.clone(), data, source);
        }
        newer
    }
}
