//! The timeline of a failure: what ran, where it crashed, and what became of each store in flight.

use std::fmt;
use std::ops::Range;

use super::case::{Case, CrashedRun};
use super::points::Loss;
use super::subject::Cause;
use crate::Model;
use crate::medium::WORD_BYTES;
use crate::medium::emulated::image::{LINE_WORDS, overlap};
use crate::medium::emulated::machine::Pending;
use crate::medium::emulated::trace::{Ack, Kind, Op, Source};

/// A text report lists this many stores of each fate for each crash.
const LISTED_STORES: usize = 12;

/// An operation that ran before the last crash.
#[derive(Clone, Debug)]
pub struct Event {
    /// What it did.
    pub kind: Kind,
    /// Who ran it.
    pub thread: u32,
    /// The bytes that it acted on.
    pub range: Range<usize>,
    /// Where it was called from.
    pub source: Source,
    /// The clock before it.
    pub clock: u64,
    /// How many crashes came before it.
    pub run: usize,
    /// The offsets of its words that a crash lost.
    pub lost: Vec<usize>,
    /// Its words that a crash could have lost but kept: each offset, and the value it replaced.
    pub survived: Vec<(usize, u64)>,
    /// The crash that lost or kept them.
    pub settled_by: usize,
    /// The other threads' loads of its lost words.
    pub(crate) readers: Vec<Reader>,
}

/// A thread's load of another's store.
#[derive(Clone, Debug)]
pub(crate) struct Reader {
    pub thread: u32,
    pub clock: u64,
    pub source: Source,
}

/// The operations and crashes of a case, in order.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// The operations.
    pub events: Vec<Event>,
    /// Each crash, and where in its run it struck.
    pub crashes: Vec<(Loss, String)>,
}

impl Timeline {
    pub(crate) fn of(runs: &[CrashedRun]) -> Self {
        let mut timeline = Self {
            events: Vec::new(),
            crashes: Vec::new(),
        };
        for (run, crashed) in runs.iter().enumerate() {
            let shown = |op: &&Op| op.end_clock() > op.clock;
            timeline
                .events
                .extend(crashed.ops.iter().filter(shown).map(|op| Event {
                    kind: op.kind,
                    thread: op.thread,
                    range: op.range.clone(),
                    source: op.source.clone(),
                    clock: op.clock,
                    run,
                    lost: Vec::new(),
                    survived: Vec::new(),
                    settled_by: run,
                    readers: Vec::new(),
                }));
            timeline
                .crashes
                .push((crashed.crash.loss, place(crashed, run)));
            if crashed.crash.loss == Loss::Power {
                for (&line, stores) in &crashed.machine.dirty {
                    timeline.settle_line(crashed, run, line, stores);
                }
            }
        }
        for event in timeline.events.iter_mut().filter(|e| !e.lost.is_empty()) {
            let reads = |op: &&Op| {
                let has =
                    |&word: &usize| !overlap(&op.range, &(word..word + WORD_BYTES)).is_empty();
                op.kind == Kind::Load
                    && op.thread != event.thread
                    && op.clock > event.clock
                    && event.lost.iter().any(has)
            };
            let loads = runs[event.run].ops.iter().filter(reads);
            event.readers = Vec::from_iter(loads.map(|op| Reader {
                thread: op.thread,
                clock: op.clock,
                source: op.source.clone(),
            }));
        }
        timeline
    }

    fn settle_line(&mut self, crashed: &CrashedRun, run: usize, line: usize, stores: &[Pending]) {
        for word in 0..LINE_WORDS {
            let offset = line + word * WORD_BYTES;
            let stores = Vec::from_iter(stores.iter().filter(|s| usize::from(s.word) == word));
            let landed = match crashed.crash.words.get(&offset) {
                Some(kept) => stores
                    .iter()
                    .rposition(|s| s.value == *kept)
                    .map_or(0, |last| last + 1),
                None => stores.len(),
            };
            let mut before = crashed.machine.durable.word(offset);
            for (index, store) in stores.into_iter().enumerate() {
                let after = self
                    .events
                    .partition_point(|event| event.clock <= store.clock);
                // A store from before a rewind has no event.
                if let Some(event) = self.events[..after]
                    .last_mut()
                    .filter(|_| store.value != before)
                {
                    event.settled_by = run;
                    match index < landed {
                        true => event.survived.push((offset, before)),
                        false => event.lost.push(offset),
                    }
                }
                before = store.value;
            }
        }
    }

