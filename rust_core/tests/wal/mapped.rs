//! A user's own code on a mapped file.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pmwal::{Durability, Error, Mapped, Medium, Policy, Wal};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::{assert_durability, image_of, payload, records, region, scratch};

#[test]
fn loads_see_every_store_and_the_file_keeps_them() {
    const SIZE: usize = 1 << 17;
    let (_folder, path) = scratch();
    let (mapped, mut expected) = (Mapped::create(&path, SIZE).unwrap(), vec![0; SIZE]);
    if std::env::var_os("PMEM_IS_PMEM_FORCE").is_none() {
        assert_durability(mapped.durability(), Durability::Msync);
    }
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut below = |end: usize| rng.next_u32() as usize % end;
    for step in 0..3000 {
        let (offset, len) = (below(600), if step % 97 == 0 { 70_000 } else { below(24) });
        let (range, data) = (offset..offset + len, payload(step, len));
        match below(16) {
            0 => mapped.persist(offset, len).unwrap(),
            1..4 => assert!(mapped.equals(offset, &expected[range])),
            kind => {
                [Mapped::store, Mapped::ntstore][kind % 2](&mapped, offset, &data);
                expected[range].copy_from_slice(&data);
            }
        }
    }
    mapped.store(SIZE - 4, b"last");
    expected[SIZE - 4..].copy_from_slice(b"last");
    // With no fence, as a crash of the process would leave it.
    assert!(std::fs::read(&path).unwrap() == expected);
    drop(mapped);
    assert!(image_of(&Mapped::open(&path).unwrap()) == expected);
}

#[test]
fn threads_that_race_on_the_same_bytes_see_whole_stores() {
    const SIZE: usize = 1 << 16;
    let (_folder, path) = scratch();
    let mapped = &Mapped::create(&path, SIZE).unwrap();
    std::thread::scope(|scope| {
        for byte in [1, 2] {
            scope.spawn(move || (0..1000).for_each(|_| mapped.store(0, &[byte; SIZE])));
        }
        for _ in 0..1000 {
            let image = image_of(mapped);
            assert!(image[1..] == image[..SIZE - 1]);
        }
    });
}

#[test]
fn bad_files_and_ranges_are_refused() {
    let (_folder, path) = scratch();
    assert!(matches!(Mapped::open(&path), Err(Error::File { .. })));
    let empty = Mapped::create(&path, 0);
    assert!(matches!(empty, Err(Error::InvalidArgument(_))));
    let mapped = Mapped::create(&path, 64).unwrap();
    assert!(matches!(Mapped::open(&path), Err(Error::Locked { .. })));
    assert!(matches!(Mapped::create(&path, 64), Err(Error::File { .. })));
    let panic = catch_unwind(AssertUnwindSafe(|| mapped.store(60, &[0; 8]))).unwrap_err();
    assert_eq!(
        panic.downcast_ref(),
        Some(&"a range lies outside the mapping")
    );
    mapped.persist(0, 64).unwrap();
    assert_eq!(path.metadata().unwrap().len(), 64);
}

#[test]
fn a_log_on_a_mapped_file_opens_by_its_path() {
    let (_folder, path) = scratch();
    let wal = Wal::create_on(Mapped::create(&path, 8192).unwrap(), Policy::Streaming).unwrap();
    let lsn = wal.append_and_commit(b"same").unwrap();
    drop(wal);
    let wal = Wal::open(&path, Policy::default()).unwrap();
    assert_eq!(records(&wal), [(lsn, b"same".to_vec())]);
}

#[test]
fn persist_on_the_trait_is_a_flush_and_a_fence() {
    let memory = region(128);
    memory.store(60, b"two lines");
    Medium::persist(&memory, 60, 9).unwrap();
    assert_eq!(memory.crash_images().count(), 1);
    let converted = Error::from(io::Error::other("lost"));
    assert_eq!(converted.to_string(), "the medium failed: lost");
}
