//! Group commit for a file: one sync at a time, serving everyone who asked before it began.

use std::io;

use crate::sync::{Condvar, Mutex};

/// Lets threads share syncs.
#[derive(Default)]
pub struct GroupSync {
    state: Mutex<State>,
    finished: Condvar,
}

#[derive(Default)]
struct State {
    started: u64,
    /// Equal to `started`, or one less while a sync runs.
    finished: u64,
    /// The kernel reports a failed write-back once, and then calls the pages clean. A later
    /// success proves nothing, so the first failure is the answer from then on.
    failure: Option<(io::ErrorKind, String)>,
}

impl GroupSync {
    /// Returns once a `sync` that began after this call has finished, on any thread.
    pub fn sync(&self, sync: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let mut state = self.state.lock();
        // A sync that is already running may have passed this caller's pages.
        let needed = state.started + 1;
        loop {
            if let Some((kind, cause)) = &state.failure {
                return Err(io::Error::new(*kind, cause.clone()));
            }
            if state.finished >= needed {
                return Ok(());
            }
            if state.started > state.finished {
                state = self.finished.wait(&self.state, state);
                continue;
            }
            state.started += 1;
            drop(state);
            let outcome = sync();
            state = self.state.lock();
            state.finished += 1;
            state.failure = outcome
                .err()
                .map(|error| (error.kind(), format!("syncing the file: {error}")));
            self.finished.notify_all();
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
        assert_eq!(again.to_string(), "syncing the file: lost");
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
