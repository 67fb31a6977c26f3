//! Looking at a log's file without changing it.

use std::fmt;
use std::path::{Path, PathBuf};

use super::entry::Codec;
use super::find::find_header;
use super::header::Header;
use super::options::OnDamage;
use super::ring::Layout;
use super::scan::{Ending, scan};
use crate::medium::read_only::ReadOnlyFile;
use crate::{Error, Label, Lsn, Result};

const HEADER_ATTEMPTS: usize = 10;

/// What recovery would find in a file.
///
/// The file is opened read-only and not locked, so a writer may have it open. The record that it is
/// writing may then look torn, but its work is never taken for damage.
///
/// ```
/// use pmwal::{Ending, Inspection, Policy, Wal};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("orders.wal");
/// Wal::create(&path, 4096, Policy::Streaming)?.append_and_commit(b"never closed")?;
/// let found = Inspection::open(&path)?;
/// assert_eq!((found.records().count(), found.ending), (1, Ending::NoMoreRecords));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Inspection {
    /// The version of the format.
    pub version: u16,
    /// Whether the log was created with [`Options::whole_blocks`](crate::Options::whole_blocks).
    pub whole_blocks: bool,
    /// The structure that the records belong to, if the log was created with a label.
    pub label: Option<Label>,
    /// The size of the log, the header included.
    pub capacity_bytes: u64,
    /// How often the log has been opened since it was created.
    pub epoch: u64,
    /// How many of the header's two copies are whole.
    pub valid_header_copies: usize,
    /// Where the oldest record starts.
    pub start_lsn: Lsn,
    /// What the header knows to be committed. Records after it may be committed too.
    pub committed_lsn: Lsn,
    /// The position past the last record that opening or salvaging would keep.
    pub end_lsn: Lsn,
    /// Why the log ends there.
    pub ending: Ending,
    source: Source,
    codec: Codec,
    /// `start_lsn..end_lsn`, where callers cannot change it.
    range: std::ops::Range<u64>,
}

impl Inspection {
    /// Reads the header and checks every record. Damaged records are no error: see `ending`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let source = Source::open(path.as_ref())?;
        let header = source.header()?;
        let valid_header_copies = source.read(|file| {
            header
                .slots()
                .iter()
                .filter_map(|slot| slot.read(file))
                .count()
        })?;
        let found = source.read(|file| scan(file, &header))?;
        let ending = match found.ending {
            Ending::Corrupt(lsn) if !source.stays_damaged(&header, lsn)? => Ending::InUse,
            ending => ending,
        };
        Ok(Self {
            version: header.version(),
            whole_blocks: header.layout == Layout::WholeBlocks,
            label: header.label,
            capacity_bytes: header.capacity_bytes as u64,
            epoch: header.epoch,
            valid_header_copies,
            start_lsn: Lsn(header.start_lsn),
            committed_lsn: Lsn(header.committed_lsn),
            end_lsn: Lsn(found.end_lsn),
            ending,
            codec: Codec::new(&header),
            range: header.start_lsn..found.end_lsn,
            source,
        })
    }

    /// The records from `start_lsn` to `end_lsn`, each as its LSN and its payload. It yields
    /// [`Error::Truncated`] at one that a writer has overwritten since.
    pub fn records(&self) -> impl Iterator<Item = Result<(Lsn, Vec<u8>)>> {
        let mut range = self.range.clone();
        std::iter::from_fn(move || {
            let (file, mut payload) = (&self.source.file, Vec::new());
            let next = (self.codec).read_next(file, &mut range.start, range.end, &mut payload);
            let next = next.or_else(|error| {
                range.end = 0;
                self.source.require_live(Lsn(range.start))?;
                Err(error)
            });
            Some(next.transpose()?.map(|lsn| (lsn, payload)))
        })
    }
}

impl fmt::Debug for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspection")
            .field("start_lsn", &self.start_lsn)
            .field("end_lsn", &self.end_lsn)
            .field("ending", &self.ending)
            .finish_non_exhaustive()
    }
}

/// The file under inspection.
struct Source {
    file: ReadOnlyFile,
    path: PathBuf,
}

impl Source {
    fn open(path: &Path) -> Result<Self> {
        let file = ReadOnlyFile::open(path).map_err(Error::at(path))?;
        let path = path.to_owned();
        Ok(Self { file, path })
    }

    /// Runs `read` on what the file holds now. A failed read of the file is an error, not damage.
    fn read<T>(&self, read: impl FnOnce(&ReadOnlyFile) -> T) -> Result<T> {
        self.file.refresh().map_err(Error::at(&self.path))?;
        let outcome = read(&self.file);
        self.file.refresh().map_err(Error::at(&self.path))?;
        Ok(outcome)
    }

    fn header(&self) -> Result<Header> {
        let find = || self.read(|file| find_header(file, OnDamage::Refuse))?;
        // The copies are read one after the other, so a busy writer can be caught in each of them.
        let mut attempts = std::iter::repeat_with(find).take(HEADER_ATTEMPTS);
        let settled = attempts.find(|found| !matches!(found, Err(Error::CorruptHeader)));
        Ok(settled.ok_or(Error::CorruptHeader)??.0)
    }

    /// Refuses an `lsn` whose bytes may have been reused by now.
    fn require_live(&self, lsn: Lsn) -> Result<()> {
        match Lsn(self.header()?.start_lsn) {
            start_lsn if lsn < start_lsn => Err(Error::Truncated { lsn, start_lsn }),
            _ => Ok(()),
        }
    }

    /// Whether what looked like damage at `lsn` is real, and not a race with a writer.
    ///
    /// A writer may have filled the log's end between our reading it and our finding a later record.
    /// That record shows that `lsn` was durable by then, so a second look finds it whole, unless it
    /// has been truncated.
    fn stays_damaged(&self, header: &Header, lsn: Lsn) -> Result<bool> {
        let again = self.read(|file| scan(file, header))?;
        let now = self.header()?;
        Ok(again.ending == Ending::Corrupt(lsn)
            && now.start_lsn <= lsn.0
            && now.epoch == header.epoch)
    }
}
