//! Arbitrary bytes never panic, hang or allocate beyond their own size.

use std::cell::Cell;

use pmwal::{Error, Policy, Wal, checksum};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::exercise::{exercise, reseal};
use crate::golden::FILES;
use crate::{image_of, region, region_of};

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

#[test]
fn noise_is_not_a_log() {
    let check = |image: Vec<u8>| {
        prop_assert!(!exercise(&image));
        Ok(())
    };
    runner(200).run(&vec(any::<u8>(), 0..2048), check).unwrap();
}

#[test]
fn a_log_with_words_overwritten_is_refused_or_works() {
    let value = prop_oneof![
        any::<u64>(),
        0..4096_u64,
        (0..64).prop_map(|bit| 1_u64 << bit),
        Just(u64::MAX)
    ];
    // The header, the start of the ring, and anywhere.
    let word = prop_oneof![2 => 0..16_usize, 1 => 0..128_usize, 1 => 0..1_usize << 16];
    // Changing only the low half keeps a record's tag, so that its length is looked at.
    let edits = vec((word, value, prop_oneof![Just(4_usize), Just(8)]), 1..5);
    let opened = Cell::new(0);
    let check = |(file, edits): (usize, Vec<(usize, u64, usize)>)| {
        let mut image = FILES[file].image.to_vec();
        let words = image.len() / 8;
        for (word, value, width) in edits {
            image[8 * (word % words)..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        reseal(&mut image);
        opened.set(opened.get() + u32::from(exercise(&image)));
        Ok(())
    };
    runner(5000).run(&(0..FILES.len(), edits), check).unwrap();
    assert!((1000..5000).contains(&opened.get()));
}

#[test]
fn a_forged_record_that_vouches_for_what_follows_it_can_be_salvaged_away() {
    let memory = region(512);
    let wal = Wal::create_on(&memory, Policy::default()).unwrap();
    wal.append_and_commit(b"").unwrap();
    wal.close().unwrap();
    let mut image = image_of(&memory);
    let word = |at: usize| u64::from_le_bytes(image[at..at + 8].try_into().unwrap());
    let (salt, first_word) = (word(16), word(128));
    let tail = |durable_lsn: u64| {
        let checked = [128, first_word, durable_lsn, checksum(b"", salt)].map(u64::to_le_bytes);
        [durable_lsn, checksum(checked.as_flattened(), salt)].map(u64::to_le_bytes)
    };
    assert_eq!(&image[136..152], tail(128).as_flattened());
    image[136..152].copy_from_slice(tail(1 << 40).as_flattened());
    assert!(exercise(&image));
}

#[test]
fn a_ring_full_of_false_record_heads_is_refused() {
    // Checking each of these in turn would hash 64 GB.
    let memory = region(4 << 20);
    let wal = Wal::create_on(&memory, Policy::default()).unwrap();
    let start = u64::from(wal.append_and_commit(&[0; 1 << 20]).unwrap());
    let mut image = image_of(&memory);
    let mut head = image[start as usize..][..16].to_vec();
    head[8..].copy_from_slice(&(start + 8).to_le_bytes());
    for place in image[start as usize..].chunks_exact_mut(16) {
        place.copy_from_slice(&head);
    }
    let refused = Wal::open_on(region_of(&image), Policy::default());
    assert!(matches!(refused, Err(Error::Corrupt { .. })));
}
