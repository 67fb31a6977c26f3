//! Creating and opening real files.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{FileExt, MetadataExt};

use pmwal::{Durability, Error, Options, Policy, Wal};

use crate::golden::CLOSED;
use crate::{assert_durability, records, scratch};

const POLICY: Policy = Policy::FlushPerCommit;

fn refusal(contents: &[u8]) -> Error {
    let (_folder, path) = scratch();
    fs::write(&path, contents).unwrap();
    let error = Wal::open(&path, POLICY).unwrap_err();
    assert_eq!(fs::read(&path).unwrap(), contents);
    error
}

#[test]
fn foreign_short_and_newer_files_get_their_own_errors_and_are_not_changed() {
    for foreign in [&b""[..], b"hello", &[0; 4096], &[0xFF; 4096]] {
        assert!(matches!(refusal(foreign), Error::NotALog));
    }
    for len in [8, 64, 127, 128, 1000, 1023] {
        assert!(
            matches!(refusal(&CLOSED[..len]), Error::CutShort { .. }),
            "{len}"
        );
    }
    let mut newer = CLOSED.to_vec();
    newer[6] = 3;
    assert!(matches!(
        refusal(&newer),
        Error::NewerVersion {
            found: 3,
            supported: 2
        }
    ));
}

#[test]
fn creation_never_overwrites_and_leaves_nothing_behind_when_it_fails() {
    let (folder, path) = scratch();
    for impossible in [0, 511, 1 << 60, usize::MAX] {
        assert!(Wal::create(&path, impossible, POLICY).is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
    fs::write(&path, "precious").unwrap();
    let refused = Wal::create(&path, 4096, POLICY);
    assert!(
        matches!(refused, Err(Error::File { source, .. }) if source.kind() == ErrorKind::AlreadyExists)
    );
    assert_eq!(fs::read(&path).unwrap(), b"precious");
}

#[test]
fn of_two_racing_creations_one_wins() {
    for _ in 0..20 {
        let (folder, path) = scratch();
        let create = || Wal::create(&path, 1 << 20, POLICY).is_ok();
        let won = std::thread::scope(|scope| {
            let other = scope.spawn(create);
            [create(), other.join().unwrap()]
        });
        assert_ne!(won[0], won[1]);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_new_log_and_a_sparse_copy_get_all_their_blocks() {
    const SIZE: u64 = 1 << 20;
    let (folder, path) = scratch();
    Wal::create(&path, SIZE as usize, POLICY)
        .unwrap()
        .close()
        .unwrap();
    assert!(path.metadata().unwrap().blocks() * 512 >= SIZE);

    let copy = folder.path().join("sparse");
    let file = fs::File::create(&copy).unwrap();
    file.set_len(SIZE).unwrap();
    file.write_all_at(&fs::read(&path).unwrap()[..128], 0)
        .unwrap();
    Wal::open(&copy, POLICY).unwrap();
    assert!(copy.metadata().unwrap().blocks() * 512 >= SIZE);
}

#[test]
fn the_extension_of_a_file_is_not_allocated_and_hides_no_copy_of_the_header() {
    const SIZE: usize = 1 << 16;
    let (_folder, path) = scratch();
    let wal = Wal::create(&path, SIZE, POLICY).unwrap();
    wal.append(&[1; 5000]).unwrap();
    let kept = vec![(wal.append(b"kept").unwrap(), b"kept".to_vec())];
    wal.truncate(kept[0].0).unwrap();
    wal.close().unwrap();
    let file = fs::OpenOptions::new().write(true).open(&path).unwrap();
    file.set_len(4 << 20).unwrap();
    assert_eq!(records(&Wal::open(&path, POLICY).unwrap()), kept);

    file.write_all_at(b"torn....", 32).unwrap();
    assert_eq!(records(&Wal::open(&path, POLICY).unwrap()), kept);
    file.write_all_at(&[0; 4096], 0).unwrap();
    assert_eq!(records(&Wal::salvage(&path, POLICY).unwrap()), kept);
    let after = path.metadata().unwrap();
    assert_eq!(after.len(), 4 << 20);
    assert!(after.blocks() * 512 < 2 * SIZE as u64);
}

#[test]
fn a_second_writer_is_refused_until_the_first_is_gone() {
    let (_folder, path) = scratch();
    let first = Wal::create(&path, 4096, POLICY).unwrap();
    assert!(matches!(
        Wal::open(&path, POLICY),
        Err(Error::Locked { .. })
    ));
    drop(first);
    Wal::open(&path, POLICY).unwrap();
}

#[test]
fn an_ordinary_file_gets_msync_unless_the_caller_opts_out() {
    let (_folder, path) = scratch();
    if std::env::var_os("PMEM_IS_PMEM_FORCE").is_none() {
        let found = Wal::create(&path, 4096, POLICY).unwrap().durability();
        println!("durability: {found}");
        assert_durability(found, Durability::Msync);
        fs::remove_file(&path).unwrap();
    }
    let wal = Wal::create(&path, 4096, Options::new(POLICY).flush_only(true)).unwrap();
    let expected = if cfg!(target_arch = "x86_64") {
        Durability::FlushOnly
    } else {
        Durability::Msync
    };
    assert_durability(wal.durability(), expected);
}
