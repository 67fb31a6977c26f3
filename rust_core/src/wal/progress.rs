//! How writers share the ring. This file knows ranges of LSNs, and nothing of the medium.
//!
//! ```text
//! start <= durable <= reserved <= limit = start + the ring's size
//! ```
//!
//! Each is one past the last byte that it covers, and debug builds assert their order. Every range
//! between `durable` and `reserved` is in exactly one state:
//!
//! 1. **Owned** by a thread that is inside a call, writing or flushing it.
//! 2. **Pending**: its appender has returned. A committer that needs it takes it, and owns it.
//! 3. **Early**: durable itself, but behind a range that is not.
//!
//! `durable` moves only over an unbroken run of finished ranges, so no commit is acknowledged
//! across a hole. An owner either moves its range on or fails the log, so nobody waits for ever.
//!
//! Only whoever has the range that starts at `durable` may move it: that range's owner, or the
//! holder of the lock if it is early. So a plain store does, which matters: a locked instruction
//! after the medium's fence would stall the caller until its lines had arrived.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{io, mem};

use crate::medium::LINE_BYTES;
use crate::sync::{Atomic, Condvar, Mutex, Naps, compiler_fence, fence, spin};
use crate::{Error, Result};

const NOTHING_PENDING: u64 = u64::MAX;

/// Appended, but not yet flushed.
pub(super) struct Pending {
    pub range: Range<u64>,
    /// The range's bytes if they are still in DRAM; empty if they are in the medium's cache.
    pub staged: Vec<u8>,
}

pub(super) struct Progress {
    positions: Positions,
    /// Raised by a truncation, once its header is durable.
    limit: Atomic,
    ring_bytes: u64,
    /// Mirrors `Shared::failure`, for callers that take no lock.
    failed: Atomic,
    /// Set under the lock while someone sleeps or a range is early. It tells whoever moves
    /// `durable` to take the lock and see to them.
    watched: Atomic,
    /// The lowest start in `Shared::pending`; written under the lock.
    oldest_pending: Atomic,
    shared: Mutex<Shared>,
    /// Notified when `durable` moves, or a range is left pending.
    changed: Condvar,
    /// Notified when `limit` moves.
    freed: Condvar,
    /// Ends the waits for durability and for room. Read under the lock, which orders it.
    cancelled: AtomicBool,
}

/// The two positions that every append writes. They share one cache line, so that a core fetches
/// both at once, and are alone on it, to avoid false sharing with the fields that appends only read.
#[repr(align(128))]
struct Positions {
    reserved: Atomic,
    durable: Atomic,
}

#[derive(Default)]
struct Shared {
    pending: Vec<Pending>,
    /// From start to end.
    early: BTreeMap<u64, u64>,
    sleepers: usize,
    failure: Option<String>,
}

impl Shared {
    fn require_sound(&self) -> Result<()> {
        match self.failure.clone() {
            Some(cause) => Err(Error::Failed { cause }),
            None => Ok(()),
        }
    }
}

impl Progress {
    pub fn new(end_lsn: u64, limit_lsn: u64, ring_bytes: u64) -> Self {
        Self {
            positions: Positions {
                reserved: Atomic::new(end_lsn),
                durable: Atomic::new(end_lsn),
            },
            limit: Atomic::new(limit_lsn),
            ring_bytes,
            failed: Atomic::new(0),
            watched: Atomic::new(0),
            oldest_pending: Atomic::new(NOTHING_PENDING),
            shared: Mutex::default(),
            changed: Condvar::default(),
            freed: Condvar::default(),
            cancelled: AtomicBool::new(false),
        }
    }

    /// Positions only grow, so loading them from the lowest to the highest keeps their order. Under
    /// loom each load would multiply the interleavings.
    #[inline(always)]
    fn assert_order(&self) {
        if cfg!(all(debug_assertions, not(loom))) {
            let positions = [
                self.limit.peek() - self.ring_bytes,
                self.positions.durable.peek(),
                self.positions.reserved.peek(),
                self.limit.peek(),
            ];
            assert!(
                positions.is_sorted(),
                "start, durable, reserved and limit are out of order: {positions:?}"
            );
        }
    }

    #[inline]
    pub fn reserved(&self) -> u64 {
        self.positions.reserved.load()
    }

    #[inline]
    pub fn durable(&self) -> u64 {
        self.positions.durable.load()
    }

    /// The durable position for readers: `durable`, first advanced over any early range that the
    /// thread which finished the range before it did not notice.
    #[inline]
    pub fn settle(&self) -> u64 {
        if self.watched.load() != 0 {
            self.advance(&mut self.shared.lock());
        }
        self.durable()
    }

