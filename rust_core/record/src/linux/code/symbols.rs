//! Turns an address into functions and source lines, and tells the user's code from libraries'.

use std::borrow::Cow;
use std::convert::Infallible;
use std::ops::Range;

use addr2line::Context;
use addr2line::gimli::{DwarfSections, EndianSlice, LittleEndian};
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::binary::Binary;
use crate::Frame;

const MAX_KEPT_FRAMES: usize = 8;
/// Parts of the paths of sources that come with a compiler or the system.
const LIBRARY_SOURCES: [&str; 7] = [
    "/usr/include/",
    "/usr/lib/",
    "/usr/local/go/",
    "/rustc/",
    "/lib/gcc/",
    "/lib/clang/",
    "/sysdeps/",
];
const LIBRARY_FUNCTIONS: [&str; 4] = ["std::", "core::", "<std::", "<core::"];

/// Whose code a frame is in, from the least useful in a report to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Runtime,
    Library,
    User,
}

/// The innermost frame that is most likely the user's, and its callers.
pub fn from_users_frame(frames: Vec<(Frame, Owner)>) -> Vec<Frame> {
    let best = frames.iter().map(|(_, owner)| *owner).max();
    let frames = frames
        .into_iter()
        .skip_while(|(_, owner)| Some(*owner) != best);
    let frames = frames.filter(|(_, owner)| Some(*owner) == best);
    frames
        .map(|(frame, _)| frame)
        .take(MAX_KEPT_FRAMES)
        .collect()
}

/// A binary's DWARF. A section that is missing or unreadable is empty.
pub fn debug_sections(binary: &Binary) -> DwarfSections<Cow<'_, [u8]>> {
    let elf = binary.elf();
    let read = |name| {
        let stored = elf.section_by_name(name)?.compressed_data().ok()?;
        match stored.format {
            CompressionFormat::None => Some(Cow::Borrowed(stored.data)),
            CompressionFormat::Zlib => {
                decompress_to_vec_zlib_with_limit(stored.data, stored.uncompressed_size as usize)
                    .ok()
                    .map(Cow::Owned)
            }
            _ => None,
        }
    };
    let Ok(sections) =
        DwarfSections::load(|id| Ok::<_, Infallible>(read(id.name()).unwrap_or_default()));
    sections
}

pub struct Symbols<'a> {
    name: String,
    lines: Option<Context<EndianSlice<'a, LittleEndian>>>,
    /// By address.
    functions: Vec<(Range<u64>, &'a str)>,
    /// The owner of code here with a source line, and of code without.
    with_source: Owner,
    without_source: Owner,
}

impl<'a> Symbols<'a> {
    pub fn new(binary: &'a Binary, sections: &'a DwarfSections<Cow<'a, [u8]>>) -> Self {
        let elf = binary.elf();
        let symbols = elf
            .symbols()
            .chain(elf.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let mut functions: Vec<_> = symbols
            .filter_map(|symbol| {
                Some((
                    symbol.address()..symbol.address().saturating_add(symbol.size()),
                    symbol.name().ok()?,
                ))
            })
            .collect();
        functions.sort_by_key(|(range, _)| range.start);
        let (with_source, without_source) = match () {
            () if binary.is_runtime() => (Owner::Runtime, Owner::Runtime),
            () if binary.is_system_library() => (Owner::Library, Owner::Library),
            // What has no lines in a binary that has some was linked in, as libc is to a static one.
            () if elf.has_debug_symbols() => (Owner::User, Owner::Library),
            () => (Owner::User, Owner::User),
        };
        let lines =
            Context::from_dwarf(sections.borrow(|data| EndianSlice::new(data, LittleEndian))).ok();
        Self {
            name: binary.name(),
            lines,
            functions,
            with_source,
            without_source,
        }
    }

    /// The frames at an address, innermost first: several where functions were inlined.
    pub fn frames(&self, address: u64) -> Vec<(Frame, Owner)> {
        let mut frames = Vec::new();
        if let Some(Ok(mut found)) = self
            .lines
            .as_ref()
            .map(|lines| lines.find_frames(address).skip_all_loads())
        {
            while let Ok(Some(frame)) = found.next() {
                let function = frame
                    .function
                    .and_then(|name| Some(name.demangle().ok()?.into_owned()));
                let source = frame
                    .location
                    .and_then(|at| Some((at.file?.to_owned(), at.line?)));
                frames.push(Frame {
                    function: function.unwrap_or_else(|| self.function(address)),
                    source,
                });
            }
        }
        if frames.is_empty() {
            frames.push(Frame {
                function: self.function(address),
                source: None,
            });
        }
        let owners: Vec<_> = frames.iter().map(|frame| self.owner(frame)).collect();
        frames.into_iter().zip(owners).collect()
    }

    fn function(&self, address: u64) -> String {
        match self.functions[..self
            .functions
            .partition_point(|(range, _)| range.start <= address)]
            .last()
        {
            Some((range, name)) if range.contains(&address) => {
                addr2line::demangle_auto(Cow::Borrowed(name), None).into_owned()
            }
            _ => format!("{}+{address:#x}", self.name),
        }
    }

    fn owner(&self, frame: &Frame) -> Owner {
        match &frame.source {
            _ if LIBRARY_FUNCTIONS
                .iter()
                .any(|prefix| frame.function.starts_with(prefix)) =>
            {
                Owner::Runtime
            }
            Some((path, _)) if LIBRARY_SOURCES.iter().any(|part| path.contains(part)) => {
                Owner::Runtime
            }
            Some(_) => self.with_source,
            None => self.without_source,
        }
    }
}
