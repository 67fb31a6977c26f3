//! Group commit for a file: one sync at a time, serving everyone who asked before it began.

use std::borrow::Cow;
use std::io;

use crate::sync::{Condvar, Mutex};

type Failure = (io::ErrorKind, Cow<'static, str>);

const PANICKED: Cow<str> = Cow::Borrowed("a writer panicked");

/// Lets threads share syncs.
#[derive(Default)]
pub struct GroupSync {
    state: Mutex<State>,
    /// By the parity of the sync that a caller needs, so that a sync's end wakes those whom it served,
    /// and of the others only one, to start the next.
    finished: [Condvar; 2],
}

#[derive(Default)]
struct State {
    started: u64,
    /// Equal to `started`, or one less while a sync runs.
    finished: u64,
    /// The kernel reports a failed write-back once, and then calls the pages clean. A later
    /// success proves nothing, so the first failure is the answer from then on.
    failure: Option<Failure>,
}

impl GroupSync {
    /// Returns once a `sync` that began after this call has finished, on any thread.
    pub fn sync(&self, sync: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state.lock();
        // A sync that is already running may have passed this caller's pages.
        let needed = state.started + 1;
        loop {
            if let Some((kind, cause)) = &state.failure {
                return Err(io::Error::new(*kind, cause.as_ref()));
            }
            if state.finished >= needed {
                return Ok(());
            }
            if state.started == state.finished {
                break;
            }
            state = self.finished[needed as usize % 2].wait(&self.state, state);
        }
        state.started += 1;
        drop(state);
        let mut running = Running {
            group: self,
            failure: Some((io::ErrorKind::Other, PANICKED)),
        };
        let outcome = sync();
        running.failure =
            (outcome.as_ref().err()).map(|error| (error.kind(), error.to_string().into()));
        outcome
    }
}

/// A sync under way. Dropping it wakes the waiters, so a panic cannot leave them asleep.
struct Running<'a> {
    group: &'a GroupSync,
    failure: Option<Failure>,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let failed = self.failure.is_some();
        let mut state = self.group.state.lock();
        state.finished += 1;
        state.failure = self.failure.take();
        let served = state.finished as usize % 2;
        drop(state);
        self.group.finished[served].notify_all();
        let next = &self.group.finished[1 - served];
        if failed {
            next.notify_all();
        } else {
            next.notify_one();
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_success_after_a_failure_is_not_believed() {
        let group = GroupSync::default();
        assert!(group.sync(|| Err(io::Error::other("lost"))).is_err());
        let again = group.sync(|| Ok(())).unwrap_err();
        assert_eq!(again.to_string(), "lost");
    }

    #[test]
    fn a_sync_that_panics_fails_the_later_ones() {
        let group = GroupSync::default();
        std::thread::scope(|scope| {
            let panicked = scope.spawn(|| group.sync(|| panic!("on purpose"))).join();
            assert!(panicked.is_err());
        });
        let later = group.sync(|| Ok(())).unwrap_err();
        assert_eq!(later.to_string(), "a writer panicked");
    }

    #[test]
    fn every_caller_is_covered_and_callers_share_syncs() {
        let group = GroupSync::default();
        let (written, synced, syncs) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
        let sync = || {
            let covered = written.load(SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(2));
            synced.store(covered, SeqCst);
            syncs.fetch_add(1, SeqCst);
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..20 {
                        let mine = written.fetch_add(1, SeqCst) + 1;
                        group.sync(sync).unwrap();
                        assert!(synced.load(SeqCst) >= mine);
                    }
                });
            }
        });
        assert!(syncs.load(SeqCst) < 8 * 20);
    }
}
