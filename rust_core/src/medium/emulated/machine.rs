//! The persistency model: what a crash may keep. This is the file to trust.
//!
//! - A store is split at the borders of aligned 8-byte words. Each piece survives whole or not at all.
//! - Any store may become durable at any moment, flushed or not.
//! - Stores to one word become durable in order. Under `line`, so do cached stores to one line.
//! - `clflush` secures the line's cached stores at once. `clwb` and `clflushopt` secure those made
//!   so far, by any thread, when the *flushing* thread next fences.
//! - A non-temporal store is secured by its own thread's next fence, and by no flush.
//! - Under `eadr`, a cached store is secured as soon as it is made.
//!
//! The rules follow Px86 (Raad et al., POPL 2020) for one fixed interleaving.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use num_bigint::BigUint;

use super::Model;
use super::contents::{Candidate, Contents, by_word, keep_distinct};
use super::count::Product;
use super::image::{Image, LINE_WORDS, line_of, word_from, word_mask, word_of};
use super::trace::{Kind, Op, Trace};
use crate::medium::WORD_BYTES;

/// One word of a store that is not yet certain to be durable.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pending {
    /// The whole word after the store.
    pub value: u64,
    /// The clock before the store.
    pub clock: u64,
    pub thread: u32,
    pub word: u8,
    pub cached: bool,
}

impl Pending {
    /// The offset of its word, given that of its line.
    pub fn offset(&self, line: usize) -> usize {
        line + usize::from(self.word) * WORD_BYTES
    }
}

/// Stores to one line that a thread's next fence will secure.
#[derive(Clone, Copy, Debug)]
struct Writeback {
    line: usize,
    /// It covers stores up to this clock: all cached ones, or the thread's non-temporal ones.
    clock: u64,
    cached: bool,
}

impl Writeback {
    fn covers(&self, thread: u32, store: &Pending) -> bool {
        store.clock <= self.clock
            && store.cached == self.cached
            && (store.cached || store.thread == thread)
    }
}

#[derive(Clone)]
pub(crate) struct Machine {
    pub model: Model,
    pub clock: u64,
    /// How many power cuts there have been.
    pub era: u8,
    /// What is certain to be durable. An undecided line holds its newest possible contents.
    pub durable: Image,
    /// Lines that an earlier power cut left in one of several states, by offset.
    pub undecided: BTreeMap<usize, Arc<Contents>>,
    /// The stores that a crash may lose, oldest first, by the offset of their line.
    pub dirty: BTreeMap<usize, Vec<Pending>>,
    writebacks: BTreeMap<u32, Vec<Writeback>>,
}

impl Machine {
    pub fn new(model: Model, durable: Image, clock: u64) -> Self {
        Self {
            model,
            clock,
            era: 0,
            durable,
            undecided: BTreeMap::new(),
            dirty: BTreeMap::new(),
            writebacks: BTreeMap::new(),
        }
    }

    /// Runs the steps of `trace` from this machine's clock up to `clock`.
    pub fn advance(&mut self, trace: &Trace, clock: u64) {
        for op in trace.ops_from(self.clock) {
            while self.clock < op.end_clock().min(clock) {
                self.step(trace, op);
            }
            if self.clock >= clock {
                break;
            }
        }
    }

    /// Runs the next step, which belongs to `op`.
    pub fn step(&mut self, trace: &Trace, op: &Op) {
        let covering = |line| Writeback {
            line,
            clock: self.clock,
            cached: true,
        };
        match op.kind {
            Kind::Store | Kind::NtStore => self.store(trace, op),
            Kind::Flush => {
                let lines = self.dirty.range(line_of(op.range.start)..op.range.end);
                let writebacks = self.writebacks.entry(op.thread).or_default();
                writebacks.extend(lines.map(|(&line, _)| covering(line)));
            }
            Kind::Clflush => self.secure(op.thread, covering(line_of(op.range.start))),
            Kind::Sfence | Kind::Mfence | Kind::Locked => {
                for writeback in self.writebacks.remove(&op.thread).unwrap_or_default() {
                    self.secure(op.thread, writeback);
                }
            }
            Kind::Ack | Kind::Load | Kind::Sync | Kind::Compute => {}
        }
        self.clock += 1;
    }

