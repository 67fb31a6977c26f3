//! Opening a store, and reading single keys.

use std::fmt;
use std::path::Path;
use std::sync::MutexGuard;

use pmwal::explore::Mutex;
use pmwal::{Durability, Mapped, Medium, Options, Wal};

use crate::budget::Budget;
use crate::index::Index;
use crate::record::{Change, LABEL, into_value};
use crate::{Error, Result};

/// An ordered map of bytes to bytes, in a file or on any [`Medium`].
///
/// A change is durable when its call returns, and no reader sees it before. Threads may share a
/// store; writers take turns. Dropping it writes nothing, like a crash of the process.
pub struct Kv<M = Mapped> {
    pub(crate) wal: Wal<M>,
    pub(crate) budget: Budget,
    /// Held for the whole of a write, so the index follows the log's order and lists only what is
    /// durable. It is pmwal's mutex so that the seeded scheduler can drive it.
    state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub index: Index,
    /// Only the running totals are kept here.
    pub stats: Stats,
    /// Reused, to save an allocation on each put.
    pub buffer: Vec<u8>,
}

impl State {
    pub fn count_load(&mut self, size_bytes: usize) {
        self.stats.loads += 1;
        self.stats.loaded_bytes += size_bytes as u64;
    }
}

/// What a store holds, and what it has done since it was created or opened. Sizes are those of
/// records in the ring, headers included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The newest record of each key.
    pub live_bytes: u64,
    /// All records and padding. [`Kv::defrag`] brings it down to `live_bytes`.
    pub used_bytes: u64,
    /// Records appended, by calls and by compaction.
    pub written_bytes: u64,
    /// The part of those that compaction appended.
    pub moved_bytes: u64,
    /// How many records were read, by calls and by compaction.
    pub loads: u64,
    /// Their size.
    pub loaded_bytes: u64,
    /// The log's flushes and fences.
    pub log: pmwal::Stats,
}

fn labelled(options: impl Into<Options>) -> Result<Options> {
    let options = options.into();
    // The budget counts the ring to the word.
    if options.has_whole_blocks() {
        let cause = "a store cannot be kept in a log of whole blocks";
        return Err(pmwal::Error::InvalidArgument(cause.to_owned()).into());
    }
    Ok(options.label(LABEL))
}

impl Kv {
    /// Makes a file of `capacity_bytes` that holds an empty store, and never overwrites one.
    pub fn create(
        path: impl AsRef<Path>,
        capacity_bytes: usize,
        options: impl Into<Options>,
    ) -> Result<Self> {
        Self::replay(Wal::create(path, capacity_bytes, labelled(options)?)?)
    }

    /// Opens the store in a file, and recovers it. Any other file is refused, and not changed.
    pub fn open(path: impl AsRef<Path>, options: impl Into<Options>) -> Result<Self> {
        Self::replay(Wal::open(path, labelled(options)?)?)
    }
}

impl<M: Medium> Kv<M> {
    /// Makes an empty store that fills `medium`, in place of whatever it held.
    ///
    /// If a crash interrupts this, opening gives an empty store or whatever it gave before.
    pub fn create_on(medium: M, options: impl Into<Options>) -> Result<Self> {
        Self::replay(Wal::create_on(medium, labelled(options)?)?)
    }

    /// Opens the store on `medium`, and recovers it. Anything else is refused, and not changed.
    pub fn open_on(medium: M, options: impl Into<Options>) -> Result<Self> {
        Self::replay(Wal::open_on(medium, labelled(options)?)?)
    }

    fn replay(wal: Wal<M>) -> Result<Self> {
        let mut state = State::default();
        if wal.whole_blocks() {
            return Err(Error::NotAStore("it is a log of whole blocks"));
        }
        let (mut records, mut payload) = (wal.records(), Vec::new());
        while let Some(lsn) = records.next_into(&mut payload).transpose()? {
            state.index.apply(Change::decode(lsn, &payload)?, lsn);
        }
        Ok(Self {
            budget: Budget::new(wal.ring_bytes(), wal.max_record_bytes()),
            state: Mutex::new(state),
            wal,
        })
    }

    /// Records where the log ends, so that the next opening can tell any damage from a torn tail.
    pub fn close(self) -> Result<()> {
        Ok(self.wal.close()?)
    }

    #[inline]
    pub(crate) fn lock(&self) -> Result<MutexGuard<'_, State>> {
        let cause = "a thread panicked while it used the store";
        self.state.lock().map_err(|_| {
            let cause = cause.to_owned();
            pmwal::Error::Failed { cause }.into()
        })
    }

    /// The key's value.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.read(&mut *self.lock()?, key)
    }

    pub(crate) fn read(&self, state: &mut State, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(place) = state.index.get(key) else {
            return Ok(None);
        };
        state.count_load(place.size_bytes);
        Ok(Some(into_value(self.wal.read(place.lsn)?, key)))
    }

    /// Whether the key is there. This reads only the index.
    pub fn exists(&self, key: &[u8]) -> Result<bool> {
        Ok(self.lock()?.index.get(key).is_some())
    }

    /// The longest key and value, together, that one more key may have now; 0 if the store is full.
    pub fn free_bytes(&self) -> Result<usize> {
        Ok(self.budget.free_bytes(self.lock()?.index.load()))
    }

    /// The longest key and value, together, that an empty store takes: under a third of its size.
    pub fn max_entry_bytes(&self) -> usize {
        self.budget.max_entry_bytes
    }

    /// The size of the store's file or medium.
    pub fn capacity_bytes(&self) -> usize {
        self.wal.capacity_bytes()
    }

    /// What makes this store's changes durable.
    pub fn durability(&self) -> Durability {
        self.wal.durability()
    }

    /// What the store holds, and what it has done since it was created or opened.
    pub fn stats(&self) -> Result<Stats> {
        let state = self.lock()?;
        Ok(Stats {
            live_bytes: state.index.load().live_bytes as u64,
            used_bytes: self.used_bytes() as u64,
            log: self.wal.stats(),
            ..state.stats
        })
    }
}

impl<M: Medium> fmt::Debug for Kv<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Kv");
        fields.field("wal", &self.wal).finish_non_exhaustive()
    }
}
