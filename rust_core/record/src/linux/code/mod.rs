//! The program's code: which binary lies where, the stack at each event, and its source lines.

mod binary;
pub mod kinds;
mod symbols;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::{fs, io};

use iced_x86::Mnemonic;

use super::filter;
use super::sys::{PAGE_BYTES, Pid, Registers};
use crate::Site;
pub use binary::Binary;
use symbols::Symbols;

const MAX_UNWOUND_FRAMES: usize = 32;

/// What a thread was doing when it stopped.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cause {
    Call(i64),
    Instruction(Mnemonic),
    /// The end of the run.
    Exit,
}

/// A place in a binary, the same in every process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub binary: usize,
    /// The address that the binary was linked for.
    pub address: u64,
}

/// An executable mapping of a binary.
#[derive(Clone, PartialEq)]
pub struct Text {
    pub addresses: Range<u64>,
    pub binary: usize,
    /// The address in the process, less the address in the binary.
    pub bias: u64,
}

/// The executable mappings of one process.
#[derive(Clone, Default)]
pub struct CodeMap {
    pub texts: Vec<Text>,
    /// Whether no code was mapped since `texts` was read.
    pub is_current: bool,
    /// The mappings that have their breakpoints.
    pub patched: Vec<Text>,
}

impl CodeMap {
    pub fn place(&self, address: u64) -> Option<Place> {
        let text = self
            .texts
            .iter()
            .find(|text| text.addresses.contains(&address))?;
        Some(Place {
            binary: text.binary,
            address: address.wrapping_sub(text.bias),
        })
    }

    pub fn remove(&mut self, range: &Range<u64>) {
        let is_outside =
            |text: &Text| text.addresses.end <= range.start || range.end <= text.addresses.start;
        self.is_current &= self.texts.iter().all(is_outside);
        self.patched.retain(is_outside);
    }
}

/// The distinct stacks of a recording, and the binaries that they pass through.
#[derive(Default)]
pub struct Sites {
    pub binaries: Vec<Binary>,
    /// By what `/proc` says of a file: device, inode and path. `None` if it cannot be read.
    known: HashMap<Vec<u8>, Option<usize>>,
    numbers: HashMap<(Cause, Vec<Place>), u32>,
}

impl Sites {
    /// Brings a process's map of its code up to date.
    pub fn read_map(&mut self, tid: Pid, map: &mut CodeMap) -> io::Result<()> {
        if !map.is_current {
            let listing = fs::read(format!("/proc/{tid}/maps"))?;
            map.texts = listing
                .split(|&byte| byte == b'\n')
                .filter_map(|line| self.text(line))
                .collect();
            map.is_current = true;
        }
        Ok(())
    }

    /// From a line such as `7f00-7f40 r-xp 00026000 fe:00 1234   /usr/lib/libc.so.6`.
    fn text(&mut self, line: &[u8]) -> Option<Text> {
        let hex = |digits| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let mut fields = line.splitn(4, |&byte| byte == b' ');
        let mut ends = fields.next()?.split(|&byte| byte == b'-');
        let addresses = hex(ends.next()?)?..hex(ends.next()?)?;
        fields
            .next()
            .filter(|permissions| permissions.ends_with(b"xp"))?;
        let (offset, file) = (hex(fields.next()?)?, fields.next()?);
        let file = file.strip_suffix(b" (deleted)").unwrap_or(file);
        let path = OsStr::from_bytes(&file[file.iter().position(|&byte| byte == b'/')?..]);
        let binary = (*self.known.entry(file.to_vec()).or_insert_with(|| {
            self.binaries.push(Binary::open(path.as_ref())?);
            Some(self.binaries.len() - 1)
        }))?;
        let bias = addresses
            .start
            .wrapping_sub(self.binaries[binary].address_of(offset)?);
        Some(Text {
            addresses,
            binary,
            bias,
        })
    }

    /// Unwinds a stopped thread's stack, and returns the number of its site. A stack that cannot
    /// be read is cut short, since it only serves to explain.
    pub fn capture(
        &mut self,
        cause: Cause,
        tid: Pid,
        registers: &Registers,
        code: &mut CodeMap,
        memory: &fs::File,
    ) -> u32 {
        let _ = self.read_map(tid, code);
        let mut stack = StackReader {
            memory,
            start: 0,
            size_bytes: 0,
            page: [0; PAGE_BYTES as usize],
        };
        // After a call, the instruction pointer is already on the next instruction.
        let mut address = registers.rip - u64::from(matches!(cause, Cause::Call(_)));
        let (mut rsp, mut rbp, mut places) = (registers.rsp, registers.rbp, Vec::new());
        while let Some(place) = code.place(address) {
            places.push(place);
            let Some(rule) = self.binaries[place.binary].unwind_rule(place.address) else {
                break;
            };
            rsp = if rule.is_from_rbp { rbp } else { rsp }.wrapping_add_signed(rule.frame_offset);
            let saved_rbp = rule
                .rbp_offset
                .and_then(|offset| stack.word(rsp.wrapping_add_signed(offset)));
            rbp = saved_rbp.unwrap_or(rbp);
            match stack.word(rsp.wrapping_sub(8)) {
                Some(caller) if places.len() < MAX_UNWOUND_FRAMES => {
                    address = caller.wrapping_sub(1)
                }
                _ => break,
            }
        }
        self.number(cause, places)
    }

    /// The site of what is found only when the program has ended.
    pub fn at_exit(&mut self) -> u32 {
        self.number(Cause::Exit, Vec::new())
    }

    fn number(&mut self, cause: Cause, places: Vec<Place>) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry((cause, places)).or_insert(next)
    }

    pub fn resolve(&self, number: u32) -> Site {
        self.resolve_all().swap_remove(number as usize)
    }

    /// Every site with its source lines, in the order of their numbers.
    pub fn resolve_all(&self) -> Vec<Site> {
        let sections: Vec<_> = self.binaries.iter().map(|_| OnceCell::new()).collect();
        let tables: Vec<_> = self.binaries.iter().map(|_| OnceCell::new()).collect();
        let frames_at = |place: &Place| {
            let binary = &self.binaries[place.binary];
            let sections = sections[place.binary].get_or_init(|| symbols::debug_sections(binary));
            tables[place.binary]
                .get_or_init(|| Symbols::new(binary, sections))
                .frames(place.address)
        };
        let mut stacks: Vec<_> = self.numbers.iter().collect();
        stacks.sort_by_key(|(_, number)| **number);
        let sites = stacks.into_iter().map(|((cause, places), _)| Site {
            call: match cause {
                Cause::Call(number) => filter::call_name(*number).to_owned(),
                Cause::Instruction(mnemonic) => format!("{mnemonic:?}").to_lowercase(),
                Cause::Exit => "exit".to_owned(),
            },
            frames: symbols::from_users_frame(places.iter().flat_map(frames_at).collect()),
        });
        sites.collect()
    }
}

/// Reads a stack a page at a time.
struct StackReader<'a> {
    memory: &'a fs::File,
    start: u64,
    size_bytes: usize,
    page: [u8; PAGE_BYTES as usize],
}

impl StackReader<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        if self.cached(address).is_none() {
            self.start = address - address % PAGE_BYTES;
            self.size_bytes = self.memory.read_at(&mut self.page, self.start).unwrap_or(0);
        }
        self.cached(address)
    }

    fn cached(&self, address: u64) -> Option<u64> {
        let rest = self.page[..self.size_bytes].get(address.checked_sub(self.start)? as usize..)?;
        rest.first_chunk().copied().map(u64::from_le_bytes)
    }
}
