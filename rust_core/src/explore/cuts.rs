//! The crash points of all the schedules that are equivalent to one that was run.
//!
//! Steps that commute in memory need not commute in a crash: of two threads that each store and
//! acknowledge, either may be the one that got further. So a crash is a *cut* of the run: how far each
//! thread has come, and in which order they acknowledged. Two rules leave cuts out, each because
//! another has the same acknowledgements and all of its images:
//!
//! - A step that only adds images, such as a store, is taken as soon as it can be.
//! - A fence is not taken unless a later step needs it.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::runner::{Recording, Reordering};
use crate::Model;
use crate::medium::checksum;
use crate::medium::emulated::held::Past;
use crate::medium::emulated::trace::{Kind, Op, Trace};
use crate::schedule::steps::{HappensBefore, Step};

/// A step of a scheduled thread, or one operation outside `run_threads`.
struct Event {
    /// 0 outside `run_threads`.
    thread: u32,
    ops: Range<usize>,
    /// The events that must come before it.
    needs: Vec<usize>,
    /// Names it, with all that comes before it, alike in every schedule that has it.
    digest: u64,
}

pub(super) struct Cuts<'r> {
    recording: &'r Recording,
    events: Vec<Event>,
    /// Whether a crash before a store can leave what no crash after it can.
    stores_matter: bool,
}

impl<'r> Cuts<'r> {
    pub fn new(recording: &'r Recording, steps: &[Step], process_crashes: bool) -> Self {
        let Past { start, trace, .. } = &*recording.past;
        let mut cuts = Self {
            recording,
            events: Vec::new(),
            stores_matter: process_crashes || start.model == Model::Eadr,
        };
        let clocks = HappensBefore::of(steps).clocks;
        let (mut event_of, mut barrier) = (Vec::new(), 0..0);
        let (mut index, mut started) = (0, 0);
        for ops in trace
            .ops
            .chunk_by(|a, b| a.step.is_some() && a.step == b.step)
        {
            let range = index..index + ops.len();
            index = range.end;
            let own_step = ops[0].step.map(|step| step as usize);
            // Before an operation outside, the threads have ended, also with steps that use no memory.
            let is_start = own_step.is_none() && ops[0].kind == Kind::Sync && ops[0].thread != 0;
            let end = match own_step {
                Some(step) => step + 1,
                None if is_start => 0,
                None => steps.partition_point(|step| step.thread <= started),
            };
            started = started.max(if is_start { ops[0].thread } else { 0 });
            for step in event_of.len()..end {
                let thread = steps[step].thread;
                let mut before = clocks[step].0.clone();
                let own = (0..step).rfind(|&other| steps[other].thread == thread);
                before[thread as usize] = own.map_or(0, |own| own + 1);
                let needs = before
                    .iter()
                    .filter(|&&end| end > 0)
                    .map(|end| event_of[end - 1]);
                let needs = needs.chain(barrier.clone()).collect();
                event_of.push(cuts.events.len());
                cuts.push(
                    thread,
                    if Some(step) == own_step {
                        range.clone()
                    } else {
                        0..0
                    },
                    needs,
                );
            }
            if own_step.is_none() {
                let count = cuts.events.len();
                cuts.push(0, range, Vec::from_iter(barrier.start..count));
                barrier = count..count + 1;
            }
        }
        cuts
    }

    fn push(&mut self, thread: u32, ops: Range<usize>, needs: Vec<usize>) {
        let trace = &self.recording.past.trace;
        let before = (needs.iter()).fold(0u64, |sum, &e| sum.wrapping_add(self.events[e].digest));
        let start = checksum(&thread.to_le_bytes(), before);
        let digest = (trace.ops[ops.clone()].iter()).fold(start, |d, op| digest_of(trace, op, d));
        self.events.push(Event {
            thread,
            ops,
            needs,
            digest,
        });
    }

    fn ops(&self, event: usize) -> &[Op] {
        &self.recording.past.trace.ops[self.events[event].ops.clone()]
    }

    fn has(&self, event: usize, test: impl Fn(Kind) -> bool) -> bool {
        self.ops(event).iter().any(|op| test(op.kind))
    }

