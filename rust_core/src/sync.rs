//! The locks, atomics and waits of the log, so that std, loom or the seeded scheduler can drive
//! them. Under the scheduler each operation is a point where another thread may run, and nothing
//! really blocks, since the thread that would end the wait is paused.
//!
//! A saved violation holds the scheduler's choice at each such point. So a call of the log that has
//! been released must keep its number and order of operations here, or those files stop replaying.
//!
//! Locks ignore poisoning: the log marks itself failed when a writer panics.

use std::sync::atomic::Ordering;
use std::sync::{LockResult, PoisonError, TryLockResult};
use std::time::{Duration, Instant};

#[cfg(loom)]
use loom::{hint, sync as base};
#[cfg(not(loom))]
use std::{hint, sync as base};

pub(crate) use base::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use crate::schedule;

#[inline(always)]
fn step() {
    if schedule::is_active() {
        schedule::step();
    }
}

/// Polls for a few microseconds: about as long as a running writer needs to finish, and less than
/// going to sleep costs. `None` means that the caller should now block.
#[inline]
pub(crate) fn spin<T>(mut poll: impl FnMut() -> Option<T>) -> Option<T> {
    const POLLS: u32 = 256;
    let first = poll();
    // Where the interleaving is chosen for us, polling again only multiplies the schedules.
    if first.is_some() || cfg!(loom) || schedule::is_active() {
        return first;
    }
    (0..POLLS).find_map(|_| {
        hint::spin_loop();
        poll()
    })
}

/// Keeps later loads from passing earlier stores.
pub(crate) fn fence() {
    base::atomic::fence(Ordering::SeqCst);
}

/// Keeps only the compiler from reordering. It stands where a [`fence`] would cost too much, and the
/// time limit of a wait makes up for it.
#[inline(always)]
pub(crate) fn compiler_fence() {
    #[cfg(loom)]
    if !LOOM_TIMEOUTS.get() {
        fence();
    }
    std::sync::atomic::compiler_fence(Ordering::SeqCst);
}

#[cfg(loom)]
thread_local! {
    /// Loom runs all of a model's threads on the thread of its test.
    static LOOM_TIMEOUTS: std::cell::Cell<bool> = const { std::cell::Cell::new(true) };
}

/// Chooses which protocol loom checks.
///
/// With timeouts it is the shipped one. Loom has no clock, so a wait's first nap ends once another
/// thread has had a turn, and later ones when the test calls `Wal::time_out_naps`. That would hide a
/// missing notification. So without timeouts no nap ends unless it is notified, and
/// `compiler_fence` is a real fence, which closes the one race that the timeouts are there for.
#[cfg(loom)]
pub fn set_loom_timeouts(timeouts: bool) {
    LOOM_TIMEOUTS.set(timeouts);
}

/// The timed waits that make up one long wait.
pub(crate) struct Naps {
    deadline: Option<Instant>,
    taken: u32,
}

impl Naps {
    /// A notification can be missed only as a wait begins, so the first nap is the short one.
    const FIRST: Duration = Duration::from_micros(100);
    const LATER: Duration = Duration::from_millis(100);
    /// A chosen interleaving must not depend on the clock, so there a timeout is this many naps. The
    /// scheduler takes 2,000 in a row for a deadlock.
    const WITHOUT_A_CLOCK: u32 = if cfg!(loom) { 1 } else { 100 };

    pub(crate) fn lasting(timeout: Option<Duration>) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let at_once = timeout == Some(Duration::ZERO);
        let taken = if at_once { Self::WITHOUT_A_CLOCK } else { 0 };
        Self { deadline, taken }
    }
}

impl Iterator for Naps {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        self.taken = self.taken.saturating_add(1);
        let nap = match self.taken {
            1 => Self::FIRST,
            _ => Self::LATER,
        };
        let Some(deadline) = self.deadline else {
            return Some(nap);
        };
        if cfg!(loom) || schedule::is_active() {
            return (self.taken <= Self::WITHOUT_A_CLOCK).then_some(nap);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        (!left.is_zero()).then(|| nap.min(left))
    }
}

fn acquire<G>(block: impl FnOnce() -> LockResult<G>, attempt: impl Fn() -> TryLockResult<G>) -> G {
    step();
    schedule::acquire(block, attempt)
}

#[derive(Default)]
pub(crate) struct Mutex<T>(base::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(base::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        acquire(|| self.0.lock(), || self.0.try_lock())
    }
}

pub(crate) struct RwLock<T>(base::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(base::RwLock::new(value))
    }

    #[inline]
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        acquire(|| self.0.read(), || self.0.try_read())
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        acquire(|| self.0.write(), || self.0.try_write())
    }
}

#[derive(Default)]
pub(crate) struct Condvar(base::Condvar);

impl Condvar {
    /// May return without a notification, as any condition variable may.
    pub(crate) fn wait<'a, T>(
        &self,
        mutex: &'a Mutex<T>,
        guard: MutexGuard<'a, T>,
    ) -> MutexGuard<'a, T> {
        if schedule::is_active() {
            drop(guard);
            schedule::blocked();
            return mutex.lock();
        }
        self.0.wait(guard).unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn wait_at_most<'a, T>(
        &self,
        limit: Duration,
        mutex: &'a Mutex<T>,
        guard: MutexGuard<'a, T>,
    ) -> MutexGuard<'a, T> {
        if schedule::is_active() {
            return self.wait(mutex, guard);
        }
        // Loom's own timed wait never times out.
        #[cfg(loom)]
        if LOOM_TIMEOUTS.get() && limit == Naps::FIRST {
            drop(guard);
            loom::thread::yield_now();
            return mutex.lock();
        }
        let woken = self.0.wait_timeout(guard, limit);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }

    /// Notifies of a change that was made without `mutex`. The scheduler's waiters poll, so under it
    /// this is not even a step.
    pub(crate) fn notify_all_locking<T>(&self, mutex: &Mutex<T>) {
        if !schedule::is_active() {
            // A waiter that has looked, and is not yet asleep, holds the lock.
            drop(mutex.lock());
            self.0.notify_all();
        }
    }
}

/// An atomic whose loads acquire and whose stores release.
pub(crate) struct Atomic(base::atomic::AtomicU64);

impl Atomic {
    pub(crate) fn new(value: u64) -> Self {
        Self(base::atomic::AtomicU64::new(value))
    }

    #[inline]
    pub(crate) fn load(&self) -> u64 {
        step();
        self.0.load(Ordering::Acquire)
    }

    /// A load that is no step of the scheduler, for assertions.
    #[inline]
    pub(crate) fn peek(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn store(&self, value: u64) {
        step();
        self.0.store(value, Ordering::Release);
    }

    /// Returns the value that was there, as an error if it was not `expected`.
    #[inline]
    pub(crate) fn compare_exchange(&self, expected: u64, new: u64) -> Result<u64, u64> {
        step();
        self.0
            .compare_exchange(expected, new, Ordering::AcqRel, Ordering::Acquire)
    }
}
