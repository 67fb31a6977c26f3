//! Finding, by experiment, bytes that one recovery dropped and a later one accepted.

use std::ops::Range;

use super::case::Case;
use super::explain::{Event, Timeline};
use super::points::Loss;
use super::report::Failure;
use super::rerun::{Clearing, Rerun, Verdict};
use super::runner::{Recording, Runner};
use crate::WORD_BYTES;
use crate::medium::emulated::image::overlap;

/// A store whose bytes came back, and the crash after which recovery dropped them.
#[derive(Clone, Copy)]
pub(crate) struct Stale {
    pub event: usize,
    pub crash: usize,
}

/// A store is stale if clearing it after a crash changes nothing that the next run does, yet lets
/// the last recovery pass. `allowance` yields once for each experiment.
pub(super) fn find(
    runner: &mut Runner<'_>,
    recording: &Recording,
    (case, done, timeline): (&Case, &Rerun, &Timeline),
    allowance: impl Iterator<Item = usize>,
) -> Result<Option<Stale>, Failure> {
    let (events, last) = (&timeline.events, case.crashes.len() - 1);
    let reads = |recovery: usize, event: &Event| {
        let reads = done.reads.get(recovery).and_then(Option::as_ref);
        reads.is_none_or(|reads| reads.iter().any(|read| touch(read, &event.range)))
    };
    let suspects = (0..last).rev().flat_map(|crash| {
        let is_suspect = move |&index: &usize| {
            let event = &events[index];
            event.kind.is_store()
                && event.run <= crash
                && case.crashes[crash].loss == Loss::Power
                && reads(last, event)
                && (!reads(crash, event) || is_written_over(events, event, crash))
        };
        (0..events.len())
            .rev()
            .filter(is_suspect)
            .map(move |event| Stale { event, crash })
    });
    for (stale, _) in suspects.zip(allowance) {
        let clearing = Clearing {
            crash: stale.crash,
            words: last_written_by(events, stale),
        };
        let cleared = match case.rerun_with(runner, recording, true, Some(&clearing)) {
            Err(Failure::TimedOut(_)) => continue,
            other => other?,
        };
        if matches!(cleared.verdict, Verdict::Passed)
            && cleared.writes[..last] == done.writes[..last]
        {
            return Ok(Some(stale));
        }
    }
    Ok(None)
}

/// The words of a store that no other had replaced by the time of its crash.
fn last_written_by(events: &[Event], stale: Stale) -> Vec<usize> {
    let range = &events[stale.event].range;
    let later = (events[stale.event + 1..].iter())
        .filter(|e| e.run <= stale.crash && e.kind.is_store() && touch(&e.range, range));
    let later = Vec::from_iter(later);
    let is_replaced = |word: usize| {
        let replaces =
            |e: &&Event| touch(&e.range, &(word..word + WORD_BYTES)) && !e.lost.contains(&word);
        later.iter().any(replaces)
    };
    let words = (range.start - range.start % WORD_BYTES..range.end).step_by(WORD_BYTES);
    words.filter(|&word| !is_replaced(word)).collect()
}

/// Whether the run after `crash` stored over `event`, or over a word that the crash lost before it.
fn is_written_over(events: &[Event], event: &Event, crash: usize) -> bool {
    let holes = events
        .iter()
        .filter(|e| e.settled_by == crash && e.clock < event.clock);
    let holes = holes.flat_map(|e| e.lost.iter().map(|&word| word..word + WORD_BYTES));
    let places = Vec::from_iter(holes.chain([event.range.clone()]));
    let mut later = events
        .iter()
        .filter(|e| e.run == crash + 1 && e.kind.is_store());
    later.any(|store| places.iter().any(|place| touch(place, &store.range)))
}

pub(super) fn touch(a: &Range<usize>, b: &Range<usize>) -> bool {
    !overlap(a, b).is_empty()
}
