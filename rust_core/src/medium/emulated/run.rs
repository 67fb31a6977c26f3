//! The state that all handles on one region share, from its start or last crash to now.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::held::{Past, completions, decide_held, stores_to};
use super::machine::Machine;
use super::path::Path;
use super::span::Span;
use super::tears::Allowance;
use super::trace::{Kind, Source, Trace};
use super::view::View;
use crate::medium::checksum;
use crate::schedule::Schedule;

/// A region outside a check forgets the older half of its history at this size.
const RECENT_HISTORY_BYTES: usize = 32 << 20;

/// A run inside a check is refused beyond this size.
pub(crate) const MAX_TRACE_BYTES: usize = 1 << 30;

type HeldContents = Arc<Vec<Vec<u8>>>;

/// The state that a run starts from. All runs from one crash share it.
pub(crate) struct Origin {
    pub machine: Machine,
    pub past: Option<Arc<Past>>,
    view: View,
    held: Mutex<HashMap<Span, HeldContents>>,
}

impl Origin {
    pub fn new(machine: Machine, past: Option<Arc<Past>>) -> Arc<Self> {
        Arc::new(Self {
            view: View::of(&machine),
            machine,
            past,
            held: Mutex::default(),
        })
    }

    fn held(&self, past: &Past, span: &Span) -> HeldContents {
        let mut cache = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let find = || Arc::new(past.held(span, |content| self.view.may_hold_in(span, content)));
        Arc::clone(cache.entry(span.clone()).or_insert_with(find))
    }
}

/// What a check needs to know about a run, besides its trace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    pub reads: u64,
    pub assumed_checksum: bool,
    pub trace_overflowed: bool,
    pub unscheduled_threads: bool,
    pub deadlocked: bool,
    /// Whether it stored to a region that the check does not crash.
    pub stored_elsewhere: bool,
    pub ran_threads: bool,
    pub stored_torn_checksum: bool,
    /// Whether `load_checked` took tears for invalid without trying them all, and how many it tried.
    pub assumed_invalid: bool,
    pub tears_tried: u64,
    /// Whether one of those was valid, so that others may be.
    pub passed_a_tear: bool,
    /// Whether time ran out during the first and largest sample of a call site.
    pub cut_trials_short: bool,
    /// The most choices that one `load` made which do not depend on each other. n need 2^n runs.
    pub widest_load: u32,
    /// The same, over all the loads of one run.
    pub loaded_choices: u32,
}

impl Facts {
    /// Adds what matters of a run of the program.
    pub fn merge_program(&mut self, other: Self) {
        self.unscheduled_threads |= other.unscheduled_threads;
        self.stored_elsewhere |= other.stored_elsewhere;
        self.ran_threads |= other.ran_threads;
    }

    /// Adds a recovery.
    pub fn merge(&mut self, other: Self) {
        self.merge_program(other);
        self.reads += other.reads;
        self.assumed_checksum |= other.assumed_checksum;
        self.stored_torn_checksum |= other.stored_torn_checksum;
        self.assumed_invalid |= other.assumed_invalid;
        self.tears_tried += other.tears_tried;
        self.passed_a_tear |= other.passed_a_tear;
        self.cut_trials_short |= other.cut_trials_short;
        self.widest_load = self.widest_load.max(other.widest_load);
        self.loaded_choices = self.loaded_choices.max(other.loaded_choices);
    }
}

pub(crate) struct Run {
    pub origin: Arc<Origin>,
    pub view: View,
    pub path: Path,
    pub trace: Trace,
    pub facts: Facts,
    pub schedule: Schedule,
    pub allowance: Option<Arc<Mutex<Allowance>>>,
    pub keeps_all_history: bool,
    /// Whether to note the host's source line of each operation, outside a check.
    pub wants_labels: bool,
    /// The ranges read so far, if a list is wanted.
    pub reads: Option<Vec<Range<usize>>>,
    /// The highest number given to a scheduled thread.
    pub last_thread: u32,
    /// Whether a thread other than 0 has acted.
    pub has_threads: bool,
    /// The machine at some clock, kept so that a walk forwards does not start again each time.
    cursor: Option<Machine>,
    /// The sums that stood for all torn contents of a range.
    torn_checksums: BTreeSet<u64>,
}

