//! What the tracer knows of each thread, and of each process's memory.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::code::CodeMap;
use super::sys::{PAGE_BYTES, Pid};
use crate::FileId;

/// The whole pages of a range that starts on one.
pub fn pages(start: u64, size_bytes: u64) -> Range<u64> {
    start
        ..start
            .saturating_add(size_bytes)
            .saturating_add(PAGE_BYTES - 1)
            & !(PAGE_BYTES - 1)
}

#[derive(Default)]
pub struct Thread {
    pub process: Pid,
    /// Its number in the recording, from its first event on.
    pub number: Option<u32>,
    /// Whether it has a weak flush or a non-temporal store that no fence has followed.
    pub needs_fence: bool,
    /// Memory of ours in the program, where the kernel puts what this thread reads into the pool.
    pub bounce_buffer: Range<u64>,
}

/// A shared mapping of a watched file.
#[derive(Clone)]
pub struct View {
    pub addresses: Range<u64>,
    pub file: FileId,
    /// The offset in the file of the first address.
    pub offset: u64,
    /// Whether the program has asked to write. A pool is really read-only even so.
    pub is_writable: bool,
    /// Present if the file was open for writing. While a view holds it, the file is compared.
    pub handle: Option<Arc<File>>,
}

impl View {
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset + (address - self.addresses.start)
    }

    fn part(&self, range: &Range<u64>) -> Option<Self> {
        let addresses = range.start.max(self.addresses.start)..range.end.min(self.addresses.end);
        let offset = self.offset_of(addresses.start);
        (!addresses.is_empty()).then(|| Self {
            addresses,
            offset,
            ..self.clone()
        })
    }
}

pub struct Process {
    pub memory: File,
    pub views: Vec<View>,
    pub code: CodeMap,
    /// A page of ours in the program, on which its instructions are run for it.
    pub scratch: Option<u64>,
    /// For each locked instruction with a breakpoint, how often in a row it had nothing to fence.
    pub idle_hits: HashMap<u64, u32>,
}

impl Process {
    /// A process that has just started a program, or else a copy of `parent`.
    pub fn open(pid: Pid, parent: Option<&Self>) -> io::Result<Self> {
        Ok(Self {
            memory: OpenOptions::new()
                .read(true)
                .write(true)
                .open(format!("/proc/{pid}/mem"))?,
            views: parent
                .map(|parent| parent.views.clone())
                .unwrap_or_default(),
            code: parent.map(|parent| parent.code.clone()).unwrap_or_default(),
            scratch: parent.and_then(|parent| parent.scratch),
            idle_hits: HashMap::new(),
        })
    }

    /// Reads up to the first page that is not mapped, and returns how many bytes that was.
    pub fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.memory.read_at(buffer, address).unwrap_or(0)
    }

    pub fn read(&self, address: u64, size_bytes: u64) -> io::Result<Vec<u8>> {
        let mut data = vec![0; size_bytes as usize];
        self.memory.read_exact_at(&mut data, address)?;
        Ok(data)
    }

    pub fn read_word(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        (self.read_some(address, &mut word) == word.len()).then(|| u64::from_le_bytes(word))
    }

    /// Writes to private memory, even to code.
    pub fn write(&self, address: u64, data: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(data, address)
    }

    pub fn view_at(&self, address: u64) -> Option<&View> {
        self.views
            .iter()
            .find(|view| view.addresses.contains(&address))
    }

    /// The parts of the views that lie in `range`, by address.
    pub fn views_in(&self, range: &Range<u64>) -> Vec<View> {
        let mut parts: Vec<_> = self
            .views
            .iter()
            .filter_map(|view| view.part(range))
            .collect();
        parts.sort_by_key(|view| view.addresses.start);
        parts
    }

    pub fn remove_views(&mut self, range: &Range<u64>) {
        let outside = |view: &View| {
            [
                view.part(&(0..range.start)),
                view.part(&(range.end..u64::MAX)),
            ]
        };
        self.views = self.views.iter().flat_map(outside).flatten().collect();
    }
}

/// The value of a line such as `pos:\t12` in a file of `/proc`.
pub fn proc_field(text: &str, name: &str, radix: u32) -> io::Result<u64> {
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let value = value.and_then(|value| u64::from_str_radix(value.trim(), radix).ok());
    value.ok_or_else(|| io::Error::other(format!("/proc gives no {name}")))
}

/// The process that a thread belongs to, and that process's parent.
pub fn family(tid: Pid) -> io::Result<(Pid, Pid)> {
    let status = fs::read(format!("/proc/{tid}/status"))?;
    let status = String::from_utf8_lossy(&status);
    Ok((
        proc_field(&status, "Tgid", 10)? as Pid,
        proc_field(&status, "PPid", 10)? as Pid,
    ))
}
