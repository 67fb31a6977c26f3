//! The checksum read, which keeps the search of a checksummed record linear in its size.
//!
//! A range with n undecided words has 2^n contents. A checksum can only have been stored for one
//! that the range *held* whole at some moment, so those are told apart. All others are *torn*, and
//! one run stands for many of them, on the assumption that none matches a stored checksum.

use std::collections::HashSet;
use std::sync::Arc;

use super::image::line_of;
use super::machine::Machine;
use super::path::Path;
use super::span::Span;
use super::trace::{Op, Trace};
use super::view::{OpenWord, Torn, View};
use crate::medium::WORD_BYTES;

/// A finished run, and those before it, up to the program's.
pub(crate) struct Past {
    pub earlier: Option<Arc<Past>>,
    /// Where it started, less what its reads ruled out.
    pub start: Machine,
    pub trace: Trace,
}

impl Past {
    /// The runs, from the program's to this one.
    pub fn chain(&self) -> Vec<&Self> {
        let mut chain: Vec<_> =
            std::iter::successors(Some(self), |past| past.earlier.as_deref()).collect();
        chain.reverse();
        chain
    }

    /// The distinct contents that `span` held in any run, and that pass `keep`.
    ///
    /// Stores after the crash point count too: a checksum may land before the last of its data is
    /// stored, and stale bytes may happen to complete it.
    pub fn held(&self, span: &Span, keep: impl Fn(&[u8]) -> bool) -> Vec<Vec<u8>> {
        // If the process died inside a store, the next run starts with a half-written content.
        let starts_dirty = |run: &Self| {
            let mut lines = span.ranges().map(|range| line_of(range.start)..range.end);
            lines.any(|lines| run.start.dirty.range(lines).next().is_some())
        };
        let runs: Vec<_> = (self.chain().into_iter())
            .map(|run| (run, Vec::from_iter(stores_to(&run.trace, span))))
            .filter(|(run, stores)| !stores.is_empty() || starts_dirty(run))
            .collect();
        let mut held: Vec<Vec<u8>> = Vec::new();
        // The contents of earlier runs, from which a later run's undecided words may come.
        let mut earlier: Vec<Vec<u8>> = Vec::new();
        let run_count = runs.len();
        for (index, (run, stores)) in runs.into_iter().enumerate() {
            let view = View::of(&run.start);
            let is_decided = view.open_words_of(span).is_empty();
            let starts = completions(&view, span, &earlier);
            let mut visit = |content: &[u8]| {
                if keep(content) && !held.iter().any(|known| known == content) {
                    held.push(content.to_vec());
                }
                if index + 1 < run_count {
                    earlier.push(content.to_vec());
                }
            };
            for mut content in starts {
                if is_decided || starts_dirty(run) {
                    visit(&content);
                }
                for op in &stores {
                    let data = run.trace.data(op);
                    span.paste(&mut content, op.range.start, data);
                    visit(&content);
                }
            }
        }
        held
    }
}

/// The decided words of a range, completed by the other words of each `earlier` content.
pub(crate) fn completions(view: &View, span: &Span, earlier: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let seen = span.content(&view.image);
    let open = view.open_words_of(span);
    if open.is_empty() {
        return vec![seen.into_owned()];
    }
    let mut starts = Vec::from_iter(earlier.iter().map(|source| {
        let mut content = seen.to_vec();
        for word in &open {
            let part = span.position(word.offset)..span.position(word.offset + WORD_BYTES);
            content[part.clone()].copy_from_slice(&source[part]);
        }
        content
    }));
    let mut distinct = HashSet::new();
    starts.retain(|content| distinct.insert(content.clone()));
    starts
}

pub(crate) fn stores_to<'t>(trace: &'t Trace, span: &Span) -> impl Iterator<Item = &'t Op> {
    let touches = |op: &&Op| op.kind.is_store() && span.touches(&op.range);
    trace.ops.iter().filter(touches)
}

/// Decides which of the `held` contents a range has, if any. Returns whether the range may still
/// have several contents, all of them torn.
pub(crate) fn decide_held(view: &mut View, path: &mut Path, span: &Span, held: &[Vec<u8>]) -> bool {
    let is_out = |torn: &Torn, c: &Vec<u8>| torn.rules_out(c) || !view.may_hold_in(span, c);
    if (view.torn.iter()).any(|torn| torn.describes(span) && held.iter().all(|c| is_out(torn, c))) {
        return true;
    }
    (span.ranges()).for_each(|range| view.split_torn(path, range));
    let alive = Vec::from_iter(held.iter().filter(|c| view.may_hold_in(span, c)));
    let words = view.open_words_of(span);
    // The words at the ends of a range may be open only outside it; each other one doubles it.
    let ends = 2 * span.ranges().count();
    let has_torn_contents = words.len() > ends + alive.len().checked_ilog2().unwrap_or(0) as usize;
    if alive.is_empty() || !has_torn_contents || !words.iter().all(|&w| view.is_independent(w)) {
        return decide_by_word(view, path, span, &words, alive);
    }
    let chosen = alive.iter().rev().nth(path.choose(alive.len() + 1));
    match chosen {
        Some(content) => view.assign(&words, span, content),
        None => view.torn.push(Torn::new(span, words, &alive)),
    }
    chosen.is_none()
}

/// Follows the held contents a word at a time, and stops at the word that leaves them all.
fn decide_by_word(
    view: &mut View,
    path: &mut Path,
    span: &Span,
    words: &[OpenWord],
    mut alive: Vec<&Vec<u8>>,
) -> bool {
    const TORN: u64 = u64::MAX;
    for &word in words {
        if alive.is_empty() {
            break;
        }
        let mask = span.mask(word.offset);
        let part = |content: &[u8]| span.part(word.offset, content);
        let first_match = |value: u64| {
            let found = alive
                .iter()
                .position(|content| part(content) == value & mask);
            found.map_or(TORN, |index| index as u64)
        };
        let answer = view.ask(path, word, first_match);
        let chosen = (answer != TORN).then(|| part(alive[answer as usize]));
        alive.retain(|content| Some(part(content)) == chosen);
    }
    view.open_words_of(span).into_iter().any(|word| {
        let (mask, seen) = (span.mask(word.offset), view.image.word(word.offset));
        view.values(word).any(|value| (value ^ seen) & mask != 0)
    })
}
