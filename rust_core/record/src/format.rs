//! The file that a recording is saved in.
//!
//! ```text
//!  0  8 bytes  "PMWALREC"
//!  8  u32      the version, little-endian: 1
//! 12  ...      a zlib stream of the `Recording` in postcard's wire format
//! ```
//!
//! The stream's checksum finds damage. A loaded recording is also replayed, so that its readers
//! can trust every index and offset in it.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use crate::recording::{MAX_CONTENT_BYTES, MAX_EVENT_BYTES, Recording};
use crate::replay::State;
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"PMWALREC";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 12;
const COMPRESSION_LEVEL: u8 = 3;
/// The contents and the events' data, with room for all that describes them.
const MAX_BODY_BYTES: u64 = MAX_CONTENT_BYTES + MAX_EVENT_BYTES + (1 << 30);

impl Recording {
    /// Writes the recording to `path`, which is replaced whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        let body = postcard::to_allocvec(self).expect("every type in a recording serialises");
        let write = || {
            let folder = path.parent().unwrap_or(path);
            // Unlike a plain temporary file, this one has the usual permissions.
            let create = |path: &Path| fs::File::create_new(path);
            let mut file = tempfile::Builder::new().make_in(folder, create)?;
            file.write_all(MAGIC)?;
            file.write_all(&VERSION.to_le_bytes())?;
            file.write_all(&compress_to_vec_zlib(&body, COMPRESSION_LEVEL))?;
            // Without this sync a crash can keep the new name and lose the contents.
            file.as_file().sync_all()?;
            file.persist(path)?;
            Ok(())
        };
        write().map_err(Error::on(path))
    }

    /// Reads a saved recording.
    pub fn load(path: &Path) -> Result<Self> {
        let damaged = |cause: &str| Error::Damaged {
            path: path.to_owned(),
            cause: cause.to_owned(),
        };
        let file = fs::File::open(path).map_err(Error::on(path))?;
        let read = |limit_bytes| {
            let mut bytes = Vec::new();
            let result = (&file).take(limit_bytes).read_to_end(&mut bytes);
            result.map(|_| bytes).map_err(Error::on(path))
        };

        let header = read(HEADER_BYTES)?;
        let version = header
            .strip_prefix(MAGIC)
            .ok_or_else(|| Error::NotARecording(path.into()))?;
        match version.try_into().map(u32::from_le_bytes) {
            Ok(VERSION) => {}
            Ok(0) | Err(_) => return Err(damaged("it has no version")),
            Ok(found) => {
                return Err(Error::NewerVersion {
                    path: path.into(),
                    found,
                    known: VERSION,
                });
            }
        }

        let limit_bytes = usize::try_from(MAX_BODY_BYTES).unwrap_or(usize::MAX);
        let body = decompress_to_vec_zlib_with_limit(&read(MAX_BODY_BYTES)?, limit_bytes)
            .map_err(|_| damaged("it is cut short, or fails its checksum"))?;
        let recording: Self =
            postcard::from_bytes(&body).map_err(|error| damaged(&error.to_string()))?;
        match recording.validate() {
            Err(Error::Mismatch(cause)) => Err(damaged(&cause)),
            other => other.map(|()| recording),
        }
    }

    fn validate(&self) -> Result<()> {
        let has_sites = self
            .events
            .iter()
            .all(|event| (event.site as usize) < self.sites.len());
        if self.files.is_empty() || !has_sites {
            return Err(Error::Mismatch("a part of it is missing".to_owned()));
        }
        let mut state = State::default();
        for file in &self.files {
            state.add_file(file.clone());
        }
        for (name, file) in &self.names {
            state.link(name, *file)?;
        }
        self.events
            .iter()
            .try_for_each(|event| state.apply(&event.op))
    }
}
