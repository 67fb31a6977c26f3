//! An executable or a shared library: how to unwind its frames, and where it flushes and fences.

use std::collections::HashMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use addr2line::gimli::{
    self, BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian,
    RegisterRule, UnwindContext, UnwindSection, X86_64,
};
use iced_x86::{Decoder, DecoderOptions, Instruction};
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind, SymbolKind};

use super::kinds::{is_flush_or_fence, is_locked};
use crate::linux::sys::PAGE_BYTES;

pub type Elf<'a> = ElfFile64<'a, object::LittleEndian>;

/// The libraries that stand between a program's own code and its stores or calls.
const RUNTIME_PREFIXES: [&str; 8] = [
    "libc.",
    "libc-",
    "ld-",
    "libpthread",
    "libpmem",
    "libstdc++",
    "libc++",
    "libgcc",
];

/// How to get from a frame to its caller's.
#[derive(Clone, Copy)]
pub struct UnwindRule {
    /// The caller's stack pointer is `frame_offset` from `rbp` if this is set, and else from `rsp`.
    pub is_from_rbp: bool,
    pub frame_offset: i64,
    /// Where the caller's `rbp` was saved, from the caller's stack pointer.
    pub rbp_offset: Option<i64>,
}

/// The rule for code with no unwind entries, such as Go's.
const FRAME_POINTER: UnwindRule = UnwindRule {
    is_from_rbp: true,
    frame_offset: 16,
    rbp_offset: Some(-16),
};

pub struct Binary {
    pub path: PathBuf,
    data: Vec<u8>,
    /// The file offsets of each executable segment, and the address of the first.
    segments: Vec<(Range<u64>, u64)>,
    /// The addresses of each function that has an unwind entry, in order, and that entry's offset.
    functions: Option<Vec<(Range<u64>, usize)>>,
    rules: HashMap<u64, Option<UnwindRule>>,
    /// The address of each instruction that gets a breakpoint, and the byte which that replaces.
    breakpoints: Option<HashMap<u64, u8>>,
}

impl Binary {
    /// `None` unless the file is readable, and 64-bit ELF.
    pub fn open(path: &Path) -> Option<Self> {
        let data = fs::metadata(path)
            .ok()?
            .is_file()
            .then(|| fs::read(path).ok())??;
        let segments = Elf::parse(&*data)
            .ok()?
            .segments()
            .filter(|segment| segment.permissions().executable())
            .map(|segment| {
                let (offset, size_bytes) = segment.file_range();
                (offset..offset.saturating_add(size_bytes), segment.address())
            })
            .collect();
        Some(Self {
            path: path.to_owned(),
            data,
            segments,
            functions: None,
            rules: HashMap::new(),
            breakpoints: None,
        })
    }