    #[inline]
    pub fn limit(&self) -> u64 {
        self.limit.load()
    }

    pub fn raise_limit(&self, limit_lsn: u64) {
        self.limit.store(limit_lsn);
        self.assert_order();
        self.freed.notify_all_locking(&self.shared);
    }

    /// Reserves `size_bytes`. With `pad`, also the rest of the last line, if there is room for it.
    #[inline(always)]
    pub fn reserve(&self, size_bytes: usize, pad: bool) -> Result<Range<u64>> {
        self.check()?;
        let mut start = self.reserved();
        loop {
            let limit = self.limit();
            let end = start + size_bytes as u64;
            if end > limit {
                return Err(Error::LogFull {
                    needed_bytes: size_bytes,
                    free_bytes: (limit - start) as usize,
                });
            }
            let padded = end.next_multiple_of(LINE_BYTES as u64);
            let end = if pad && padded <= limit { padded } else { end };
            match self.positions.reserved.compare_exchange(start, end) {
                Ok(_) => {
                    self.assert_order();
                    return Ok(start..end);
                }
                Err(moved) => start = moved,
            }
        }
    }

    /// Reserves the rest of the line after `end_lsn`, if that is still the log's end.
    pub fn reserve_padding(&self, end_lsn: u64) -> Option<Range<u64>> {
        let padded = end_lsn.next_multiple_of(LINE_BYTES as u64);
        if padded == end_lsn || padded > self.limit() {
            return None;
        }
        let swapped = self.positions.reserved.compare_exchange(end_lsn, padded);
        self.assert_order();
        swapped.is_ok().then_some(end_lsn..padded)
    }

    /// Hands an owned range over to whoever commits it.
    pub fn leave_pending(&self, new: Pending) {
        let mut shared = self.shared.lock();
        if new.range.start < self.oldest_pending.load() {
            self.oldest_pending.store(new.range.start);
        }
        match shared.pending.last_mut() {
            Some(last) if last.range.end == new.range.start && new.staged.is_empty() => {
                last.range.end = new.range.end;
            }
            _ => shared.pending.push(new),
        }
        self.wake(&shared);
    }

    #[inline]
    pub fn has_pending_before(&self, lsn: u64) -> bool {
        self.oldest_pending.load() < lsn
    }

    /// Takes every pending range, in no particular order.
    pub fn take_pending(&self) -> Vec<Pending> {
        let mut shared = self.shared.lock();
        self.oldest_pending.store(NOTHING_PENDING);
        mem::take(&mut shared.pending)
    }

    /// Reports an owned range as durable.
    #[inline]
    pub fn finish(&self, range: Range<u64>) {
        if self.durable() != range.start && !self.await_turn(range.start) {
            return self.finish_early(range);
        }
        self.positions.durable.store(range.end);
        self.assert_order();
        // Without a fence the load can pass the store, and miss a watcher that arrives just then.
        // That only delays it: a sleeper's wait times out, and sleepers and readers all `advance`.
        compiler_fence();
        if self.watched.load() != 0 {
            self.tell_watchers();
        }
    }

    /// Spins until `durable` reaches `start_lsn`, and says whether it did. The writer before us is
    /// usually a few nanoseconds from done.
    fn await_turn(&self, start_lsn: u64) -> bool {
        let outcome = spin(|| {
            if self.durable() == start_lsn {
                return Some(true);
            }
            (self.watched.load() != 0 || self.has_pending_before(start_lsn)).then_some(false)
        });
        outcome == Some(true)
    }

    #[cold]
    fn finish_early(&self, range: Range<u64>) {
        let mut shared = self.shared.lock();
        shared.early.insert(range.start, range.end);
        self.watch();
        self.advance(&mut shared);
    }

    #[cold]
    fn tell_watchers(&self) {
        let mut shared = self.shared.lock();
        self.advance(&mut shared);
        self.wake(&shared);
        if shared.early.is_empty() && shared.sleepers == 0 {
            self.watched.store(0);
        }
    }

    fn watch(&self) {
        self.watched.store(1);
        fence();
    }

    /// Moves `durable` over the early ranges that it has reached.
    fn advance(&self, shared: &mut Shared) {
        let before = self.durable();
        let mut after = before;
        while let Some(end) = shared.early.remove(&after) {
            after = end;
        }
        if after > before {
            self.positions.durable.store(after);
            self.assert_order();
            self.wake(shared);
        }
    }

    /// Waits until all before `target_lsn` is durable (true), or some of it is pending (false).
    #[inline]
    pub fn wait(&self, target_lsn: u64) -> Result<bool> {
        match spin(|| self.outcome(target_lsn)) {
            Some(done) => Ok(done),
            None => self.sleep(target_lsn),
        }
    }

