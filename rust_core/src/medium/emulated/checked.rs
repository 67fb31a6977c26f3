//! `load_checked`: a read under the recovery's own checksum.

use std::ops::Range;
use std::panic::Location;
use std::sync::{Arc, PoisonError};

use super::held::{decide_held, stores_to};
use super::region::Region;
use super::span::Span;
use super::tears::{Tears, in_valid};
use super::trace::Source;
use crate::host;

/// Why `valid` is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asked {
    /// About a content that the memory may have. If `valid` fails on it, the answer must be yes:
    /// recovery then runs on that content, and meets the failure itself.
    OnTrial,
    /// About the content that the memory has.
    ForReal,
}

/// A `valid` that can fail.
pub type TryValid<'a, E> = dyn FnMut(&[u8], Asked) -> Result<bool, E> + 'a;

impl Region {
    /// [`Medium::load_checked`](crate::Medium::load_checked), for a `valid` that can fail.
    #[track_caller]
    pub(crate) fn try_load_checked<E>(
        &self,
        ranges: &[(usize, usize)],
        valid: &mut TryValid<'_, E>,
    ) -> Result<Option<Vec<u8>>, E> {
        let ranges = self.begin_reads(ranges);
        let span = Span::covering(&ranges);
        let places = Vec::from_iter(ranges.iter().map(|range| {
            let start = span.position(range.start);
            start..start + range.len()
        }));
        let mut joined = Vec::new();
        let mut ask = |content: &[u8], asked| {
            joined.clear();
            let pieces = places
                .iter()
                .map(|place: &Range<usize>| &content[place.clone()]);
            pieces.for_each(|piece| joined.extend_from_slice(piece));
            in_valid(|| valid(&joined, asked))
        };
        let Some(passed) = self.decide(&span, &mut |content| ask(content, Asked::OnTrial))? else {
            return Ok(None);
        };
        let content = span.content(&self.lock().view.image).into_owned();
        let is_valid = ask(&content, Asked::ForReal)?;
        if !is_valid && passed.contains(&content) {
            self.lock().path.diverge(); // `valid` keeps state, which its trials have changed.
        }
        Ok(is_valid.then_some(joined))
    }

    /// Decides a span so far that it has one content, and returns those that passed on trial; or
    /// that it has only some which are taken to be invalid, and returns `None`.
    #[track_caller]
    fn decide<E>(
        &self,
        span: &Span,
        valid: &mut dyn FnMut(&[u8]) -> Result<bool, E>,
    ) -> Result<Option<Arc<Vec<Vec<u8>>>>, E> {
        let mut run = self.lock();
        if run.view.open_words_of(span).is_empty() {
            return Ok(Some(Arc::default()));
        }
        // The decisions that finding the held contents makes must come on every run.
        let held = run.held(span);
        let contents = match run.path.recall() {
            Some(contents) => contents,
            None => {
                let possible = held.iter().filter(|c| run.view.may_hold_in(span, c));
                let held = Vec::from_iter(possible.cloned());
                let pasts = run.origin.past.iter().flat_map(|past| past.chain());
                let stores = pasts.flat_map(|past| stores_to(&past.trace, span));
                let places =
                    stores.map(|op| span.position(op.range.start)..span.position(op.range.end));
                let tears = Tears::of(&run.view, span, places.collect());
                let allowance = run
                    .allowance
                    .clone()
                    .expect("only a check leaves words undecided");
                drop(run);
                let site = Source {
                    rust: Some(Location::caller()),
                    label: host::caller(),
                };
                let mut allowance = allowance.lock().unwrap_or_else(PoisonError::into_inner);
                let findings = tears.try_out(&held, (&mut allowance, site), valid)?;
                run = self.lock();
                run.facts.cut_trials_short |= findings.is_cut_short;
                if !findings.is_complete {
                    run.facts.tears_tried += findings.tears_tried;
                    run.facts.assumed_invalid = true;
                    run.facts.passed_a_tear |= findings.has_valid_tear;
                }
                let contents = Arc::new(findings.valid);
                run.path.remember(Arc::clone(&contents));
                contents
            }
        };
        let run = &mut *run;
        let is_torn = decide_held(&mut run.view, &mut run.path, span, &contents);
        Ok((!is_torn).then_some(contents))
    }
}