    fn list(
        &self,
        f: &mut fmt::Formatter<'_>,
        crash: usize,
        fate: &str,
        words: fn(&Event) -> Vec<usize>,
    ) -> fmt::Result {
        let has_threads = self.events.iter().any(|event| event.thread != 0);
        let fated = |event: &&Event| event.settled_by == crash && !words(event).is_empty();
        let events = Vec::from_iter(self.events.iter().filter(fated));
        let skipped = events.len().saturating_sub(LISTED_STORES);
        if skipped > 0 {
            writeln!(f, "  {fate:<8}  {skipped} earlier stores, and:")?;
        }
        for event in &events[skipped..] {
            let (kind, bytes) = (event.kind.name(), byte_ranges(&words(event), &event.range));
            let by = if has_threads {
                format!(" by thread {}", event.thread)
            } else {
                String::new()
            };
            writeln!(
                f,
                "  {fate:<8}  {kind} of bytes {bytes}{by} at {}",
                event.source
            )?;
        }
        Ok(())
    }
}

fn place(crashed: &CrashedRun, run: usize) -> String {
    let of = match run {
        0 => "the program",
        _ if crashed.is_in_resume => "`resume`",
        _ => "the recovery",
    };
    match &crashed.next_op {
        None => format!("at the end of {of}"),
        Some(op) => {
            let when = if op.clock < crashed.crash.clock {
                "inside"
            } else {
                "before"
            };
            format!("in {of}, {when} the {} at {}", op.kind.name(), op.source)
        }
    }
}

/// The parts of `range` in these words, such as `0..16, 24..28`.
fn byte_ranges(words: &[usize], range: &Range<usize>) -> String {
    const LISTED_RANGES: usize = 4;
    let runs = words.chunk_by(|a, b| a + WORD_BYTES == *b);
    let spans = runs.map(|run| overlap(&(run[0]..run[run.len() - 1] + WORD_BYTES), range));
    let mut texts = Vec::from_iter(
        spans
            .take(LISTED_RANGES + 1)
            .map(|span| format!("{span:?}")),
    );
    if texts.len() > LISTED_RANGES {
        texts[LISTED_RANGES] = "and more".into();
    }
    texts.join(", ")
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (loss, place)) in self.crashes.iter().enumerate() {
            let what = match loss {
                Loss::Power => "power cut",
                Loss::Process => "crash of the process alone",
            };
            let is_earlier_ack = |event: &&Event| event.kind == Kind::Ack && event.run <= index;
            let acks = self.events.iter().filter(is_earlier_ack).count();
            let promised = if acks > 0 {
                format!(" ({acks} acknowledged)")
            } else {
                String::new()
            };
            writeln!(f, "crash {}: {what} {place}{promised}", index + 1)?;
            self.list(f, index, "lost", |event| event.lost.clone())?;
            self.list(f, index, "survived", |event| {
                event.survived.iter().map(|w| w.0).collect()
            })?;
        }
        Ok(())
    }
}

/// A crash state that recovery rejected, shrunk and explained. `{}` prints the whole report.
#[derive(Debug)]
pub struct Violation {
    pub(crate) model: Model,
    pub(crate) cause: Cause,
    pub(crate) case: Case,
    pub(crate) acked: Vec<Ack>,
    pub(crate) timeline: Timeline,
    pub(crate) advice: Vec<String>,
    pub(crate) failed_in_resume: bool,
}

impl Violation {
    /// The error that recovery gave.
    pub fn cause(&self) -> &str {
        &self.cause.message
    }

    /// How many crashes it takes.
    pub fn crashes(&self) -> usize {
        self.case.crashes.len()
    }

    /// The offsets of the 8-byte words that the last crash did not leave at their newest value.
    pub fn lost_words(&self) -> Vec<usize> {
        let last = self.case.crashes.last();
        last.into_iter()
            .flat_map(|crash| crash.words.keys().copied())
            .collect()
    }

    /// What to change, such as the flush or fence that is missing; one paragraph each.
    pub fn advice(&self) -> &[String] {
        &self.advice
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} failed under the {} model: {}\n",
            if self.failed_in_resume {
                "`resume`"
            } else {
                "recovery"
            },
            self.model,
            self.cause
        )?;
        write!(f, "{}\n{}", self.timeline, self.advice.join("\n"))
    }
}
