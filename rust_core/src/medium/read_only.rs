//! A file that is only looked at. It is read, not mapped, so a writer may change it meanwhile, and
//! a bad sector is an error and not SIGBUS.

use std::fs::File;
use std::hash::Hasher;
use std::io::{self, BufReader, Read, Seek};
use std::ops::RangeInclusive;
use std::path::Path;

use twox_hash::XxHash3_64;

use super::mapped::open_regular;
use super::{Durability, Medium};
use crate::sync::Mutex;

const BUFFER_BYTES: usize = 64 << 10;
/// A long range is read in parts of this size, which is a whole number of words.
const PART_BYTES: usize = 2048;

pub(crate) struct ReadOnlyFile {
    size_bytes: usize,
    state: Mutex<State>,
}

struct State {
    reader: BufReader<File>,
    /// Where the reader is.
    offset: usize,
    /// A load cannot fail, so from its first error on it gives zeroes, which pass no checksum.
    failure: Option<io::Error>,
}

impl ReadOnlyFile {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        Self::new(open_regular(path, false)?)
    }

    /// Reads `file`, whose position is at its start.
    pub(crate) fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            size_bytes: usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?,
            state: Mutex::new(State {
                reader: BufReader::with_capacity(BUFFER_BYTES, file),
                offset: 0,
                failure: None,
            }),
        })
    }

    /// Reports any failed load since the last call, and makes later loads read the file anew.
    pub(crate) fn refresh(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        state.reader.rewind()?;
        state.offset = 0;
        state.failure.take().map_or(Ok(()), Err)
    }

    /// The first answer of `visit`, which gets each part of a range with its offset.
    fn find_in_parts<T>(
        &self,
        offset: usize,
        len: usize,
        mut visit: impl FnMut(usize, &[u8]) -> Option<T>,
    ) -> Option<T> {
        let (mut buffer, end) = ([0; PART_BYTES], offset + len);
        (offset..end).step_by(PART_BYTES).find_map(|offset| {
            let part = &mut buffer[..PART_BYTES.min(end - offset)];
            self.load(offset, part);
            visit(offset, part)
        })
    }
}

impl Medium for ReadOnlyFile {
    fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    fn load(&self, offset: usize, into: &mut [u8]) {
        let state = &mut *self.state.lock();
        if state.failure.is_none() {
            let sought = state
                .reader
                .seek_relative(offset as i64 - state.offset as i64);
            state.failure = sought.and_then(|()| state.reader.read_exact(into)).err();
            state.offset = offset + into.len();
        }
        if state.failure.is_some() {
            into.fill(0);
        }
    }

    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
        let mut hasher = XxHash3_64::with_seed(seed);
        self.find_in_parts(offset, len, |_, part| {
            hasher.write(part);
            None::<()>
        });
        hasher.finish()
    }

    fn equals(&self, offset: usize, expected: &[u8]) -> bool {
        let mut found = vec![0; expected.len()];
        self.load(offset, &mut found);
        found == expected
    }

    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize> {
        self.find_in_parts(offset, len, |offset, part| {
            Some(offset + super::find_word(part, values)?)
        })
    }

    fn store(&self, _: usize, _: &[u8]) {
        unreachable!("an inspection does not write")
    }

    fn ntstore(&self, _: usize, _: &[u8]) {
        unreachable!("an inspection does not write")
    }

    fn flush(&self, _: usize, _: usize) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn fence(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn salt(&self) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn durability(&self) -> Durability {
        unreachable!("an inspection does not write")
    }
}
