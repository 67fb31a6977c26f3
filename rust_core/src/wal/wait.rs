//! Waiting for other threads: for their commits, and for their truncations.

use std::time::Duration;

use super::state::Wal;
use crate::{Lsn, Medium, Result};

impl<M: Medium> Wal<M> {
    /// Blocks until [`durable_lsn`](Self::durable_lsn) is past `past_lsn`, and returns whether it
    /// is: false means that the timeout has passed. It commits nothing itself.
    ///
    /// Give a record's LSN to wait for that record, or a reader's position to wait for the next one.
    /// The wait ends with an error if the log fails, or on [`cancel_waits`](Self::cancel_waits).
    ///
    /// ```
    /// # let wal = pmwal::Wal::create_on(pmwal::Region::new(4096, pmwal::Model::Word), pmwal::Policy::Streaming)?;
    /// let position = wal.durable_lsn();
    /// std::thread::scope(|scope| {
    ///     scope.spawn(|| wal.append_and_commit(b"news"));
    ///     wal.wait_durable(position, None)
    /// })?;
    /// assert_eq!(wal.records_from(position)?.count(), 1);
    /// # Ok::<(), pmwal::Error>(())
    /// ```
    pub fn wait_durable(&self, past_lsn: Lsn, timeout: Option<Duration>) -> Result<bool> {
        self.progress.wait_durable(past_lsn.0, timeout)
    }

    /// Blocks until the ring has room for a record of `size_bytes`, and returns whether it has:
    /// false means that the timeout has passed. It reserves nothing, so another writer may take the
    /// room first.
    ///
    /// A size that no append accepts is [`Error::TooLarge`](crate::Error::TooLarge). The wait ends
    /// with an error if the log fails, or on [`cancel_waits`](Self::cancel_waits).
    pub fn wait_for_room(&self, size_bytes: usize, timeout: Option<Duration>) -> Result<bool> {
        self.progress
            .wait_for_room(self.measure([size_bytes])?, timeout)
    }

    /// Makes every wait that is blocked, or would block later, return
    /// [`Error::Closing`](crate::Error::Closing). Call it to get the log back from its waiters,
    /// before [`close`](Self::close). All other calls go on working.
    pub fn cancel_waits(&self) {
        self.progress.cancel_waits();
    }

    /// Stands for the passing of time under loom: every thread that naps until a commit looks again.
    #[cfg(loom)]
    pub fn time_out_naps(&self) {
        self.progress.time_out_naps();
    }
}
