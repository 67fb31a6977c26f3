//! Remarks on a passing program: work that did nothing, and outcomes that the search cannot show.

use std::collections::{BTreeMap, HashMap};

use super::report::Useless;
use super::runner::Recording;
use crate::Model;
use crate::medium::LINE_BYTES;
use crate::medium::emulated::image::{line_of, word_of};
use crate::medium::emulated::machine::{Machine, Pending};
use crate::medium::emulated::run::Facts;
use crate::medium::emulated::trace::{Kind, Op, Source, Trace};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    EarlyFlush,
    RacingNtStores,
    LoadPassesStore,
    UnfencedAck,
    UnscheduledThreads,
    StoredTornChecksum,
    StoredElsewhere,
    NoReads,
}

impl Concern {
    fn text(self, at: &Source) -> String {
        match self {
            Self::EarlyFlush => format!(
                "the flush at {at} covers another thread's store without having synchronised with \
                 it. Real hardware may run that flush earlier, and miss the store"
            ),
            Self::RacingNtStores => format!(
                "the store at {at} races with another thread's unfenced non-temporal store to the \
                 same word. Real hardware may land them in the other order"
            ),
            Self::LoadPassesStore => format!(
                "after the store at {at}, its thread loads another thread's data with no mfence or \
                 lock between. Real hardware may run the load first; the schedules never do"
            ),
            Self::UnfencedAck => format!(
                "the ack at {at} follows a store with no fence between. The eadr model takes the \
                 store buffer as drained, but real hardware needs that fence"
            ),
            Self::UnscheduledThreads => "threads that run_threads did not start used the memory. \
                Only the order in which they happened to run was checked, and they share thread 0's \
                fences unless they use `thread(n)`"
                .into(),
            Self::StoredTornChecksum => "recovery stored the `checksum` of a torn range, so one run \
                cannot stand for all torn contents. Use `load` where a sum is made, not compared"
                .into(),
            Self::StoredElsewhere => "the checked code stored to another region than its `mem`. No \
                crash strikes that one, so nothing is known about those stores. For several \
                devices, use slices of `mem`"
                .into(),
            Self::NoReads => "recovery never read its memory, so it cannot tell any states apart".into(),
        }
    }
}

#[derive(Default)]
pub(super) struct Lint {
    /// The first place that raised each concern.
    concerns: BTreeMap<Concern, Source>,
    /// For each call site, how often it did nothing and how often it ran.
    sites: BTreeMap<(Source, Kind), (u64, u64)>,
}

/// What one thread has done so far.
#[derive(Default)]
struct Thread<'t> {
    /// Its flushes cannot take effect before this clock.
    horizon: u64,
    /// The clock of its last flush of each line.
    flushed: HashMap<usize, u64>,
    /// Its last store, if it may still be in the store buffer when a load runs.
    buffered: Option<&'t Op>,
    has_unfenced_store: bool,
}

impl Lint {
    pub fn of(recordings: &[Recording], facts: Facts) -> Self {
        let mut lint = Self::default();
        for recording in recordings {
            lint.read(&recording.past.start, &recording.past.trace);
        }
        let at = Source::default();
        lint.raise(facts.unscheduled_threads, Concern::UnscheduledThreads, &at);
        lint.raise(facts.stored_torn_checksum, Concern::StoredTornChecksum, &at);
        lint.raise(facts.stored_elsewhere, Concern::StoredElsewhere, &at);
        lint.raise(facts.reads == 0, Concern::NoReads, &at);
        lint
    }

    pub fn warnings(&self) -> Vec<String> {
        self.concerns
            .iter()
            .map(|(concern, at)| concern.text(at))
            .collect()
    }

    pub fn useless(&self) -> Vec<Useless> {
        let wasteful = self.sites.iter().filter(|(_, (useless, _))| *useless > 0);
        Vec::from_iter(wasteful.map(|((source, kind), &(useless, calls))| Useless {
            operation: kind.name(),
            source: source.to_string(),
            useless,
            calls,
        }))
    }