    fn store(&mut self, trace: &Trace, op: &Op) {
        let offset = op.word_at(self.clock);
        let store = Pending {
            value: self.stored_value(trace, op),
            clock: self.clock,
            thread: op.thread,
            word: word_of(offset) as u8,
            cached: op.kind == Kind::Store,
        };
        let writeback = Writeback {
            line: line_of(offset),
            clock: self.clock,
            cached: store.cached,
        };
        let stores = self.dirty.entry(writeback.line);
        (stores.or_insert_with(|| Vec::with_capacity(LINE_WORDS))).push(store);
        if !store.cached {
            let writebacks = self.writebacks.entry(op.thread).or_default();
            writebacks.pop_if(|last| last.line == writeback.line && !last.cached);
            writebacks.push(writeback);
        } else if self.model == Model::Eadr {
            self.secure(op.thread, writeback);
        }
    }

    /// The whole word after the next step of a store.
    fn stored_value(&self, trace: &Trace, op: &Op) -> u64 {
        let offset = op.word_at(self.clock);
        let new = word_from(offset, op.range.start, trace.data(op));
        match !word_mask(offset, &op.range) {
            0 => new,
            kept => new | self.visible_word(offset) & kept,
        }
    }

    fn last_store(&self, offset: usize) -> Option<&Pending> {
        let stores = self.dirty.get(&line_of(offset))?;
        (stores.iter()).rfind(|store| usize::from(store.word) == word_of(offset))
    }

    pub fn visible_word(&self, offset: usize) -> u64 {
        (self.last_store(offset)).map_or_else(|| self.durable.word(offset), |store| store.value)
    }

    /// Makes the stores that a writeback covers durable, and with them older ones to the same words.
    fn secure(&mut self, thread: u32, writeback: Writeback) {
        let Some(stores) = self.dirty.get_mut(&writeback.line) else {
            return;
        };
        let mut floors = [None; LINE_WORDS];
        for store in stores
            .iter()
            .filter(|store| writeback.covers(thread, store))
        {
            floors[usize::from(store.word)] = Some(*store);
        }
        stores.retain(|s| floors[usize::from(s.word)].is_none_or(|floor| s.clock > floor.clock));
        if stores.is_empty() {
            self.dirty.remove(&writeback.line);
        }
        let mut words = self.durable.line(writeback.line);
        let mut undecided = self.undecided.get_mut(&writeback.line).map(Arc::make_mut);
        for floor in floors.iter().flatten() {
            words[usize::from(floor.word)] = floor.value;
            if let Some(contents) = &mut undecided {
                contents.overwrite(floor.word, floor.value, self.era);
            }
        }
        self.durable.set_line(writeback.line, words);
    }

    /// Whether the next step, of a store, may let a crash leave an image that it could not before.
    pub fn step_changes_memory(&self, trace: &Trace, op: &Op) -> bool {
        let offset = op.word_at(self.clock);
        let is_open = |contents: &Arc<Contents>| contents.open_words() >> word_of(offset) & 1 == 1;
        // Even with the same value, it frees its word from the order of the line's cached stores.
        let leaves_order = self.model == Model::Line
            && op.kind == Kind::NtStore
            && self.last_store(offset).is_some_and(|last| last.cached);
        leaves_order
            || self.stored_value(trace, op) != self.visible_word(offset)
            || self.undecided.get(&line_of(offset)).is_some_and(is_open)
    }

    /// Whether the next step may rule out an image that a crash could leave now.
    pub fn step_secures(&self, op: &Op) -> bool {
        let covers_any = |writeback: &Writeback| {
            let stores = self.dirty.get(&writeback.line);
            stores.is_some_and(|stores| stores.iter().any(|s| writeback.covers(op.thread, s)))
        };
        match op.kind {
            Kind::Store => self.model == Model::Eadr,
            Kind::Clflush => covers_any(&Writeback {
                line: line_of(op.range.start),
                clock: self.clock,
                cached: true,
            }),
            kind if kind.is_fence() => (self.writebacks.get(&op.thread))
                .is_some_and(|writebacks| writebacks.iter().any(covers_any)),
            _ => false,
        }
    }

