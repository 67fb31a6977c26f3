//! Writing: check the budget, make room, commit to the log, and only then tell the index.

use std::collections::BTreeMap;

use pmwal::Medium;

use crate::index::Index;
use crate::key::Key;
use crate::record::Change;
use crate::store::State;
use crate::{Error, Kv, Result};

/// Puts and removes that [`Kv::commit`] makes all at once. Until then they touch no store.
///
/// The last change to a key wins, and removing a missing key is no error.
#[derive(Clone, Debug, Default)]
pub struct Transaction(BTreeMap<Vec<u8>, Option<Vec<u8>>>);

impl Transaction {
    /// A transaction that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a put.
    pub fn put(&mut self, key: &[u8], value: &[u8]) -> &mut Self {
        self.0.insert(key.to_vec(), Some(value.to_vec()));
        self
    }

    /// Adds a remove.
    pub fn remove(&mut self, key: &[u8]) -> &mut Self {
        self.0.insert(key.to_vec(), None);
        self
    }
}

impl<M: Medium> Kv<M> {
    /// Sets a key's value. A [full](Error::Full) store still takes one no longer than the old one.
    pub fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.write(&mut *self.lock()?, key, Some(value))
    }

    /// Removes a key, and says whether it was there. This works in a full store too.
    pub fn remove(&self, key: &[u8]) -> Result<bool> {
        let mut state = self.lock()?;
        let found = state.index.get(key).is_some();
        if found {
            self.write(&mut state, key, None)?;
        }
        Ok(found)
    }

    /// Removes a key and returns its value, in one step.
    pub fn take(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut state = self.lock()?;
        let value = self.read(&mut state, key)?;
        if value.is_some() {
            self.write(&mut state, key, None)?;
        }
        Ok(value)
    }

    /// Returns a key's value, or if it has none, puts this one and returns `None`, in one step.
    pub fn put_if_absent(&self, key: &[u8], value: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut state = self.lock()?;
        let found = self.read(&mut state, key)?;
        if found.is_none() {
            self.write(&mut state, key, Some(value))?;
        }
        Ok(found)
    }

    /// Removes every key, all or nothing.
    pub fn clear(&self) -> Result<()> {
        let mut state = self.lock()?;
        self.wal.truncate(self.wal.end_lsn())?;
        state.index = Index::default();
        Ok(())
    }

    /// Makes all of a transaction's changes, or after an error or a crash, possibly none.
    ///
    /// The old and the new records must fit side by side, so a full store may refuse a large one
    /// even if it only removes.
    pub fn commit(&self, transaction: &Transaction) -> Result<()> {
        let mut state = self.lock()?;
        let changes = transaction.0.iter().map(|(key, value)| {
            let value = value.as_deref();
            Change { key, value }
        });
        let matters =
            |change: &Change| change.value.is_some() || state.index.get(change.key).is_some();
        let changes: Vec<_> = changes.filter(matters).collect();
        if changes.is_empty() {
            return Ok(());
        }
        self.admit(&mut state, &changes)?;
        let mut payloads = vec![Vec::new(); changes.len()];
        for (change, payload) in changes.iter().zip(&mut payloads) {
            change.encode(payload);
        }
        let lsns = self.wal.append_batch(&payloads)?;
        // Without this commit a crash can lose a transaction that has returned.
        self.wal.commit(self.wal.end_lsn())?;
        for (change, lsn) in changes.into_iter().zip(lsns) {
            state.index.apply(change, lsn);
        }
        Ok(())
    }

    #[inline]
    fn write(&self, state: &mut State, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        let change = Change { key, value };
        self.admit(state, &[change])?;
        change.encode(&mut state.buffer);
        // The index's key is built before the commit. Built after its fence, it could not be read
        // back until the record's stores had drained, so the index's work would wait for them too.
        let key = Key::new(key);
        let lsn = self.wal.append_and_commit(&state.buffer)?;
        state.index.apply_keyed(key, change, lsn);
        Ok(())
    }

    /// Makes room for changes to distinct keys, or refuses them.
    #[inline]
    fn admit(&self, state: &mut State, changes: &[Change]) -> Result<()> {
        let before = state.index.load();
        let (mut after, mut written_bytes) = (before, 0);
        for change in changes {
            let (size_bytes, max_bytes) = (change.entry_bytes(), self.budget.max_entry_bytes);
            if size_bytes > max_bytes {
                return Err(Error::TooLarge {
                    size_bytes,
                    max_bytes,
                });
            }
            written_bytes += change.size_bytes();
            if change.value.is_some() {
                after.live_bytes += change.size_bytes();
                after.largest_bytes = after.largest_bytes.max(change.size_bytes());
            }
        }
        // Only a store that is nearly full has to look up what the changes free.
        let wanted_bytes = self
            .budget
            .room_for(written_bytes, before, after)
            .or_else(|_| {
                let replaced = changes
                    .iter()
                    .filter_map(|change| state.index.get(change.key));
                after.live_bytes -= replaced.map(|place| place.size_bytes).sum::<usize>();
                self.budget.room_for(written_bytes, before, after)
            })?;
        self.make_room(state, wanted_bytes)?;
        state.stats.written_bytes += written_bytes as u64;
        Ok(())
    }
}
