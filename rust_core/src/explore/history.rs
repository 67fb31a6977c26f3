//! The crashes that led the search to a state.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::case::{Case, Crash};
use super::points::{Loss, Points};
use super::runner::Recording;
use crate::medium::WORD_BYTES;
use crate::medium::emulated::contents::{Candidate, Contents};
use crate::medium::emulated::held::Past;
use crate::medium::emulated::image::LINE_WORDS;
use crate::medium::emulated::run::Origin;
use crate::medium::emulated::trace::Ack;
use crate::medium::emulated::view::View;

/// How the search came to a state.
pub(crate) struct CrashHistory<'r> {
    pub recording: &'r Recording,
    pub crashes: Vec<Loss>,
    pub acked: Vec<Ack>,
    /// How many crashes this pass goes through.
    pub depth: usize,
}

impl CrashHistory<'_> {
    pub fn resumes(&self) -> bool {
        self.crashes.len() < self.depth
    }

    /// The history after one more crash, at the current one of `points`, and the state it leaves.
    pub fn crash(&self, past: &Arc<Past>, points: &Points<'_>, loss: Loss) -> (Self, Arc<Origin>) {
        let history = Self {
            crashes: [&self.crashes[..], &[loss]].concat(),
            acked: [&self.acked, &past.trace.acks[..points.acks]].concat(),
            ..*self
        };
        (
            history,
            Origin::new(points.crash(loss), Some(Arc::clone(past))),
        )
    }
}

impl Case {
    /// One of the cases that a run of the search stood for: the one that loses the least.
    ///
    /// A word that stayed undecided through one crash may be decided after the next. So this goes
    /// backwards, and holds each crash to the values that a later one inherited from it.
    pub(crate) fn of(history: &CrashHistory<'_>, origin: &Origin, view: &View) -> Self {
        let last = view.narrow(&origin.machine);
        let earlier = origin
            .past
            .as_deref()
            .map_or(Vec::new(), |past| past.chain());
        let starts = Vec::from_iter(
            earlier
                .iter()
                .skip(1)
                .map(|past| &past.start)
                .chain([&last]),
        );
        let mut later: BTreeMap<usize, [Candidate; LINE_WORDS]> = BTreeMap::new();
        let mut crashes = Vec::new();
        for (start, &loss) in starts.iter().zip(&history.crashes).rev() {
            let choose = |(&line, contents): (&usize, &Arc<Contents>)| {
                let mut contents = Contents::clone(contents);
                for inherited in later
                    .get(&line)
                    .into_iter()
                    .flatten()
                    .filter(|c| c.era < start.era)
                {
                    contents.restrict(inherited.word.into(), |value| value == inherited.value);
                }
                (line, contents.newest_candidates())
            };
            later = start.undecided.iter().map(choose).collect();
            let words = later
                .iter()
                .filter(|_| loss == Loss::Power)
                .flat_map(|(line, chosen)| {
                    chosen.map(|c| (line + usize::from(c.word) * WORD_BYTES, c.value))
                });
            crashes.push(Crash {
                clock: start.clock,
                loss,
                words: words.collect(),
            });
        }
        crashes.reverse();
        Self {
            schedule: history.recording.schedule.clone(),
            crashes,
            resumes: history.resumes(),
        }
    }
}
