//! The moments of a run at which a crash must be tried.
//!
//! The set of images only grows until a step secures a store, and what recovery owes changes only
//! at an acknowledgement. So power cuts just before those steps, and at the end, cover all others.
//! A crash of the process leaves the most unflushed data just after a step that changes something.

use std::ops::Range;

use num_bigint::BigUint;

use crate::Model;
use crate::medium::emulated::machine::Machine;
use crate::medium::emulated::trace::{Kind, Op, Trace};

/// What fails in a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The machine: the cache is lost.
    Power,
    /// The process alone: the cache stays as it is.
    Process,
}

pub(crate) struct Points<'t> {
    /// The state at the point that `next` last gave.
    pub machine: Machine,
    /// How many of the trace's acknowledgements came before that point.
    pub acks: usize,
    /// Whether to keep what [`repeated_images`](Self::repeated_images) needs, which takes time.
    pub counts_repeats: bool,
    trace: &'t Trace,
    ops: &'t [Op],
    with_process_crashes: bool,
    power_cut_due: bool,
    process_crash_due: bool,
    /// The state before the first change since the last power cut, if recovery owed the same then.
    unchanged: Option<Machine>,
}

impl<'t> Points<'t> {
    /// The points of a program.
    pub fn of_program(start: &Machine, trace: &'t Trace, with_process_crashes: bool) -> Self {
        Self {
            power_cut_due: true,
            ..Self::of_recovery(start, trace, with_process_crashes)
        }
    }

    /// The points of a recovery. Until it changes something, a crash gives no new state.
    pub fn of_recovery(start: &Machine, trace: &'t Trace, with_process_crashes: bool) -> Self {
        Self {
            machine: start.clone(),
            acks: 0,
            counts_repeats: false,
            trace,
            ops: &trace.ops,
            with_process_crashes,
            power_cut_due: false,
            process_crash_due: false,
            unchanged: None,
        }
    }

    /// Only the point just before these operations of a program, and those within them.
    pub fn within(mut self, ops: Range<usize>) -> Self {
        let (earlier, _) = self.ops.split_at(ops.start);
        let clock = earlier.last().map_or(self.machine.clock, Op::end_clock);
        self.machine.advance(self.trace, clock);
        self.acks = earlier.iter().filter(|op| op.kind == Kind::Ack).count();
        self.process_crash_due = self.with_process_crashes;
        self.ops = &self.ops[ops];
        self
    }

    /// The machine after a crash at the current point.
    pub fn crash(&self, loss: Loss) -> Machine {
        match loss {
            Loss::Power => self.machine.after_power_cut(),
            Loss::Process => self.machine.after_process_crash(),
        }
    }

    /// How many states of the current point were states of the one before it too.
    pub fn repeated_images(&self, loss: Loss) -> BigUint {
        let unchanged = self.unchanged.as_ref().filter(|_| loss == Loss::Power);
        unchanged.map_or(BigUint::ZERO, |machine| {
            machine.after_power_cut().undecided_images()
        })
    }
}

impl Iterator for Points<'_> {
    type Item = Loss;

    fn next(&mut self) -> Option<Loss> {
        loop {
            if std::mem::take(&mut self.process_crash_due) {
                return Some(Loss::Process);
            }
            let Some((op, later)) = self.ops.split_first() else {
                return std::mem::take(&mut self.power_cut_due).then_some(Loss::Power);
            };
            if op.end_clock() <= self.machine.clock {
                self.ops = later;
                continue;
            }
            let is_ack = op.kind == Kind::Ack;
            if self.power_cut_due && (is_ack || self.machine.step_secures(op)) {
                self.power_cut_due = false;
                return Some(Loss::Power);
            }
            if is_ack || op.kind.is_store() && self.machine.step_changes_memory(self.trace, op) {
                if !self.power_cut_due {
                    let is_final = op.kind == Kind::Store && self.machine.model == Model::Eadr;
                    let repeats = self.counts_repeats && !is_ack && !is_final;
                    self.unchanged = repeats.then(|| self.machine.clone());
                }
                self.acks += usize::from(is_ack);
                self.power_cut_due = true;
                self.process_crash_due = self.with_process_crashes;
            }
            self.machine.step(self.trace, op);
        }
    }
}
