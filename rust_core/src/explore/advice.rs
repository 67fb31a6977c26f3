//! What to change, read from the fates of the stores in a failure.

use std::collections::{BTreeSet, HashSet};

use super::explain::{Event, Timeline};
use crate::medium::LINE_BYTES;
use crate::medium::emulated::image::{line_of, overlap};
use crate::medium::emulated::trace::Kind;

const MAX_PARAGRAPHS: usize = 4;

/// `needed` holds the events whose survival is part of the failure.
pub(crate) fn advise(timeline: &Timeline, needed: &BTreeSet<usize>) -> Vec<String> {
    let events = &timeline.events;
    let lost = || (0..events.len()).filter(|&index| !events[index].lost.is_empty());
    let mut advice = distinct(lost().filter_map(|index| {
        deadline(events, index, needed).map(|step| about_late(events, index, Some(step)))
    }));
    // Any crash may lose a store that nothing has relied on yet, so such a store gets the blame only
    // if no other does. After an earlier crash than the last, recovery has coped with its loss.
    let last_crash = timeline.crashes.len() - 1;
    if advice.is_empty() {
        let in_flight = lost().filter(|&index| events[index].settled_by == last_crash);
        advice = distinct(in_flight.map(|index| about_in_flight(events, index, needed)));
    }
    if advice.is_empty() {
        advice.push(about_nothing_lost(events, last_crash));
    }
    advice
}

fn distinct(paragraphs: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = HashSet::new();
    let new = paragraphs.filter(|paragraph| seen.insert(paragraph.clone()));
    new.take(MAX_PARAGRAPHS).collect()
}

fn name(event: &Event) -> String {
    let by = match event.thread {
        0 => String::new(),
        thread => format!(" by thread {thread}"),
    };
    format!("the {}{by} at {}", event.kind.name(), event.source)
}

fn about_nothing_lost(events: &[Event], last_crash: usize) -> String {
    let is_change = |event: &&Event| event.kind.is_store() || event.kind == Kind::Ack;
    let Some(last) = events.iter().rfind(is_change) else {
        return "no store was lost: recovery rejects the state from before the program's first store."
            .into();
    };
    let verdict = match last_crash {
        0 => "no store was lost, so no flush or fence is missing",
        _ => "no store was lost in the last crash",
    };
    format!(
        "{verdict}. Recovery rejects the state after {}: that step comes too early, or recovery \
         must learn to finish or undo it.",
        name(last)
    )
}

/// The first event after the crash that lost a store.
fn end_of_run(events: &[Event], lost: &Event) -> usize {
    events.partition_point(|event| event.run <= lost.settled_by)
}

/// The later step that relies on a lost store: one that had to survive, or else the last promise.
fn deadline(events: &[Event], index: usize, needed: &BTreeSet<usize>) -> Option<usize> {
    let later = index + 1..end_of_run(events, &events[index]);
    let survivor = needed.range(later.clone()).next().copied();
    survivor.or_else(|| later.rev().find(|&step| events[step].kind == Kind::Ack))
}

/// About a lost store that no later step relies on.
fn about_in_flight(events: &[Event], index: usize, needed: &BTreeSet<usize>) -> String {
    let lost = &events[index];
    if needed.contains(&index) {
        return format!(
            "torn store: {} survived only in part. Only an aligned 8-byte word is atomic, so no \
             flush or fence can cure this: write the data elsewhere and publish it with one word, \
             or add a checksum.",
            name(lost)
        );
    }
    let earlier = needed.range(..index).next_back().map(|&at| &events[at]);
    match earlier.filter(|survivor| survivor.settled_by == lost.settled_by) {
        Some(survivor) => format!(
            "wrong order: {} survived without {}, which comes after it. A flush or fence alone \
             cannot cure this: make the later store first and persist it or, if each needs the \
             other, log both or write them to a spare copy.",
            name(survivor),
            name(lost)
        ),
        None => about_late(events, index, None),
    }
}

/// About a store that was not durable by its `deadline`, or by the crash.
fn about_late(events: &[Event], index: usize, deadline: Option<usize>) -> String {
    let lost = &events[index];
    let before = deadline.map_or("the crash".into(), |deadline| name(&events[deadline]));
    let between = &events[index + 1..deadline.unwrap_or(end_of_run(events, lost))];
    let mut paragraph = missing(lost, &events[..index], between, &before);
    if deadline.is_some_and(|deadline| events[deadline].run > lost.run) {
        paragraph += match lost.kind {
            Kind::NtStore => {
                " The store outlived a crash of the process, and no flush secures it after that, \
                 so recovery must store what it reads again, and persist it, before it relies on it."
            }
            _ => {
                " The store outlived a crash of the process in the cache, so recovery must \
                 persist what it reads before it relies on it."
            }
        };
    }
    paragraph
}

/// Which of flush and fence did not come `between` a store and the step that relies on it.
fn missing(lost: &Event, earlier: &[Event], between: &[Event], before: &str) -> String {
    let store = name(lost);
    let fence_note = |thread: u32, after: &[Event]| {
        let foreign = after
            .iter()
            .find(|event| event.kind.is_fence() && event.thread != thread);
        foreign.map_or(String::new(), |fence| {
            format!(
                " A fence finishes only its own thread's work, so {} does not help.",
                name(fence)
            )
        })
    };
    if lost.kind == Kind::NtStore {
        let note = fence_note(lost.thread, between);
        return format!(
            "missing fence: {store} needs an sfence by its thread before {before}.{note}"
        );
    }
    let line = line_of(lost.lost[0]);
    let flushes_line = |event: &Event| {
        event.kind.is_flush() && !overlap(&event.range, &(line..line + LINE_BYTES)).is_empty()
    };
    if let Some(at) = between.iter().position(flushes_line) {
        let (flush, note) = (
            name(&between[at]),
            fence_note(between[at].thread, &between[at..]),
        );
        return format!(
            "missing fence: {store} is written back by {flush}, but that thread needs an sfence \
             before {before}.{note}"
        );
    }
    let last_step = earlier.last().filter(|event| flushes_line(event));
    let note = match (
        last_step,
        between.iter().find(|event| event.kind.is_flush()),
    ) {
        (Some(flush), _) => format!(
            " A flush covers only earlier stores, so {} does not help.",
            name(flush)
        ),
        (None, Some(flush)) => format!(" That line is outside {}.", name(flush)),
        (None, None) => String::new(),
    };
    let (what, then) = match between
        .iter()
        .find(|e| e.kind.is_fence() && e.thread == lost.thread)
    {
        Some(fence) => ("flush", format!(" before {}, to be durable", name(fence))),
        None => ("flush and fence", ", then an sfence,".into()),
    };
    let lines = match line_of(lost.range.start) == line_of(lost.range.end - 1) {
        true => format!("the line at offset {line}"),
        false => format!("each of its lines (such as the one at offset {line})"),
    };
    format!("missing {what}: {store} needs a clwb of {lines}{then} before {before}.{note}")
}
