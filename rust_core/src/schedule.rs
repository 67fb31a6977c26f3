//! A seeded scheduler: real threads, of which only one runs at a time.
//!
//! Code that may run under it calls [`step`] before each use of shared state, and [`blocked`] in
//! place of each wait. Outside the scheduler both cost one read of a thread-local.

mod order;
mod steering;
pub(crate) mod steps;

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{
    self, Arc, Condvar, LockResult, MutexGuard, PoisonError, TryLockError, TryLockResult,
};
use std::thread;
use std::time::Duration;

pub(crate) use order::Schedule;
pub(crate) use steering::Steering;
use steps::Access;

use crate::host;

/// Waits in a row, with no use of memory and no thread ending, that count as a deadlock. A
/// waiter cannot say what it waits for, so the only test is to let each try again.
const FRUITLESS_WAITS: u32 = 2000;

/// How often a thread that waits for its turn looks whether the call is out of time.
const TIMEOUT_POLL: Duration = Duration::from_millis(20);

/// Every thread of [`Region::run_threads`](crate::Region::run_threads) was waiting for another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("deadlock: threads {threads:?} wait for each other, or for a thread that has ended")]
#[non_exhaustive]
pub struct Deadlock {
    /// The threads that were waiting.
    pub threads: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Ready,
    Blocked,
    Done,
}

struct State {
    schedule: Schedule,
    first_thread: u32,
    statuses: Vec<Status>,
    /// Whether each thread's last pause was a wait.
    was_waiting: Vec<bool>,
    /// Whether each thread waits for a lock whose release is announced.
    awaits_release: Vec<bool>,
    running: Option<usize>,
    fruitless_waits: u32,
    deadlock: Option<Vec<usize>>,
    panic: Option<Box<dyn Any + Send>>,
}

struct Scheduler {
    state: sync::Mutex<State>,
    turns: Vec<Condvar>,
    /// Set when a check's call is out of time. The running thread may then be stuck on a lock that
    /// the scheduler cannot see, so all run freely, and its holder can let go.
    timed_out: Option<Arc<AtomicBool>>,
}

thread_local! {
    static ACTIVE: Cell<bool> = const { Cell::new(false) };
    static SYNCHRONISED: Cell<bool> = const { Cell::new(false) };
    static CURRENT: RefCell<Option<(Arc<Scheduler>, usize)>> = const { RefCell::new(None) };
}

/// Whether the scheduler runs the calling thread.
#[inline]
pub fn is_active() -> bool {
    ACTIVE.get()
}

/// A point at which another thread may run, before a use of a lock or an atomic.
#[inline]
pub fn step() {
    step_to(Access::Unknown);
}

/// [`step`], for a caller that can say what it is about to do.
#[inline]
pub fn step_to(access: Access) {
    if is_active() {
        pause(Status::Ready, false, access);
        SYNCHRONISED.set(true);
    }
}

/// The caller cannot go on until another thread has run. In a deadlock, this unwinds.
pub fn blocked() {
    if is_active() {
        pause(Status::Blocked, false, Access::Unknown);
        SYNCHRONISED.set(true);
    } else {
        thread::yield_now();
    }
}

