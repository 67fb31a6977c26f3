//! The recoveries that have run on whole images, found again by the bytes that they read.
//!
//! Recovery is deterministic, so the bytes of its reads so far decide its next read. The runs from
//! one crash point form a tree, and an image that leads to a leaf needs no run of its own.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use super::points::Loss;
use crate::medium::checksum;
use crate::medium::emulated::image::Image;
use crate::medium::emulated::trace::Trace;

/// The memo forgets everything at about this size.
const MAX_BYTES: usize = 256 << 20;
const NODE_BYTES: usize = 64;

/// Names a place in a tree by a digest of the way to it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(u64);

impl Key {
    pub fn of_schedule(index: usize) -> Self {
        Self(index as u64)
    }

    /// The root of the recoveries from one crash of this run.
    pub fn crash(self, clock: u64, loss: Loss, resumes: bool) -> Self {
        self.then(
            &[clock, loss as u64, resumes.into()]
                .map(u64::to_le_bytes)
                .concat(),
        )
    }

    fn then(self, bytes: &[u8]) -> Self {
        Self(checksum(bytes, self.0))
    }
}

enum Node {
    Read(Range<usize>),
    /// A run that passed, with its trace if a crash follows.
    Passed(Option<Rc<Trace>>),
}

/// A run that passed: its name, and its trace if a crash follows.
pub(super) type Passed = (Key, Option<Rc<Trace>>);

#[derive(Default)]
pub(super) struct Memo {
    nodes: HashMap<Key, Node>,
    size_bytes: usize,
    /// Names the runs that cannot be found again.
    unrepeatable: u64,
}

impl Memo {
    pub fn find(&self, mut key: Key, image: &Image) -> Option<Passed> {
        loop {
            match self.nodes.get(&key)? {
                Node::Read(range) => key = key.then(&image.bytes(range.clone())),
                Node::Passed(trace) => return Some((key, trace.clone())),
            }
        }
    }

    /// Adds a run on `image`. `None` if it did not repeat the reads of an earlier one.
    pub fn add(
        &mut self,
        mut key: Key,
        image: &Image,
        reads: Option<&[Range<usize>]>,
        trace: Option<Rc<Trace>>,
    ) -> Option<Passed> {
        let Some(reads) = reads else {
            self.unrepeatable += 1;
            return Some((key.then(&self.unrepeatable.to_le_bytes()), trace));
        };
        if self.size_bytes > MAX_BYTES {
            (self.nodes, self.size_bytes) = (HashMap::new(), 0);
        }
        let known = self.nodes.len();
        for range in reads {
            match self.nodes.entry(key).or_insert(Node::Read(range.clone())) {
                Node::Read(earlier) if earlier == range => {}
                _ => return None,
            }
            key = key.then(&image.bytes(range.clone()));
        }
        if let Some(Node::Read(_)) = self.nodes.insert(key, Node::Passed(trace.clone())) {
            return None;
        }
        self.size_bytes += (self.nodes.len() - known) * NODE_BYTES;
        self.size_bytes += trace.as_ref().map_or(0, |trace| trace.size_bytes());
        Some((key, trace))
    }
}
