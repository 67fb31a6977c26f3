//! What to change, read from the fates of the stores in a failure.

use std::collections::{BTreeSet, HashSet};

use super::explain::{Event, Reader, Timeline};
use super::stale::{Stale, touch};
use crate::medium::LINE_BYTES;
use crate::medium::emulated::image::{line_of, overlap};
use crate::medium::emulated::trace::Kind;

const MAX_PARAGRAPHS: usize = 4;

const USE_ACK: &str = "If it takes what it expects from a variable, it gets the state at the end of the \
                       program, not at the crash: pass each promise through `ack`.";

/// `needed` holds the events whose survival is part of the failure.
pub(crate) fn advise(
    timeline: &Timeline,
    needed: &BTreeSet<usize>,
    stale: Option<Stale>,
) -> Vec<String> {
    let events = &timeline.events;
    let lost = || (0..events.len()).filter(|&index| !events[index].lost.is_empty());
    if let Some(stale) = stale {
        // Only a clearing that was itself lost can be cured by a flush or a fence.
        let clears = |&index: &usize| {
            let (event, old) = (&events[index], &events[stale.event]);
            event.run > stale.crash && event.source != old.source && touch(&event.range, &old.range)
        };
        let late = lost().filter(clears).filter_map(|index| {
            let step = deadline(events, index, needed)?;
            Some(about_late(events, index, step))
        });
        return distinct(late.take(1).chain([about_stale(events, stale)]));
    }
    let mut advice = distinct(lost().filter_map(|index| {
        deadline(events, index, needed).map(|step| about_late(events, index, step))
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

fn about_stale(events: &[Event], stale: Stale) -> String {
    let event = &events[stale.event];
    format!(
        "stale bytes came back: the recovery after crash {} dropped what {} had put in bytes {:?}, \
         but left it there, and the last recovery accepted it. Clear all that lies after the \
         recovered end, durably, before the first new store; or raise an epoch in each recovery, \
         put it in each record, and refuse a record of an earlier epoch than the one before it.",
        stale.crash + 1,
        name(event),
        event.range
    )
}

fn about_nothing_lost(events: &[Event], last_crash: usize) -> String {
    let is_change = |event: &&Event| event.kind.is_store() || event.kind == Kind::Ack;
    let Some(last) = events.iter().rfind(is_change) else {
        return format!(
            "no store was lost: recovery rejects the state from before the program's first store. {USE_ACK}"
        );
    };
    let verdict = match last_crash {
        0 => "no store was lost, so no flush or fence is missing",
        _ => "no store was lost in the last crash",
    };
    format!(
        "{verdict}. Recovery rejects the state after {}: that step comes too early, or recovery \
         must learn to finish or undo it.{}",
        name(last),
        match events.iter().any(|event| event.kind == Kind::Ack) {
            true => String::new(),
            false => format!(" {USE_ACK}"),
        }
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
        None => about_unpromised(lost, &events[..index]),
    }
}

/// About a store that recovery demands, although nothing after it says that it is durable.
fn about_unpromised(lost: &Event, earlier: &[Event]) -> String {
    let ack = earlier.iter().rfind(|event| event.kind == Kind::Ack);
    let or_else = ack.map_or(String::new(), |ack| {
        format!(" If {} promises this store, it comes too early.", name(ack))
    });
    format!(
        "not promised yet: recovery demands {}, but no ack followed it. No flush or fence can cure \
         this, since a crash can come first: recovery must cope with its loss.{or_else} {USE_ACK}",
        name(lost)
    )
}

/// About a store that was not durable by its `deadline`.
fn about_late(events: &[Event], index: usize, deadline: usize) -> String {
    let (lost, relier) = (&events[index], &events[deadline]);
    let is_reader = |r: &&Reader| r.thread == relier.thread && r.clock <= relier.clock;
    if let Some(reader) = lost.readers.iter().find(is_reader) {
        return about_early_read(lost, reader, relier);
    }
    let mut before = name(relier);
    if relier.source == lost.source && relier.thread == lost.thread {
        before += " runs again";
    }
    let between = &events[index + 1..deadline];
    let mut paragraph = missing(lost, &events[..index], between, &before);
    if relier.run > lost.run {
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

/// About a store that another thread has loaded and built on, before it was durable.
fn about_early_read(lost: &Event, reader: &Reader, relier: &Event) -> String {
    let (thread, line) = (reader.thread, line_of(lost.lost[0]));
    let persist = match lost.kind {
        Kind::NtStore => "a store of the same bytes, a clwb of them".into(),
        _ => format!("a clwb of the line at offset {line}"),
    };
    format!(
        "read before durable: the load by thread {thread} at {} sees {} before it is durable. The \
         reader needs {persist}, then an sfence, before {}. Or keep readers out, with a lock, until \
         the writer has persisted it: a flush or fence in the writer alone cannot cure this.",
        reader.source,
        name(lost),
        name(relier)
    )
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
