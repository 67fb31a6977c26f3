//! The logs that are compared. Each has its defaults, unless a comment says otherwise.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pmwal::{Options, Wal};
use rustix::fs::{Advice, fadvise};

use crate::Outcome;

/// Enough for the longest run.
const CAPACITY_BYTES: usize = 32 << 20;
const BLOCK_BYTES: usize = 4096;

type Commit = dyn Fn(&[u8]) + Sync;

pub struct Subject {
    pub name: &'static str,
    /// Returns once the record is durable.
    pub commit: Box<Commit>,
    /// Not timed.
    pub between_rounds: Box<dyn Fn() + Sync>,
}

impl Subject {
    fn new(name: &'static str, commit: impl Fn(&[u8]) + Sync + 'static) -> Self {
        Self {
            name,
            commit: Box::new(commit),
            between_rounds: Box::new(|| ()),
        }
    }
}

/// pmwal with its defaults comes first.
pub fn all(folder: &Path) -> Outcome<Vec<Subject>> {
    Ok(vec![
        pmwal(folder, "pmwal", Options::default())?,
        pmwal(
            folder,
            "pmwal, whole blocks",
            Options::default().whole_blocks(true),
        )?,
        pwrite(folder)?,
        okaywal(folder)?,
        raft_engine(folder)?,
    ])
}

fn pmwal(folder: &Path, name: &'static str, options: Options) -> Outcome<Subject> {
    let wal = Arc::new(Wal::create(folder.join(name), CAPACITY_BYTES, options)?);
    let writer = Arc::clone(&wal);
    let truncate = move || {
        if wal.free_bytes() < CAPACITY_BYTES / 4 {
            wal.truncate(wal.end_lsn()).unwrap();
        }
    };
    Ok(Subject {
        between_rounds: Box::new(truncate),
        ..Subject::new(name, move |data| {
            _ = writer.append_and_commit(data).unwrap()
        })
    })
}

/// No log: the bare calls, on a file that was written a block at a time, so that its pages are
/// cached in small folios.
fn pwrite(folder: &Path) -> Outcome<Subject> {
    let file = File::create_new(folder.join("pwrite"))?;
    for offset in (0..CAPACITY_BYTES).step_by(BLOCK_BYTES) {
        file.write_all_at(&[0; BLOCK_BYTES], offset as u64)?;
    }
    file.sync_all()?;
    let end = AtomicU64::new(0);
    Ok(Subject::new("pwrite, fdatasync", move |data| {
        let offset = end.fetch_add(data.len() as u64, Relaxed);
        file.write_all_at(data, offset).unwrap();
        file.sync_data().unwrap();
    }))
}

/// One prewritten segment holds the whole run, so that no checkpoint is timed.
fn okaywal(folder: &Path) -> Outcome<Subject> {
    let log = okaywal::Configuration::default_for(folder.join("okaywal"))
        .preallocate_bytes(CAPACITY_BYTES as u32)
        .checkpoint_after_bytes(CAPACITY_BYTES as u64)
        .open(okaywal::LogVoid)?;
    cache_in_single_pages(&folder.join("okaywal"))?;
    Ok(Subject::new("okaywal", move |data| {
        let mut entry = log.begin_entry().unwrap();
        entry.write_chunk(data).unwrap();
        entry.commit().unwrap();
    }))
}

/// With prewritten files, as it has once it recycles them.
fn raft_engine(folder: &Path) -> Outcome<Subject> {
    let size = raft_engine::ReadableSize(CAPACITY_BYTES as u64);
    let config = raft_engine::Config {
        dir: folder.join("raft-engine").display().to_string(),
        target_file_size: size,
        prefill_for_recycle: true,
        prefill_limit: Some(size),
        ..Default::default()
    };
    // The first opening prewrites a file, and takes it into use once the active one is full.
    let engine = raft_engine::Engine::open(config)?;
    let commit = move |data: &[u8]| {
        let mut batch = raft_engine::LogBatch::default();
        batch.put(1, b"k".to_vec(), data.to_vec()).unwrap();
        engine.write(&mut batch, true).unwrap();
    };
    // Noise, since it compresses large batches.
    let words = (0..1_u64 << 17).map(|n| pmwal::checksum(&[], n).to_le_bytes());
    let filler: Vec<u8> = words.flatten().collect();
    (0..=CAPACITY_BYTES / filler.len()).for_each(|_| commit(&filler));
    cache_in_single_pages(&folder.join("raft-engine"))?;
    Ok(Subject::new("raft-engine", commit))
}

/// Prewriting leaves large folios, which would slow a peer down for reasons of our own making.
fn cache_in_single_pages(folder: &Path) -> Outcome<()> {
    const STEP_BYTES: usize = 128 << 10;
    for entry in folder.read_dir()? {
        let file = File::open(entry?.path())?;
        file.sync_all()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
        for offset in (0..file.metadata()?.len()).step_by(STEP_BYTES) {
            fadvise(
                &file,
                offset,
                NonZero::new(STEP_BYTES as u64),
                Advice::WillNeed,
            )?;
        }
    }
    Ok(())
}
