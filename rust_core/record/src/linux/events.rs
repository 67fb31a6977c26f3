//! The recording while it grows. Each event is replayed as it is added.

use super::code::Sites;
use crate::replay::State;
use crate::{
    Error, Event, File, FileId, MAX_EVENT_BYTES, MAX_EVENTS, MAX_FILES, Name, Recording, Result,
};

pub struct EventLog {
    pub recording: Recording,
    /// What the events so far leave. Nothing else changes it, so it is their replay.
    pub state: State,
    pub sites: Sites,
    /// How many threads have a number.
    pub threads: u32,
    data_bytes: u64,
}

impl EventLog {
    pub fn new() -> Self {
        let recording = Recording {
            command: Vec::new(),
            files: Vec::new(),
            names: Vec::new(),
            sites: Vec::new(),
            events: Vec::new(),
            notes: Vec::new(),
        };
        Self {
            recording,
            state: State::default(),
            sites: Sites::default(),
            threads: 0,
            data_bytes: 0,
        }
    }

    pub fn add_file(&mut self, file: File) -> Result<FileId> {
        Error::check_limit(self.state.files.len() as u64 + 1, MAX_FILES as u64, "files")?;
        self.recording.files.push(file.clone());
        Ok(self.state.add_file(file))
    }

    pub fn add_initial_name(&mut self, name: Name, file: FileId) -> Result<()> {
        self.state.link(&name, file)?;
        self.recording.names.push((name, file));
        Ok(())
    }

    pub fn push(&mut self, event: Event) -> Result<()> {
        let size_bytes = event.op.data().len() as u64;
        self.check_room(size_bytes)?;
        self.data_bytes += size_bytes;
        Error::check_limit(
            self.recording.events.len() as u64 + 1,
            MAX_EVENTS as u64,
            "events",
        )?;
        self.state.apply(&event.op)?;
        self.recording.events.push(event);
        Ok(())
    }

    /// Fails if an event of this size would be too much, before its data is fetched.
    pub fn check_room(&self, size_bytes: u64) -> Result<()> {
        Error::check_limit(
            self.data_bytes.saturating_add(size_bytes),
            MAX_EVENT_BYTES,
            "bytes written",
        )
    }

    /// Adds a note, unless it is there already.
    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.recording.notes.contains(&note) {
            self.recording.notes.push(note);
        }
    }

    /// The length of a file, by the replay.
    pub fn size_bytes(&self, file: FileId) -> u64 {
        self.state.files[file as usize].data.len() as u64
    }

    pub fn finish(self, command: Vec<String>) -> Recording {
        Recording {
            command,
            sites: self.sites.resolve_all(),
            ..self.recording
        }
    }
}
