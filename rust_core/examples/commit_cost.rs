//! Measures a commit, and how much of it is hashing and bookkeeping, for `benchmarks/cost.py`.
//!
//! ```text
//! cargo run --release --example commit_cost -- FOLDER
//! ```
//!
//! Each row of its CSV is the wall time of one `append_and_commit`, in nanoseconds: on a file in
//! `FOLDER` with real flushes, and on a medium that does nothing. All take turns, in short rounds.

use std::hint::black_box;
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Instant;

use pmwal::{Durability, Medium, Options, Policy, Wal};

/// Several times a processor's cache, so that each lap finds the ring cold.
const CAPACITY_BYTES: usize = 256 << 20;
const RECORD_BYTES: [usize; 4] = [64, 256, 1024, 8192];
const ROUNDS: usize = 501;
/// A round is far shorter than a time slice, so that the median one kept its core.
const ROUND_COMMITS: usize = 128;

/// Memory that stays zero, and costs nothing.
struct Nowhere;

impl Medium for Nowhere {
    fn size_bytes(&self) -> usize {
        CAPACITY_BYTES
    }

    fn load(&self, _: usize, into: &mut [u8]) {
        into.fill(0);
    }

    fn store(&self, _: usize, data: &[u8]) {
        black_box(data);
    }

    fn ntstore(&self, _: usize, data: &[u8]) {
        black_box(data);
    }

    fn flush(&self, _: usize, _: usize) -> io::Result<()> {
        Ok(())
    }

    fn fence(&self) -> io::Result<()> {
        Ok(())
    }

    fn checksum(&self, _: usize, len: usize, seed: u64) -> u64 {
        pmwal::checksum(&vec![0; len], seed)
    }

    fn equals(&self, _: usize, expected: &[u8]) -> bool {
        expected.iter().all(|&byte| byte == 0)
    }

    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize> {
        (len > 0 && values.contains(&0)).then_some(offset)
    }

    fn salt(&self) -> io::Result<u64> {
        Ok(1)
    }

    fn durability(&self) -> Durability {
        Durability::Emulated
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args_os().nth(1);
    let folder = folder.ok_or("usage: commit_cost FOLDER")?;
    let mut logs = Vec::new();
    for &policy in Policy::ALL {
        let real = touched_log(folder.as_ref(), policy)?;
        logs.push((real, Wal::create_on(Nowhere, policy)?));
    }
    let mut rows = Vec::new();
    for record_bytes in RECORD_BYTES {
        rows.extend(
            logs.iter()
                .map(|pair| (pair, vec![0xA5; record_bytes], vec![], vec![])),
        );
    }
    for _ in 0..ROUNDS {
        for ((real, idle), record, commit_ns, computing_ns) in &mut rows {
            commit_ns.push(round_ns(real, record)?);
            computing_ns.push(round_ns(idle, record)?);
        }
    }
    println!("policy,record_bytes,commit_ns,computing_ns");
    for ((real, _), record, commit_ns, computing_ns) in rows {
        let (commit_ns, computing_ns) = (median(commit_ns), median(computing_ns));
        println!(
            "{},{},{commit_ns:.1},{computing_ns:.1}",
            real.policy(),
            record.len()
        );
    }
    Ok(())
}

/// An empty log whose pages have all been written once, so that no first fault is timed.
fn touched_log(folder: &Path, policy: Policy) -> Result<Wal, Box<dyn std::error::Error>> {
    let path = folder.join(format!("commit-cost-{}.wal", std::process::id()));
    let wal = Wal::create(&path, CAPACITY_BYTES, Options::new(policy).flush_only(true))?;
    // The mapping keeps the file alive, and an interrupted run leaves nothing behind.
    std::fs::remove_file(path)?;
    let record = [0; 64 << 10];
    for _ in 0..CAPACITY_BYTES / record.len() / ROUND_COMMITS {
        round_ns(&wal, &record)?;
    }
    Ok(wal)
}

fn round_ns(wal: &Wal<impl Medium>, record: &[u8]) -> pmwal::Result<f64> {
    let start = Instant::now();
    for _ in 0..ROUND_COMMITS {
        wal.append_and_commit(black_box(record))?;
    }
    let commit_ns = start.elapsed().as_nanos() as f64 / ROUND_COMMITS as f64;
    wal.truncate(wal.end_lsn())?;
    Ok(commit_ns)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