    /// The machine after a crash of the process alone. The cache keeps its dirty lines, and no
    /// fence of the next process finishes what the threads of this one began.
    pub fn after_process_crash(&self) -> Self {
        let mut after = self.clone();
        after.writebacks.clear();
        after
    }

    /// The machine after a power cut, with every outcome still possible.
    pub fn after_power_cut(&self) -> Self {
        let mut after = Self::new(self.model, self.durable.clone(), self.clock);
        after.era = self.era.saturating_add(1);
        after.undecided = self.undecided.clone();
        for (&line, stores) in &self.dirty {
            let contents = self.outcomes(line, stores);
            after.durable.set_line(line, contents.newest());
            after.undecided.insert(line, Arc::new(contents));
        }
        (after.undecided).retain(|_, contents| contents.open_words() != 0);
        after
    }

    /// How many distinct images the undecided lines stand for.
    pub fn undecided_images(&self) -> BigUint {
        let mut product = Product::one();
        (self.undecided.values()).for_each(|contents| contents.count_into(&mut product));
        product.finish()
    }

    /// Everything that a power cut may leave in a dirty line.
    fn outcomes(&self, line: usize, stores: &[Pending]) -> Contents {
        let before = match self.undecided.get(&line) {
            Some(contents) => Arc::clone(contents),
            None => Arc::new(Contents::exactly(self.durable.line(line), self.era)),
        };
        let cached_words = (stores.iter()).fold(0u8, |set, s| set | u8::from(s.cached) << s.word);
        let ordered = self.model == Model::Line && cached_words.count_ones() > 1;
        let (chain, free): (Vec<&Pending>, Vec<_>) =
            stores.iter().partition(|s| ordered && s.cached);

        let mut landed = [None; LINE_WORDS];
        let mut prefixes = vec![landed];
        for store in chain {
            landed[usize::from(store.word)] = Some(store);
            prefixes.push(landed);
        }
        let several = prefixes.len() > 1 || before.cases().nth(1).is_some();
        let (mut candidates, mut seen) = (Vec::new(), HashSet::new());
        for landed in prefixes.iter().rev() {
            for old in before.cases() {
                let case = self.case(seen.len() as u32, old, landed, &free);
                if !several || seen.insert(Vec::from_iter(case.iter().map(|c| (c.word, c.value)))) {
                    candidates.extend(case);
                }
            }
        }
        Contents::new(candidates)
    }

    /// One case: the `landed` stores over the `old` contents, and any `free` store over those.
    fn case(
        &self,
        case: u32,
        old: &[Candidate],
        landed: &[Option<&Pending>; LINE_WORDS],
        free: &[&Pending],
    ) -> Vec<Candidate> {
        let candidate = |store: &Pending| Candidate {
            value: store.value,
            case,
            word: store.word,
            era: self.era,
        };
        let (mut all, mut values) = (Vec::with_capacity(2 * LINE_WORDS), Vec::new());
        for (old, landed) in by_word(old).zip(landed) {
            let newer = free.iter().rev().filter(|store| {
                store.word == old[0].word && landed.is_none_or(|floor| store.clock > floor.clock)
            });
            values.extend(newer.map(|store| candidate(store)));
            match landed {
                Some(store) => values.push(candidate(store)),
                None => values.extend(old.iter().map(|&c| Candidate { case, ..c })),
            }
            keep_distinct(&mut values, |c| c.value);
            all.append(&mut values);
        }
        all
    }

    /// What loads see.
    pub fn visible(&self) -> Image {
        let mut image = self.durable.clone();
        for (line, stores) in &self.dirty {
            for store in stores {
                image.set_word(store.offset(*line), store.value);
            }
        }
        image
    }
}