/// Takes a lock, poisoned or not. Under the scheduler its holder is paused, so a real wait would
/// never end.
#[inline]
pub fn acquire<G>(
    block: impl FnOnce() -> LockResult<G>,
    attempt: impl Fn() -> TryLockResult<G>,
) -> G {
    while is_active() {
        match attempt() {
            Ok(guard) => return guard,
            Err(TryLockError::Poisoned(poisoned)) => return poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => blocked(),
        }
    }
    block().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for a lock whose holder calls [`released`]. The caller sleeps through the
/// holder's other steps, so no schedules are spent on attempts that must fail.
pub fn blocked_until_release() {
    with_state(|state, me| state.awaits_release[me] = true);
    blocked();
    with_state(|state, me| state.awaits_release[me] = false);
}

/// Wakes the threads in [`blocked_until_release`].
pub fn released(lock: u64) {
    with_state(|state, _| {
        state.wake(true);
        if let Some(steering) = &mut state.schedule.steering {
            steering.release(lock);
        }
    });
}

/// The caller has learnt something about the other threads that no step of its own shows.
pub(crate) fn peeked() {
    with_state(|state, _| {
        if let Some(steering) = &mut state.schedule.steering {
            steering.has_failed = true;
        }
    });
}

fn with_state(change: impl FnOnce(&mut State, usize)) {
    if let Some((scheduler, me)) = is_active()
        .then(|| CURRENT.with_borrow(Clone::clone))
        .flatten()
    {
        change(&mut scheduler.lock(), me);
    }
}

/// A scheduled thread's turn to use memory.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub thread: u32,
    /// The number of this step, if the schedule is steered.
    pub step: Option<u32>,
    /// Whether it has used a lock or an atomic since its last turn.
    pub has_synchronised: bool,
}

/// A point at which another thread may run, before an operation on a region.
#[inline]
pub(crate) fn memory_step(access: impl FnOnce() -> Access) -> Option<Turn> {
    is_active().then(|| {
        let (thread, step) = pause(Status::Ready, true, access());
        Turn {
            thread,
            step,
            has_synchronised: SYNCHRONISED.replace(false),
        }
    })
}

/// A number that no other live thread has.
pub(crate) fn os_thread() -> usize {
    ACTIVE.with(|flag| std::ptr::from_ref(flag).addr())
}

/// Offers the turn to the others, and returns the numbers of the caller and of its next step.
fn pause(status: Status, uses_memory: bool, access: Access) -> (u32, Option<u32>) {
    let (scheduler, me) =
        (CURRENT.with_borrow(Clone::clone)).expect("an active thread has a scheduler");
    let mut state = scheduler.lock();
    if uses_memory {
        state.fruitless_waits = 0;
    }
    let thread = state.first_thread + me as u32;
    if let Some(steering) = &mut state.schedule.steering {
        steering.announce(thread, access);
    }
    let next = state.next_after(me, status);
    drop(state);
    if next != Some(me) {
        host::wait(|| {
            scheduler.hand_to(next);
            scheduler.wait_for_turn(me);
        });
    }
    if status == Status::Blocked && scheduler.lock().deadlock.is_some() && !thread::panicking() {
        resume_unwind(Box::new(Deadlock {
            threads: Vec::new(),
        }));
    }
    let state = scheduler.lock();
    let step = (state.schedule.steering.as_ref()).and_then(|plan| plan.current_step());
    (thread, step.map(|step| step as u32))
}

impl State {
    fn with(&self, status: Status) -> impl Iterator<Item = usize> {
        (0..self.statuses.len()).filter(move |&thread| self.statuses[thread] == status)
    }

    /// Lets the threads try again that wait for a release, or those that wait for anything else.
    fn wake(&mut self, is_release: bool) {
        for (status, &awaits_release) in self.statuses.iter_mut().zip(&self.awaits_release) {
            if *status == Status::Blocked && awaits_release == is_release {
                *status = Status::Ready;
            }
        }
    }

    /// Chooses who runs now that `me` has reached a point with this status.
    fn next_after(&mut self, me: usize, status: Status) -> Option<usize> {
        match status {
            Status::Blocked => self.fruitless_waits += 1,
            Status::Done => self.fruitless_waits = 0,
            Status::Ready => {}
        }
        // `me` has run, so what the others wait for may have happened. A thread that has only
        // looked and blocked again wakes nobody, or two waiters could keep a third from running.
        let waits = status == Status::Blocked;
        if !(std::mem::replace(&mut self.was_waiting[me], waits) && waits) {
            self.wake(false);
        }
        self.statuses[me] = status;
        if self.fruitless_waits > FRUITLESS_WAITS && self.deadlock.is_none() {
            let alive = (0..self.statuses.len()).filter(|&t| self.statuses[t] != Status::Done);
            self.deadlock = Some(alive.collect());
        }
        let mut ready: Vec<usize> = self.with(Status::Ready).collect();
        if ready.is_empty() {
            let later = self.with(Status::Blocked).find(|&thread| thread > me);
            return later.or(self.with(Status::Blocked).next());
        }
        ready.sort_by_key(|&thread| thread != me);
        let numbers = Vec::from_iter(
            ready
                .iter()
                .map(|&thread| self.first_thread + thread as u32),
        );
        Some(ready[self.schedule.pick(&numbers, status == Status::Ready)])
    }
}