    #[inline]
    fn outcome(&self, target_lsn: u64) -> Option<bool> {
        if self.durable() >= target_lsn {
            return Some(true);
        }
        self.has_pending_before(target_lsn).then_some(false)
    }

    #[cold]
    fn sleep(&self, target_lsn: u64) -> Result<bool> {
        let outcome = self.watch_until(None, |shared| {
            shared.require_sound()?;
            self.advance(shared);
            Ok(self.outcome(target_lsn))
        });
        Ok(outcome?.expect("a wait with no timeout has an outcome"))
    }

    /// Waits until `durable` is past `past_lsn`, and says whether it is. It commits nothing.
    pub fn wait_durable(&self, past_lsn: u64, timeout: Option<Duration>) -> Result<bool> {
        if self.settle() > past_lsn {
            return Ok(true);
        }
        let outcome = self.watch_until(timeout, |shared| {
            self.advance(shared);
            if self.durable() > past_lsn {
                return Ok(Some(()));
            }
            self.require_uncancelled(shared).map(|()| None)
        });
        Ok(outcome?.is_some())
    }

    /// Sleeps until `look` has an answer, or the time is up. It looks whenever `durable` moves.
    fn watch_until<T>(
        &self,
        timeout: Option<Duration>,
        look: impl Fn(&mut Shared) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let mut naps = Naps::lasting(timeout);
        let mut shared = self.shared.lock();
        self.watch();
        loop {
            if let Some(answer) = look(&mut shared)? {
                return Ok(Some(answer));
            }
            let Some(nap) = naps.next() else {
                return Ok(None);
            };
            shared.sleepers += 1;
            shared = self.changed.wait_at_most(nap, &self.shared, shared);
            shared.sleepers -= 1;
        }
    }

    /// Waits until `size_bytes` could be reserved, and says whether they can.
    pub fn wait_for_room(&self, size_bytes: usize, timeout: Option<Duration>) -> Result<bool> {
        let mut naps = Naps::lasting(timeout);
        let mut shared = self.shared.lock();
        loop {
            shared.require_sound()?;
            if self.reserved() + size_bytes as u64 <= self.limit() {
                return Ok(true);
            }
            self.require_uncancelled(&shared)?;
            let Some(nap) = naps.next() else {
                return Ok(false);
            };
            shared = self.freed.wait_at_most(nap, &self.shared, shared);
        }
    }

    #[cfg(loom)]
    pub fn time_out_naps(&self) {
        self.changed.notify_all_locking(&self.shared);
    }

    pub fn cancel_waits(&self) {
        self.cancelled.store(true, Relaxed);
        self.changed.notify_all_locking(&self.shared);
        self.freed.notify_all();
    }

    /// Refuses to wait for what will not happen.
    fn require_uncancelled(&self, shared: &Shared) -> Result<()> {
        shared.require_sound()?;
        if self.cancelled.load(Relaxed) {
            return Err(Error::Closing);
        }
        Ok(())
    }

    fn wake(&self, shared: &Shared) {
        if shared.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// Runs work that others may be waiting for. If it fails or panics, so does the log.
    #[inline(always)]
    pub fn or_fail<T>(&self, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        struct OnPanic<'a>(&'a Progress);
        impl Drop for OnPanic<'_> {
            fn drop(&mut self) {
                self.0.fail("a writer panicked".to_owned());
            }
        }
        let on_panic = OnPanic(self);
        let outcome = work();
        mem::forget(on_panic);
        outcome.map_err(|error| self.fail(error.to_string()))
    }

    #[cold]
    fn fail(&self, cause: String) -> Error {
        let mut shared = self.shared.lock();
        let cause = shared.failure.get_or_insert(cause).clone();
        self.failed.store(1);
        self.wake(&shared);
        self.freed.notify_all();
        Error::Failed { cause }
    }

    /// Refuses to go on once the log has failed.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        match self.failed.load() {
            0 => Ok(()),
            _ => Err(self.failure()),
        }
    }

    #[cold]
    fn failure(&self) -> Error {
        let cause = self.shared.lock().failure.clone().unwrap_or_default();
        Error::Failed { cause }
    }
}

#[cfg(all(test, debug_assertions, not(loom)))]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "out of order: [192, 128, 192, 576]")]
    fn freeing_what_is_not_durable_breaks_the_order() {
        let progress = Progress::new(128, 512, 384);
        progress.reserve(64, false).unwrap();
        progress.raise_limit(576);
    }
}
