//! One fully decided sequence of crashes.

use std::collections::BTreeMap;

use super::points::Loss;
use crate::medium::WORD_BYTES;
use crate::medium::emulated::image::{Image, line_of};
use crate::medium::emulated::machine::Machine;
use crate::medium::emulated::trace::Op;

/// One crash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crash {
    /// When it strikes.
    pub clock: u64,
    /// What fails.
    pub loss: Loss,
    /// The words that do not keep their newest value, by offset, with the value that they keep.
    pub words: BTreeMap<usize, u64>,
}

/// All that is needed to repeat a failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Case {
    /// The choices of the program's schedule.
    pub schedule: Vec<usize>,
    /// The crashes, in order.
    pub crashes: Vec<Crash>,
    /// Whether the last recovery resumes.
    pub resumes: bool,
}

/// One run up to its crash.
pub(crate) struct CrashedRun {
    pub crash: Crash,
    /// The operations that had begun.
    pub ops: Vec<Op>,
    /// The operation that the crash came before or in.
    pub next_op: Option<Op>,
    /// Whether recovery had returned, and the crash struck what went on from it.
    pub is_in_resume: bool,
    /// The machine just before the crash.
    pub machine: Machine,
}

impl Crash {
    /// The crash of `before` after which loads see `image`.
    pub(crate) fn leaving(before: &Machine, loss: Loss, image: &Image) -> Self {
        let offsets = (before.dirty.iter().filter(|_| loss == Loss::Power))
            .flat_map(|(&line, stores)| stores.iter().map(move |store| store.offset(line)));
        Self {
            clock: before.clock,
            loss,
            words: offsets.map(|offset| (offset, image.word(offset))).collect(),
        }
    }

    /// The machine after this crash, and the crash without the words that lose nothing. `None` if
    /// the model does not allow it.
    pub(crate) fn strike(&self, before: &Machine, size_bytes: usize) -> Option<(Machine, Self)> {
        if self.loss == Loss::Process {
            return Some((before.after_process_crash(), self.clone()));
        }
        let is_inside =
            |offset: &usize| offset.is_multiple_of(WORD_BYTES) && line_of(*offset) < size_bytes;
        if !self.words.keys().all(is_inside) {
            return None;
        }
        let (mut after, mut crash) = (before.after_power_cut(), self.clone());
        (crash.words).retain(|&offset, value| after.durable.word(offset) != *value);
        for (&offset, &value) in &crash.words {
            after.durable.set_word(offset, value);
        }
        let is_allowed = crash
            .words
            .keys()
            .map(|&offset| line_of(offset))
            .all(|line| {
                let contents = after.undecided.get(&line);
                contents.is_some_and(|contents| contents.contains(&after.durable.line(line)))
            });
        after.undecided.clear();
        is_allowed.then_some((after, crash))
    }
}
