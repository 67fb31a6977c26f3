//! Trials of a recovery's own checksum on torn contents.
//!
//! The search lets one run stand for all the contents that `valid` rejects. It cannot ask about
//! each of 2^n, but it does not just assume: it asks about the likeliest tears and a sample of the
//! others. Recovery then runs on each that passed, like on a content that was written whole.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::image::line_of;
use super::span::Span;
use super::trace::Source;
use super::view::View;
use crate::medium::WORD_BYTES;
use crate::rng::SeededRng;

/// The sample of a call site's first read. It holds eight tears that a 16-bit sum would pass.
const FIRST_SAMPLE: f64 = (1 << 19) as f64;
const LEAST_SAMPLE: u64 = 32;
/// The longest that the trials of one read may take, if the timeout allows.
const LONGEST_TRIALS: Duration = Duration::from_secs(10);
/// Trials end when this many tears have passed, since each costs a recovery.
const MAX_PASSED: usize = 64;
/// The most contents that are listed for a line whose words depend on each other.
const MAX_LINE_CONTENTS: usize = 256;

pub(crate) const VALID_USED_MEMORY: &str = "the `valid` of load_checked must judge only the bytes \
    that it is given. Load what else it needs before the call, or add it to the ranges";

thread_local! {
    static IN_VALID: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a `valid`. Its reads would be of another content than it is given.
pub(crate) fn is_in_valid() -> bool {
    IN_VALID.get()
}

pub(super) fn in_valid<T>(call: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            IN_VALID.set(false);
        }
    }
    IN_VALID.set(true);
    let _leave = Leave;
    call()
}

/// What a check may spend on trials. A site's nth sample is the first over n^1.5, so all of them
/// together take under three times as long as the first.
#[derive(Debug)]
pub(crate) struct Allowance {
    seed: u64,
    /// How many samples each call site has had, since each may have a checksum of its own.
    samples: BTreeMap<Source, u64>,
    time: Duration,
}

impl Allowance {
    pub fn new(seed: u64, timeout: Duration) -> Self {
        Self {
            seed,
            samples: BTreeMap::new(),
            time: LONGEST_TRIALS.min(timeout / 8),
        }
    }
}

/// Bytes of the content that take one of several values, whatever the others take. Newest first.
struct Slot {
    line: usize,
    start: usize,
    values: Vec<Vec<u8>>,
}

impl Slot {
    fn set(&self, content: &mut [u8], value: usize) {
        let value = &self.values[value.min(self.values.len() - 1)];
        content[self.start..][..value.len()].copy_from_slice(value);
    }
}

const NEWEST: usize = 0;
const OLDEST: usize = usize::MAX;

/// All that a span may hold, apart from the region, so that `valid` runs without its lock.
pub(crate) struct Tears {
    newest: Vec<u8>,
    slots: Vec<Slot>,
    /// Whether the slots leave no content out.
    has_all: bool,
    /// The place in the content of each store to the span.
    stores: Vec<Range<usize>>,
}

/// What the trials of one read have shown.
pub(crate) struct Findings {
    /// The contents that passed: tears, then those that were held whole.
    pub valid: Vec<Vec<u8>>,
    pub tears_tried: u64,
    pub has_valid_tear: bool,
    /// Whether every content was tried, so that nothing is assumed.
    pub is_complete: bool,
    /// Whether time ran out during a site's first sample.
    pub is_cut_short: bool,
}

impl Tears {
    pub fn of(view: &View, span: &Span, stores: Vec<Range<usize>>) -> Self {
        let newest = span.content(&view.image).into_owned();
        let (mut slots, mut has_all, mut scratch) = (Vec::new(), true, newest.clone());
        let words = view.open_words_of(span);
        let together = |&a: &_, &b: &_| view.depend(a, b);
        for words in words.chunk_by(together) {
            let (first, last) = (words[0].offset, words[words.len() - 1].offset);
            let place = span.position(first)..span.position(last + WORD_BYTES);
            let joint = view.joint_values(words, MAX_LINE_CONTENTS);
            has_all &= joint.len() < MAX_LINE_CONTENTS;
            let mut values: Vec<Vec<u8>> = Vec::new();
            for choice in joint {
                for (word, value) in words.iter().zip(choice) {
                    span.paste(&mut scratch, word.offset, &value.to_le_bytes());
                }
                if !values.iter().any(|known| *known == scratch[place.clone()]) {
                    values.push(scratch[place.clone()].to_vec());
                }
            }
            if values.len() > 1 {
                let (line, start) = (line_of(first), place.start);
                slots.push(Slot {
                    line,
                    start,
                    values,
                });
            }
        }
        Self {
            newest,
            slots,
            has_all,
            stores,
        }
    }