    pub fn elf(&self) -> Elf<'_> {
        Elf::parse(&*self.data).expect("it was parsed when it was opened")
    }

    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// Whether this is libc, PMDK or the like.
    pub fn is_runtime(&self) -> bool {
        let name = self.name();
        RUNTIME_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }

    /// Whether this is a library that the user is unlikely to have written.
    pub fn is_system_library(&self) -> bool {
        let is_installed = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"]
            .iter()
            .any(|folder| self.path.starts_with(folder));
        self.is_runtime() || is_installed && self.name().contains(".so")
    }

    /// The address that a mapping from this file offset was linked for.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (offsets, address) = self.segments.iter().find(|(offsets, _)| {
            (offsets.start - offsets.start % PAGE_BYTES..offsets.end).contains(&offset)
        })?;
        Some(address.wrapping_add(offset).wrapping_sub(offsets.start))
    }

    pub fn unwind_rule(&mut self, address: u64) -> Option<UnwindRule> {
        if let Some(&rule) = self.rules.get(&address) {
            return rule;
        }
        let functions = self.functions();
        let before = &functions[..functions.partition_point(|(range, _)| range.start <= address)];
        let rule = match before.last() {
            Some(&(ref range, entry)) if range.contains(&address) => self.read_rule(entry, address),
            _ => Some(FRAME_POINTER),
        };
        self.rules.insert(address, rule);
        rule
    }

    fn read_rule(&self, entry: usize, address: u64) -> Option<UnwindRule> {
        let (table, bases) = self.unwind_table()?;
        let entry = table
            .fde_from_offset(&bases, EhFrameOffset(entry), EhFrame::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(&table, &bases, &mut context, address)
            .ok()?;
        // The outermost frame has no return address.
        row.register(X86_64::RA)
            .filter(|rule| *rule == RegisterRule::Offset(-8))?;
        let rbp_offset = match row.register(X86_64::RBP) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        };
        match *row.cfa() {
            CfaRule::RegisterAndOffset {
                register: register @ (X86_64::RSP | X86_64::RBP),
                offset,
            } => Some(UnwindRule {
                is_from_rbp: register == X86_64::RBP,
                frame_offset: offset,
                rbp_offset,
            }),
            _ => None,
        }
    }

    fn unwind_table(&self) -> Option<(EhFrame<EndianSlice<'_, LittleEndian>>, BaseAddresses)> {
        let elf = self.elf();
        let section = elf.section_by_name(".eh_frame")?;
        let table = EhFrame::new(section.data().ok()?, gimli::LittleEndian);
        Some((
            table,
            BaseAddresses::default().set_eh_frame(section.address()),
        ))
    }

    fn functions(&mut self) -> &[(Range<u64>, usize)] {
        if self.functions.is_none() {
            let mut functions = Vec::new();
            if let Some((table, bases)) = self.unwind_table() {
                let mut entries = table.entries(&bases);
                while let Ok(Some(entry)) = entries.next() {
                    if let CieOrFde::Fde(partial) = entry
                        && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
                    {
                        functions
                            .push((entry.initial_address()..entry.end_address(), entry.offset()));
                    }
                }
            }
            functions.sort_by_key(|(range, _)| range.start);
            self.functions = Some(functions);
        }
        self.functions.get_or_insert_default()
    }

    /// The instructions at which the program must stop, each with its first byte.
    pub fn breakpoints(&mut self) -> &HashMap<u64, u8> {
        if self.breakpoints.is_none() {
            self.breakpoints = Some(self.find_breakpoints());
        }
        self.breakpoints.get_or_insert_default()
    }

    /// Only what is known to be a function is decoded: a breakpoint in data would corrupt it.
    fn find_breakpoints(&mut self) -> HashMap<u64, u8> {
        let mut functions: Vec<_> = self
            .functions()
            .iter()
            .map(|(range, _)| range.clone())
            .collect();
        let elf = self.elf();
        let symbols = elf
            .symbols()
            .filter(|symbol| symbol.kind() == SymbolKind::Text);
        functions.extend(
            symbols.map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size())),
        );
        functions.sort_by_key(|range| (range.start, range.end));
        functions.dedup();

        // Those of libc would stop every `malloc`, and hide a missing fence behind a `printf`.
        let wants_locked = !self.is_system_library();
        let (mut found, mut instruction) = (HashMap::new(), Instruction::default());
        for section in elf
            .sections()
            .filter(|section| section.kind() == SectionKind::Text)
        {
            for range in &functions {
                let Ok(Some(code)) =
                    section.data_range(range.start, range.end.saturating_sub(range.start))
                else {
                    continue;
                };
                let mut decoder = Decoder::with_ip(64, code, range.start, DecoderOptions::NONE);
                while decoder.can_decode() {
                    let first_byte = code[decoder.position()];
                    decoder.decode_out(&mut instruction);
                    if instruction.is_invalid() {
                        break;
                    } else if is_flush_or_fence(&instruction)
                        || wants_locked && is_locked(&instruction)
                    {
                        found.insert(instruction.ip(), first_byte);
                    }
                }
            }
        }
        found
    }
}
