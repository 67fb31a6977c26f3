//! Choosing the next thread by plan, not by chance.
//!
//! The plan is either one order to follow, or a walk through one schedule of each class that orders
//! all conflicting steps alike. The walk is dynamic partial-order reduction with source sets and
//! sleep sets (Abdulla, Aronis, Jonsson and Sagonas, POPL 2014).

use std::collections::{BTreeSet, HashMap};

use super::steps::{Access, HappensBefore, Step};

/// A longer run is taken for one that spins, whose schedules have no end.
const MAX_STEPS: usize = 2000;

type Threads = BTreeSet<u32>;

/// A choice on the way to the current schedule.
#[derive(Debug)]
struct Choice {
    taken: u32,
    enabled: Threads,
    /// The threads that must run first from here in some schedule.
    wanted: Threads,
    /// The threads whose running first from here is covered by an earlier schedule.
    asleep: Threads,
}

/// What the current run has done.
#[derive(Debug, Default)]
struct Progress {
    steps: Vec<Step>,
    group: usize,
    pending: HashMap<u32, Access>,
    /// For each lock that has been used, the step that released it, or `None` while it is held.
    locks: HashMap<u64, Option<usize>>,
    /// The threads that are asleep at the next choice.
    asleep: Threads,
    /// Whether it came to where every thread was asleep, so that its class has been seen.
    is_redundant: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Steering {
    /// The threads to run, step by step, if that is the plan.
    order: Option<Vec<u32>>,
    choices: Vec<Choice>,
    run: Progress,
    /// Whether a step was unknown or unforeseen. Chance then takes over, and the plan is void.
    pub has_failed: bool,
}

impl Steering {
    pub fn following(order: Vec<u32>) -> Self {
        Self {
            order: Some(order),
            ..Self::default()
        }
    }

    pub fn begin_group(&mut self) {
        self.run.group = self.run.steps.len();
    }

    /// The number of the step that is running.
    pub fn current_step(&self) -> Option<usize> {
        self.run.steps.len().checked_sub(1)
    }

    pub fn announce(&mut self, thread: u32, access: Access) {
        self.has_failed |= access == Access::Unknown;
        self.run.pending.insert(thread, access);
    }

    pub fn release(&mut self, lock: u64) {
        self.run.locks.insert(lock, self.current_step());
    }

    /// One of the `ready` threads, by its position. The first is the cheapest to go on with.
    pub fn pick(&mut self, ready: &[u32]) -> Option<usize> {
        let enabled = Vec::from_iter(ready.iter().copied().filter(|&thread| {
            !matches!(self.pending(thread), Access::Acquire(lock) if self.run.locks.get(lock) == Some(&None))
        }));
        let depth = self.run.steps.len();
        self.has_failed |= enabled.is_empty() || depth == MAX_STEPS;
        if self.has_failed {
            return None;
        }
        let thread = match &self.order {
            Some(order) => order.get(depth).copied().unwrap_or(enabled[0]),
            None => self.choose(&enabled),
        };
        self.has_failed |= !enabled.contains(&thread);
        let access = self.run.pending.remove(&thread).unwrap_or(Access::Private);
        let mut asleep = (self.choices.get(depth)).map_or(Threads::new(), |c| c.asleep.clone());
        asleep.retain(|&other| !self.pending(other).conflicts(&access));
        self.run.asleep = asleep;
        let after = match access {
            Access::Acquire(lock) => self.run.locks.insert(lock, None).flatten(),
            _ => None,
        };
        self.run.steps.push(Step {
            thread,
            access,
            group: self.run.group,
            after,
        });
        ready.iter().position(|&other| other == thread)
    }

    fn pending(&self, thread: u32) -> &Access {
        self.run.pending.get(&thread).unwrap_or(&Access::Private)
    }

    fn choose(&mut self, enabled: &[u32]) -> u32 {
        let all = Threads::from_iter(enabled.iter().copied());
        if let Some(choice) = self.choices.get(self.run.steps.len()) {
            self.has_failed |= choice.enabled != all;
            return choice.taken;
        }
        let awake = enabled.iter().find(|t| !self.run.asleep.contains(t));
        let Some(&taken) = awake.filter(|_| !self.run.is_redundant) else {
            self.run.is_redundant = true;
            return enabled[0];
        };
        self.choices.push(Choice {
            taken,
            enabled: all,
            wanted: Threads::from([taken]),
            asleep: self.run.asleep.clone(),
        });
        taken
    }

    /// Ends a run of the walk. Returns its steps if its class is new, and whether any is left.
    pub fn advance(&mut self) -> (Option<Vec<Step>>, bool) {
        let run = std::mem::take(&mut self.run);
        self.has_failed |= run.steps.len() < self.choices.len();
        let order = HappensBefore::of(&run.steps);
        for &(first, second) in &order.races {
            if let Some(choice) = self.choices.get_mut(first) {
                let starters = &starters(&run.steps, &order, first, second) & &choice.enabled;
                match starters.first() {
                    None => choice.wanted.extend(&choice.enabled),
                    Some(&one) if starters.is_disjoint(&choice.wanted) => {
                        choice.wanted.extend([one])
                    }
                    Some(_) => {}
                }
            }
        }
        while let Some(choice) = self.choices.last_mut() {
            choice.asleep.insert(choice.taken);
            if let Some(&next) = choice.wanted.difference(&choice.asleep).next() {
                choice.taken = next;
                break;
            }
            self.choices.pop();
        }
        let steps = (!run.is_redundant).then_some(run.steps);
        (steps, !self.choices.is_empty())
    }
}

/// The threads that can take the place of step `first` in a schedule that runs `second` before it.
fn starters(steps: &[Step], order: &HappensBefore, first: usize, second: usize) -> Threads {
    let free = (first + 1..second).filter(|&i| !order.clocks[i].has(steps, first));
    let moved = Vec::from_iter(free.chain([second]));
    let waits = |&(position, &step): &(usize, &usize)| {
        // The release that an acquire waited for comes after `first`, and so is not moved.
        let is_needed = |&other: &usize| match step == second {
            true if matches!(steps[step].access, Access::Acquire(_)) => {
                steps[other].thread == steps[step].thread
            }
            _ => order.clocks[step].has(steps, other),
        };
        moved[..position].iter().any(is_needed)
    };
    let starts = moved.iter().enumerate().filter(|step| !waits(step));
    starts.map(|(_, &step)| steps[step].thread).collect()
}