    /// Asks `valid` about the `held` contents, and about as many tears as the allowance has.
    pub fn try_out<E>(
        &self,
        held: &[Vec<u8>],
        (allowance, site): (&mut Allowance, Source),
        valid: &mut dyn FnMut(&[u8]) -> Result<bool, E>,
    ) -> Result<Findings, E> {
        let mut whole = Vec::new();
        for content in held {
            whole.extend(valid(content)?.then(|| content.clone()));
        }
        let mut trials = Trials {
            valid,
            held,
            passed: Vec::new(),
            tried: 0,
            deadline: Instant::now() + allowance.time,
        };
        let samples = allowance.samples.entry(site).or_default();
        let (is_first, share) = (*samples == 0, ((*samples + 1) as f64).powf(-1.5));
        let size = LEAST_SAMPLE.max((FIRST_SAMPLE * share) as u64);
        let (seed, time) = (
            allowance.seed.wrapping_add(*samples),
            allowance.time.mul_f64(share),
        );
        let count = (self.slots.iter()).fold(1u64, |n, s| n.saturating_mul(s.values.len() as u64));
        let is_listed = count <= size.min(FIRST_SAMPLE as u64 / 8);
        let flow = match is_listed {
            true => self.all(count, &mut trials),
            false => self.some(&whole, (size, seed, time), &mut trials),
        };
        // Small sets are not worth a place in the series of samples.
        *samples += u64::from(count > 1 << 10);
        let is_complete = is_listed && self.has_all && flow.is_continue();
        let is_cut_short = is_first && flow.is_break() && trials.passed.is_empty();
        if let Break(Some(error)) = flow {
            return Err(error);
        }
        Ok(Findings {
            has_valid_tear: !trials.passed.is_empty(),
            // The search takes the last content first.
            valid: trials.passed.into_iter().rev().chain(whole).collect(),
            tears_tried: trials.tried,
            is_complete,
            is_cut_short,
        })
    }

    fn all<E>(&self, count: u64, trials: &mut Trials<'_, E>) -> Flow<E> {
        let mut content = self.newest.clone();
        for mut number in 0..count as usize {
            for slot in &self.slots {
                slot.set(&mut content, number % slot.values.len());
                number /= slot.values.len();
            }
            trials.ask(&content)?;
        }
        Continue(())
    }

    fn some<E>(
        &self,
        whole: &[Vec<u8>],
        (size, seed, sample_time): (u64, u64, Duration),
        trials: &mut Trials<'_, E>,
    ) -> Flow<E> {
        let mut oldest = self.newest.clone();
        (self.slots.iter()).for_each(|slot| slot.set(&mut oldest, OLDEST));
        let others = whole.iter().filter(|&c| *c != self.newest && *c != oldest);
        for base in [&self.newest, &oldest].into_iter().chain(others) {
            self.one_word_off(base, 0, &mut |content, _| trials.ask(content))?;
        }
        for (base, other) in [(&self.newest, OLDEST), (&oldest, NEWEST)] {
            for store in &self.stores {
                let mut alone = base.clone();
                let touches =
                    |s: &&Slot| s.start < store.end && store.start < s.start + s.values[0].len();
                (self.slots.iter().filter(touches)).for_each(|slot| slot.set(&mut alone, other));
                trials.ask(&alone)?;
            }
            let mut prefix = base.clone();
            for line in self.slots.chunk_by(|a, b| a.line == b.line) {
                let mut alone = base.clone();
                for slot in line {
                    slot.set(&mut alone, other);
                    slot.set(&mut prefix, other);
                    trials.ask(&prefix)?;
                }
                trials.ask(&alone)?;
            }
        }

        trials.deadline = trials.deadline.min(Instant::now() + sample_time);
        if (self.slots.len() as u64).pow(2) <= size {
            self.one_word_off(&self.newest, 0, &mut |content, slot| {
                self.one_word_off(content, slot + 1, &mut |content, _| trials.ask(content))
            })?;
        }
        let mut rng = SeededRng::new(seed);
        let mut content = oldest;
        for _ in 0..size {
            for slots in self.slots.chunks(8) {
                for (slot, byte) in slots.iter().zip(rng.seed().to_le_bytes()) {
                    slot.set(&mut content, (usize::from(byte) * slot.values.len()) >> 8);
                }
            }
            trials.ask(&content)?;
        }
        Continue(())
    }

    /// Visits each content that differs from `base` in one slot, from slot `first` on.
    fn one_word_off<E>(
        &self,
        base: &[u8],
        first: usize,
        visit: &mut dyn FnMut(&[u8], usize) -> Flow<E>,
    ) -> Flow<E> {
        let mut content = base.to_vec();
        for (index, slot) in self.slots.iter().enumerate().skip(first) {
            let place = slot.start..slot.start + slot.values[0].len();
            for value in slot.values.iter().filter(|&v| *v != base[place.clone()]) {
                content[place.clone()].copy_from_slice(value);
                visit(&content, index)?;
            }
            content[place.clone()].copy_from_slice(&base[place]);
        }
        Continue(())
    }
}

/// Trials end early with an error of `valid`, or with none when they have had their share.
type Flow<E> = ControlFlow<Option<E>>;

struct Trials<'a, E> {
    valid: &'a mut dyn FnMut(&[u8]) -> Result<bool, E>,
    held: &'a [Vec<u8>],
    passed: Vec<Vec<u8>>,
    tried: u64,
    deadline: Instant,
}

impl<E> Trials<'_, E> {
    fn ask(&mut self, content: &[u8]) -> Flow<E> {
        if self.held.iter().any(|held| held == content) {
            return Continue(());
        }
        self.tried += 1;
        match (self.valid)(content) {
            Ok(true) if !self.passed.iter().any(|c| c == content) => {
                self.passed.push(content.to_vec())
            }
            Ok(_) => {}
            Err(error) => return Break(Some(error)),
        }
        let is_late = self.tried.is_multiple_of(LEAST_SAMPLE) && Instant::now() > self.deadline;
        match is_late || self.passed.len() == MAX_PASSED {
            true => Break(None),
            false => Continue(()),
        }
    }
}
