//! How much a commit writes to a disk, whatever the page cache holds.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use pmwal::{Durability, Mapped, Medium, Policy, Wal};
use tempfile::TempDir;

const CAPACITY_BYTES: usize = 24 << 20;
const RECORD: [u8; 256] = [0xA5; 256];

/// One of Linux's counts of this thread's input and output.
fn io_count(name: &str) -> Option<u64> {
    let counters = fs::read_to_string("/proc/thread-self/io").ok()?;
    let mut lines = counters.lines();
    lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")?.parse().ok())
}

/// What this thread has made dirty.
fn written_bytes() -> Option<u64> {
    io_count("write_bytes")
}

/// A folder whose file system counts a synced overwrite of a few bytes as one page.
fn folder_on_a_disk() -> Option<TempDir> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).ok()?;
    let path = folder.path().join("probe");
    let is_synced = Wal::create(&path, 512, Policy::default())
        .ok()?
        .durability()
        == Durability::Msync;
    let mut probe = File::options().write(true).open(path).ok()?;
    let before_bytes = written_bytes()?;
    probe.write_all(b"x").ok()?;
    (is_synced && written_bytes()? - before_bytes == 4096).then_some(folder)
}

macro_rules! folder_or_skip {
    () => {
        match folder_on_a_disk() {
            Some(folder) => folder,
            None => return eprintln!("skipped: this file system does not count written pages"),
        }
    };
}

fn bytes_of_a_commit(wal: &Wal) -> u64 {
    let before_bytes = written_bytes().unwrap();
    wal.append_and_commit(&RECORD).unwrap();
    written_bytes().unwrap() - before_bytes
}

/// Commits at places all round the ring, with long records in between.
fn assert_small_commits(wal: &Wal, when: &str) {
    for _ in 0..5 {
        for _ in 0..16 {
            let (lsn, bytes) = (wal.end_lsn(), bytes_of_a_commit(wal));
            assert!(bytes <= 8192, "{when}, LSN {lsn} wrote {bytes} bytes");
        }
        wal.truncate(wal.end_lsn()).unwrap();
        wal.append_and_commit(&vec![1; CAPACITY_BYTES / 5]).unwrap();
    }
}

/// Empties the page cache of the file, and reads it, so that read-ahead builds large folios.
fn read_from_cold(path: &Path) {
    let input = format!("if={}", path.display());
    let arguments = [&input, "iflag=nocache", "count=0", "status=none"];
    assert!(
        Command::new("dd")
            .args(arguments)
            .status()
            .unwrap()
            .success()
    );
    fs::read(path).unwrap();
}

#[test]
fn a_short_commit_writes_at_most_two_pages() {
    let folder = folder_or_skip!();
    let (path, copy) = (folder.path().join("log"), folder.path().join("copy"));
    let wal = Wal::create(&path, CAPACITY_BYTES, Policy::default()).unwrap();
    assert_small_commits(&wal, "in a new log");
    drop(wal);

    read_from_cold(&path);
    let wal = Wal::open(&path, Policy::Streaming).unwrap();
    assert!(wal.records().all(|record| record.is_ok()));
    assert_small_commits(&wal, "after reopening and reading");

    fs::write(&copy, fs::read(&path).unwrap()).unwrap();
    let wal = Wal::open(&copy, Policy::default()).unwrap();
    assert_small_commits(&wal, "in a copy");
}

#[test]
fn large_folios_that_come_back_under_an_open_log_are_noticed() {
    let folder = folder_or_skip!();
    let path = folder.path().join("log");
    let wal = Wal::create(&path, CAPACITY_BYTES, Policy::default()).unwrap();
    wal.append_and_commit(&vec![1; 11 << 20]).unwrap();
    read_from_cold(&path);
    bytes_of_a_commit(&wal);
    assert!(bytes_of_a_commit(&wal) <= 8192);
}

#[test]
fn a_file_that_is_mapped_again_is_read_from_the_disk() {
    let folder = folder_or_skip!();
    let path = folder.path().join("data");
    fs::write(&path, [7; 1 << 16]).unwrap();
    let before_bytes = io_count("read_bytes").unwrap();
    assert!(Mapped::open(&path).unwrap().equals(0, &[7; 1 << 16]));
    assert!(io_count("read_bytes").unwrap() - before_bytes >= 1 << 16);
}
