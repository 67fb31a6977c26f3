//! What each step of a schedule touches, and which steps must stay in order.

use std::ops::Range;

/// What a thread does when it next runs, apart from its own computing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nothing that another thread can see: a thread's start, a fence, an acknowledgement.
    Private,
    /// A load of these words, or a flush of these lines.
    Read(Range<usize>),
    /// A store to these words, or under `line` to these lines.
    Write(Range<usize>),
    /// A load of the atomic cell with this number.
    ReadCell(u64),
    /// A change of it.
    WriteCell(u64),
    /// Takes the lock with this number, and cannot run while that is held.
    Acquire(u64),
    /// Anything. No schedule of a program that has such a step is skipped.
    Unknown,
}

impl Access {
    /// Whether the order of two steps can change what a thread sees, or what a crash leaves of both.
    pub(crate) fn conflicts(&self, other: &Self) -> bool {
        use Access::{Acquire, Read, ReadCell, Write, WriteCell};
        match (self, other) {
            (Write(a), Read(b) | Write(b)) | (Read(a), Write(b)) => {
                a.start < b.end && b.start < a.end
            }
            (WriteCell(a), ReadCell(b) | WriteCell(b))
            | (ReadCell(a), WriteCell(b))
            | (Acquire(a), Acquire(b)) => a == b,
            _ => false,
        }
    }
}

/// One thread's turn, from one point where the scheduler may switch to the next.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub thread: u32,
    pub access: Access,
    /// The first step of its `run_threads`. All before that have ended.
    pub group: usize,
    /// The step that released the lock which it takes.
    pub after: Option<usize>,
}

/// For each thread, how many of the run's steps lie up to its last one that is in the set.
#[derive(Clone, Debug, Default)]
pub(crate) struct VectorClock(pub Vec<usize>);

impl VectorClock {
    pub fn has(&self, steps: &[Step], index: usize) -> bool {
        let thread = steps[index].thread as usize;
        self.0.get(thread).is_some_and(|&end| end > index)
    }

    fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        (self.0.iter_mut().zip(&other.0)).for_each(|(a, &b)| *a = b.max(*a));
    }
}

/// The order that every equivalent schedule keeps.
pub(crate) struct HappensBefore {
    /// For each step, itself and those of its group that must come before it.
    pub clocks: Vec<VectorClock>,
    /// Pairs of conflicting steps with nothing between them, so that they may run the other way.
    pub races: Vec<(usize, usize)>,
}

impl HappensBefore {
    pub fn of(steps: &[Step]) -> Self {
        let (mut clocks, mut races) = (Vec::<VectorClock>::new(), Vec::new());
        for (index, step) in steps.iter().enumerate() {
            let earlier = (step.group..index).rev();
            let previous = earlier.clone().find(|&i| steps[i].thread == step.thread);
            let mut clock = previous.map(|i| clocks[i].clone()).unwrap_or_default();
            for other in earlier.filter(|&i| steps[i].access.conflicts(&step.access)) {
                if !clock.has(steps, other) {
                    races.push((other, index));
                    clock.join(&clocks[other]);
                }
            }
            if let Some(release) = step.after.filter(|&release| release >= step.group) {
                clock.join(&clocks[release]);
            }
            let thread = step.thread as usize;
            clock.0.resize(clock.0.len().max(thread + 1), 0);
            clock.0[thread] = index + 1;
            clocks.push(clock);
        }
        Self { clocks, races }
    }
}