impl Scheduler {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hand_to(&self, next: Option<usize>) {
        self.lock().running = next;
        if let Some(next) = next {
            self.turns[next].notify_one();
        }
    }

    fn wait_for_turn(&self, me: usize) {
        let is_late = || {
            self.timed_out
                .as_ref()
                .is_some_and(|late| late.load(Relaxed))
        };
        let mut state = self.lock();
        while state.running != Some(me) && !is_late() {
            let woken = self.turns[me].wait_timeout(state, TIMEOUT_POLL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn run_thread(self: &Arc<Self>, me: usize, body: &(dyn Fn(usize) + Sync)) {
        self.wait_for_turn(me);
        CURRENT.set(Some((Arc::clone(self), me)));
        ACTIVE.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| body(me)));
        ACTIVE.set(false);
        let mut state = self.lock();
        if let Some(panic) = outcome.err().filter(|panic| !panic.is::<Deadlock>()) {
            state.panic.get_or_insert(panic);
        }
        let next = state.next_after(me, Status::Done);
        drop(state);
        self.hand_to(next);
    }
}

/// Runs `count` threads to their ends. The outer error is the first panic among them.
pub(crate) fn run(
    schedule: &mut Schedule,
    first_thread: u32,
    count: usize,
    timed_out: Option<Arc<AtomicBool>>,
    body: &(dyn Fn(usize) + Sync),
) -> thread::Result<Result<(), Deadlock>> {
    if let Some(steering) = &mut schedule.steering {
        steering.begin_group();
    }
    let numbers = Vec::from_iter((first_thread..).take(count));
    let first = (count > 0).then(|| schedule.pick(&numbers, false));
    let scheduler = Arc::new(Scheduler {
        state: sync::Mutex::new(State {
            schedule: std::mem::replace(schedule, Schedule::seeded(0)),
            first_thread,
            statuses: vec![Status::Ready; count],
            was_waiting: vec![false; count],
            awaits_release: vec![false; count],
            running: first,
            fruitless_waits: 0,
            deadlock: None,
            panic: None,
        }),
        turns: (0..count).map(|_| Condvar::new()).collect(),
        timed_out,
    });
    host::wait(|| {
        thread::scope(|scope| {
            for me in 0..count {
                let scheduler = &scheduler;
                scope.spawn(move || scheduler.run_thread(me, body));
            }
        });
    });
    let mut state = scheduler.lock();
    std::mem::swap(schedule, &mut state.schedule);
    if let Some(panic) = state.panic.take() {
        return Err(panic);
    }
    Ok(state.deadlock.take().map_or(Ok(()), |waiting| {
        let threads = waiting.iter().map(|&t| first_thread + t as u32).collect();
        Err(Deadlock { threads })
    }))
}

/// [`std::sync::Mutex`], but a thread of [`Region::run_threads`](crate::Region::run_threads) that
/// waits for it lets the others run. Elsewhere it is the standard mutex.
///
/// The emulator does not count locking as a fence, although x86 would.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Waits for the lock. The error says that an earlier holder panicked.
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        if !is_active() {
            return self.0.lock();
        }
        step();
        loop {
            match self.0.try_lock() {
                Ok(guard) => return Ok(guard),
                Err(TryLockError::Poisoned(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => blocked(),
            }
        }
    }

    /// The value, without the lock.
    pub fn into_inner(self) -> LockResult<T> {
        self.0.into_inner()
    }
}