impl Run {
    pub fn new(origin: Arc<Origin>) -> Self {
        Self {
            view: origin.view.clone(),
            path: Path::default(),
            trace: Trace::starting_at(origin.machine.clock),
            facts: Facts::default(),
            schedule: Schedule::seeded(0),
            allowance: None,
            keeps_all_history: false,
            wants_labels: false,
            reads: None,
            last_thread: 0,
            has_threads: false,
            cursor: None,
            torn_checksums: BTreeSet::new(),
            origin,
        }
    }

    pub fn record(
        &mut self,
        kind: Kind,
        thread: u32,
        range: Range<usize>,
        data: &[u8],
        at: Source,
    ) {
        self.has_threads |= thread != 0;
        if self.trace.size_bytes() > RECENT_HISTORY_BYTES && !self.keeps_all_history {
            let newer = self.trace.newer_half();
            let mut machine = self.origin.machine.clone();
            machine.advance(
                &self.trace,
                newer.ops.first().map_or(newer.clock, |op| op.clock),
            );
            (self.origin, self.trace, self.cursor) = (Origin::new(machine, None), newer, None);
        }
        if self.trace.size_bytes() > MAX_TRACE_BYTES {
            self.facts.trace_overflowed = true;
            return;
        }
        self.trace.push(kind, thread, range, data, at);
    }

    /// The machine at a clock within the history.
    pub fn machine_at(&mut self, clock: u64) -> &Machine {
        if !self.origin.machine.undecided.is_empty() {
            self.cursor = None;
        }
        let usable = self.cursor.take().filter(|cursor| cursor.clock <= clock);
        let start = usable.unwrap_or_else(|| self.view.narrow(&self.origin.machine));
        let machine = self.cursor.insert(start);
        machine.advance(&self.trace, clock);
        machine
    }

    pub fn load(&mut self, range: Range<usize>, into: &mut [u8]) {
        let choices = self.view.decide(&mut self.path, range.clone());
        self.facts.widest_load = self.facts.widest_load.max(choices);
        self.facts.loaded_choices = self.facts.loaded_choices.saturating_add(choices);
        self.view.image.read(range.start, into);
    }

    pub fn store(&mut self, offset: usize, data: &[u8]) {
        if !self.torn_checksums.is_empty() {
            let mut words = data
                .windows(8)
                .flat_map(|bytes| bytes.try_into().map(u64::from_le_bytes));
            self.facts.stored_torn_checksum |=
                words.any(|word| self.torn_checksums.contains(&word));
        }
        self.view.store(&mut self.path, offset, data);
    }

    pub fn checksum(&mut self, range: Range<usize>, seed: u64) -> u64 {
        let is_open = self.view.open_words(range.clone()).next().is_some();
        let span = Span::from(range.clone());
        // A sum that is chained to a torn one cannot match either, whatever this range holds.
        let is_torn = self.torn_checksums.contains(&seed) || is_open && self.decide_held(&span);
        // A range that is only known to be torn may still show a held content in the image. Another
        // seed keeps that sum from matching.
        let is_unsplit = self.view.torn.iter().any(|torn| torn.describes(&span));
        let sum = checksum(
            &self.view.image.bytes(range),
            if is_unsplit { !seed } else { seed },
        );
        if is_torn {
            self.facts.assumed_checksum = true;
            self.torn_checksums.insert(sum);
        }
        sum
    }

    fn decide_held(&mut self, span: &Span) -> bool {
        let held = self.held(span);
        decide_held(&mut self.view, &mut self.path, span, &held)
    }

    /// The contents that a span with open words has held whole.
    pub(super) fn held(&mut self, span: &Span) -> HeldContents {
        let past = (self.origin.past.as_deref()).expect("only a search leaves words undecided");
        if stores_to(&self.trace, span).next().is_none() {
            return self.origin.held(past, span);
        }
        // This run's own stores may complete any earlier content, as may what it has read.
        (span.ranges()).for_each(|range| self.view.split_torn(&mut self.path, range));
        Arc::new(completions(&self.view, span, &past.held(span, |_| true)))
    }
}