    fn raise(&mut self, applies: bool, concern: Concern, at: &Source) {
        if applies {
            self.concerns.entry(concern).or_insert_with(|| at.clone());
        }
    }

    fn count(&mut self, op: &Op, is_useful: bool) {
        let (useless, calls) = self.sites.entry((op.source.clone(), op.kind)).or_default();
        *useless += u64::from(!is_useful);
        *calls += 1;
    }

    fn read(&mut self, start: &Machine, trace: &Trace) {
        // Under eADR every flush does nothing, which is no news.
        let mut machine = Machine::new(Model::Word, start.durable.clone(), start.clock);
        let mut threads: HashMap<u32, Thread<'_>> = HashMap::new();
        // The clock and the thread of the last store to each line.
        let mut writers: BTreeMap<usize, (u64, u32)> = BTreeMap::new();
        for op in &trace.ops {
            let me = threads.entry(op.thread).or_default();
            let lines = line_of(op.range.start)..op.range.end;
            match op.kind {
                Kind::Store | Kind::NtStore => {
                    self.raise(races(&machine, op), Concern::RacingNtStores, &op.source);
                    writers.extend(
                        lines
                            .step_by(LINE_BYTES)
                            .map(|line| (line, (op.end_clock(), op.thread))),
                    );
                    (me.buffered, me.has_unfenced_store) = (Some(op), true);
                }
                Kind::Flush | Kind::Clflush => self.flush(&machine, me, op),
                Kind::Sfence | Kind::Mfence | Kind::Locked => {
                    if op.kind != Kind::Locked {
                        self.count(op, machine.step_secures(op));
                    }
                    me.buffered.take_if(|_| op.kind != Kind::Sfence);
                    (me.horizon, me.has_unfenced_store) = (op.clock, false);
                }
                Kind::Compute => {}
                Kind::Sync => (me.horizon, me.buffered) = (op.clock, None),
                Kind::Load => {
                    for (_, &(clock, _)) in writers.range(lines).filter(|(_, w)| w.1 != op.thread) {
                        me.horizon = me.horizon.max(clock);
                        if let Some(store) = me.buffered.filter(|store| !is_cas(trace, store)) {
                            self.raise(true, Concern::LoadPassesStore, &store.source);
                        }
                    }
                }
                Kind::Ack => {
                    let is_early = start.model == Model::Eadr && me.has_unfenced_store;
                    self.raise(is_early, Concern::UnfencedAck, &op.source);
                }
            }
            machine.advance(trace, op.end_clock());
        }
    }

    fn flush(&mut self, machine: &Machine, me: &mut Thread<'_>, op: &Op) {
        let mut is_useful = false;
        for (&line, stores) in machine.dirty.range(line_of(op.range.start)..op.range.end) {
            let Some(last) = stores.iter().rfind(|store| store.cached) else {
                continue;
            };
            let before = me.flushed.insert(line, op.clock);
            is_useful |= op.kind == Kind::Clflush || before.is_none_or(|clock| clock < last.clock);
            let is_unseen = last.thread != op.thread && last.clock >= me.horizon;
            let matters = op.kind == Kind::Flush && is_unseen;
            self.raise(matters, Concern::EarlyFlush, &op.source);
        }
        self.count(op, is_useful);
    }
}

/// Whether a store is the second half of a locked instruction, which no load can pass.
fn is_cas(trace: &Trace, store: &Op) -> bool {
    let previous = trace.ops_before(store.clock).last();
    previous.is_some_and(|op| op.kind == Kind::Locked && op.thread == store.thread)
}

/// Whether a store hits a word to which another thread has an unfenced non-temporal store.
fn races(machine: &Machine, op: &Op) -> bool {
    (op.clock..op.end_clock())
        .map(|clock| op.word_at(clock))
        .any(|offset| {
            let is_rival = |store: &Pending| {
                !store.cached
                    && store.thread != op.thread
                    && usize::from(store.word) == word_of(offset)
            };
            let stores = machine.dirty.get(&line_of(offset));
            stores.is_some_and(|stores| stores.iter().rev().take(64).any(is_rival))
        })
}
