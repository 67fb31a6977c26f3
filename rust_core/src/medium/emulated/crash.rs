//! Crashing a region by hand, now or at an earlier moment.

use std::ops::Range;

use super::contents::by_word;
use super::image::LINE_WORDS;
use super::machine::Machine;
use super::path::{Bias, Path};
use super::region::Region;
use super::run::{MAX_TRACE_BYTES, Origin, Run};
use super::view::View;
use crate::{Error, Result, schedule};

impl Region {
    /// How many steps have run: one for each word of a store, and one for a flush or a fence.
    /// It counts on through crashes.
    pub fn clock(&self) -> u64 {
        schedule::peeked();
        self.lock().trace.clock
    }

    /// The offsets of the lines that are not yet certain to be durable, in order.
    pub fn unflushed_lines(&self) -> Vec<usize> {
        schedule::peeked();
        let mut run = self.lock();
        let now = run.trace.clock;
        let lines = run.machine_at(now).dirty.range(self.window.clone());
        lines.map(|(line, _)| line - self.window.start).collect()
    }

    /// Each distinct image that a power cut now could leave.
    pub fn crash_images(&self) -> CrashImages {
        let mut after = self.now(Machine::after_power_cut);
        after.undecided.retain(|line, _| self.window.contains(line));
        CrashImages {
            start: View::of(&after),
            window: self.window.clone(),
            path: Some(Path::default()),
        }
    }

    /// A new region that holds one of the [images](Self::crash_images). This one is unchanged.
    pub fn crash(&self, seed: u64) -> Self {
        let after = self.now(Machine::after_power_cut);
        let (mut image, mut bias) = (after.durable, Bias::new(seed));
        for (&line, contents) in &after.undecided {
            let cases = Vec::from_iter(contents.cases());
            let mut words = [0; LINE_WORDS];
            for (word, values) in by_word(cases[bias.choose(cases.len())]).enumerate() {
                words[word] = values[bias.choose(values.len())].value;
            }
            image.set_line(line, words);
        }
        self.successor(Machine::new(after.model, image, after.clock))
    }

    /// A new region after a crash of the process alone. Loads see every store, but what was not
    /// durable still is not, and a later power cut can lose it. This one is unchanged.
    pub fn crash_process(&self) -> Self {
        self.successor(self.now(Machine::after_process_crash))
    }

    /// A new region in the state that this one had at an earlier [`clock`](Self::clock), even in the
    /// middle of a call. A region remembers back to its last crash, or some 100,000 small operations.
    pub fn rewind(&self, clock: u64) -> Result<Self> {
        let mut run = self.settled();
        let history = run.origin.machine.clock..=run.trace.clock;
        if run.facts.trace_overflowed {
            let limit_mib = MAX_TRACE_BYTES >> 20;
            return Err(Error::InvalidArgument(format!(
                "the history is over {limit_mib} MiB"
            )));
        }
        if !history.contains(&clock) {
            return Err(Error::InvalidArgument(format!(
                "cannot rewind to {clock}: the region remembers the clocks from {} to {}",
                history.start(),
                history.end()
            )));
        }
        Ok(self.successor(run.machine_at(clock).clone()))
    }

    /// The run, with nothing undecided. A new region is outside the search, so making one inside a
    /// recovery counts as reading everything.
    fn settled(&self) -> std::sync::MutexGuard<'_, Run> {
        schedule::peeked();
        let mut guard = self.lock();
        let run = &mut *guard;
        run.facts.reads += 1;
        run.reads = None;
        run.view.decide_all(&mut run.path);
        guard
    }

    fn now(&self, crash: fn(&Machine) -> Machine) -> Machine {
        let mut run = self.settled();
        let now = run.trace.clock;
        crash(run.machine_at(now))
    }

    pub(crate) fn successor(&self, mut machine: Machine) -> Self {
        machine.undecided.clear();
        let run = Run::new(Origin::new(machine, None));
        let mut region = Self::running(run, self.shared.size_bytes, self.shared.lineage, None);
        region.window = self.window.clone();
        region
    }
}

/// The iterator of [`Region::crash_images`]. It makes each image when asked, newest first.
pub struct CrashImages {
    start: View,
    window: Range<usize>,
    path: Option<Path>,
}

impl CrashImages {
    /// Writes the next image to `into`, which has the region's size, or returns false at the end.
    pub fn next_into(&mut self, into: &mut [u8]) -> bool {
        assert_eq!(
            into.len(),
            self.window.len(),
            "the buffer must have the region's size"
        );
        let Some(path) = &mut self.path else {
            return false;
        };
        let mut view = self.start.clone();
        view.decide_all(path);
        view.image.read(self.window.start, into);
        if !path.advance() {
            self.path = None;
        }
        true
    }
}

impl Iterator for CrashImages {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut image = vec![0; self.window.len()];
        self.next_into(&mut image).then_some(image)
    }
}