    /// Adds a recording for each cut that is not among the `known`. Returns false at `limit`.
    pub fn add_to(&self, all: &mut Vec<Recording>, known: &mut HashSet<u64>, limit: usize) -> bool {
        let (mut stack, mut seen) = (vec![Vec::new()], HashSet::new());
        while let Some(mut order) = stack.pop() {
            let next = self.take_free_steps(&mut order);
            let digest = self.digest(&order);
            if !seen.insert(digest) {
                continue;
            }
            if all.len().max(seen.len()) >= limit {
                return false;
            }
            if known.insert(digest) && !self.ends_in_a_fence(&order) {
                all.push(self.recording_of(&order, None));
            }
            // Another class may have the same cut, and go on with another store.
            for &event in &next {
                let is_store = self.stores_matter && self.has(event, Kind::is_store);
                if is_store
                    && known.insert(checksum(&self.events[event].digest.to_le_bytes(), digest))
                {
                    all.push(self.recording_of(&order, Some(event)));
                }
            }
            stack.extend(
                next.iter()
                    .rev()
                    .map(|&event| [&order[..], &[event]].concat()),
            );
        }
        true
    }

    /// Extends `order` by all that only adds images. Returns the other events that could come next.
    fn take_free_steps(&self, order: &mut Vec<usize>) -> Vec<usize> {
        let (mut is_done, mut next) = (self.members(order), Vec::new());
        let matters = |kind: Kind| {
            secures(kind) || kind == Kind::Ack || self.stores_matter && kind.is_store()
        };
        for (index, event) in self.events.iter().enumerate() {
            if is_done[index] || !event.needs.iter().all(|&need| is_done[need]) {
                continue;
            }
            is_done[index] = !self.has(index, matters);
            if is_done[index] {
                order.push(index)
            } else {
                next.push(index)
            }
        }
        next
    }

    fn members(&self, order: &[usize]) -> Vec<bool> {
        let mut is_member = vec![false; self.events.len()];
        order.iter().for_each(|&event| is_member[event] = true);
        is_member
    }

    fn ends_in_a_fence(&self, order: &[usize]) -> bool {
        let is_needed =
            |event| (order.iter()).any(|&other| self.events[other].needs.contains(&event));
        (order.iter().copied()).any(|event| {
            self.has(event, secures) && !self.has(event, Kind::is_store) && !is_needed(event)
        })
    }

    /// The same for all orders of the same events that acknowledge in the same order.
    fn digest(&self, order: &[usize]) -> u64 {
        let (mut events, mut acks) = (0u64, 0);
        for &event in order {
            let digest = self.events[event].digest;
            events = events.wrapping_add(digest);
            if self.has(event, |kind| kind == Kind::Ack) {
                acks = checksum(&digest.to_le_bytes(), acks);
            }
        }
        events ^ acks
    }

    /// The run that starts with `order`, to be crashed just after it, or within the `store` that follows.
    fn recording_of(&self, order: &[usize], store: Option<usize>) -> Recording {
        let Past { start, trace, .. } = &*self.recording.past;
        let mut all = Vec::from_iter(order.iter().copied().chain(store));
        let is_placed = self.members(&all);
        all.extend((0..self.events.len()).filter(|&event| !is_placed[event]));
        let first = order.iter().map(|&event| self.ops(event).len()).sum();
        let threads = all.iter().map(|&event| self.events[event].thread);
        Recording {
            past: Arc::new(Past {
                earlier: None,
                start: start.clone(),
                trace: trace
                    .reordered(all.iter().flat_map(|&event| self.events[event].ops.clone())),
            }),
            acked: self.recording.acked.clone(),
            schedule: Vec::new(),
            reordering: Some(Reordering {
                threads: threads.filter(|&thread| thread != 0).collect(),
                crashed_ops: first..first + store.map_or(0, |store| self.ops(store).len()),
            }),
            ..*self.recording
        }
    }
}

fn secures(kind: Kind) -> bool {
    kind.is_fence() || kind == Kind::Clflush
}

pub(super) fn digest_of(trace: &Trace, op: &Op, seed: u64) -> u64 {
    let fields = [op.kind as usize, op.range.start, op.range.end].map(usize::to_le_bytes);
    let data = if op.kind.is_store() {
        trace.data(op)
    } else {
        &[]
    };
    checksum(data, checksum(fields.as_flattened(), seed))
}
