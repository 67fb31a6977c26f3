//! The log through its public API, on emulated memory and on files.
#![cfg(not(loom))]

mod api;
mod arbitrary;
mod damage;
mod disk;
mod exercise;
mod failure;
mod files;
mod golden;
mod inspect;
mod kill;
mod label;
mod layout;
mod mapped;
mod threads;
mod vectored;
mod wait;

use std::path::PathBuf;

use pmwal::{Durability, Lsn, Medium, Model, Options, Policy, Region, Wal};
use tempfile::TempDir;

type Record = (Lsn, Vec<u8>);

fn region(size_bytes: usize) -> Region {
    Region::new(size_bytes, Model::Word)
}

fn region_of(image: &[u8]) -> Region {
    Region::from_image(image, Model::Word)
}

fn image_of(medium: &impl Medium) -> Vec<u8> {
    let mut image = vec![0; medium.size_bytes()];
    medium.load(0, &mut image);
    image
}

fn records<M: Medium>(wal: &Wal<M>) -> Vec<Record> {
    wal.records().collect::<Result<_, _>>().unwrap()
}

/// Bytes that differ with `seed` and with their position.
fn payload(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|i| (seed * 31 + i * 7 + 1) as u8).collect()
}

/// A path in a folder that is removed with the first value. It is in memory, unless
/// `PMWAL_TEST_FOLDER` names a file system to test.
fn scratch() -> (TempDir, PathBuf) {
    let folder = match std::env::var_os("PMWAL_TEST_FOLDER") {
        Some(parent) => tempfile::tempdir_in(parent),
        None => tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()),
    };
    let folder = folder.unwrap();
    let path = folder.path().join("test.wal");
    (folder, path)
}

/// Asserts the durability of a file in [`scratch`]: `ordinary`, unless `PMWAL_TEST_DURABILITY` says
/// that the file system is DAX.
#[track_caller]
fn assert_durability(found: Durability, ordinary: Durability) {
    match std::env::var("PMWAL_TEST_DURABILITY").as_deref() {
        Ok("map-sync") => assert_eq!(found, Durability::MapSync),
        _ => assert_eq!(found, ordinary),
    }
}

/// Every policy, with `msync` and with real flushes.
fn every_mode() -> impl Iterator<Item = Options> {
    let both =
        |&policy| [false, true].map(|flush_only| Options::new(policy).flush_only(flush_only));
    Policy::ALL.iter().flat_map(both)
}
