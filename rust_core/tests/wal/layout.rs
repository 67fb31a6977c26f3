//! Format 2: the header's copies lie apart, and a program sees no difference.

use pmwal::{Error, Options, Policy, Wal, footprint_bytes};

use crate::exercise::reseal;
use crate::{image_of, payload, records, region, region_of};

const BLOCK_BYTES: usize = 4096;

#[test]
fn the_room_and_the_first_lsn_are_those_of_format_1_at_every_capacity() {
    for capacity in (512..600).chain(4000..4300).chain([8191, 8192, 65_537]) {
        let memory = region(capacity);
        let wal = Wal::create_on(&memory, Policy::default()).unwrap();
        assert_eq!(wal.free_bytes(), (capacity - 128) / 64 * 64 - 24);
        assert_eq!(wal.max_record_bytes(), capacity / 2);
        assert_eq!(u64::from(wal.append(b"").unwrap()), 128);
        // The second copy is in another block whenever the log has a whole line in one.
        let image = image_of(&memory);
        let second = image.chunks(64).rposition(|line| *line == image[..64]);
        let (version, line) = if capacity < 4160 {
            (1, 1)
        } else {
            (2, capacity / 64 - 1)
        };
        assert_eq!((image[6], second), (version, Some(line)));
    }
}

#[test]
fn one_bad_block_gives_all_the_records_or_corrupt_and_salvage_keeps_those_before_it() {
    const CAPACITY_BYTES: usize = 64 << 10;
    // Empty; full from the start; inside the ring; and across its end.
    for (truncated, kept) in [(0, 0), (0, 61), (20, 20), (50, 30)] {
        let memory = region(CAPACITY_BYTES);
        let wal = Wal::create_on(&memory, Policy::default()).unwrap();
        for seed in 0..truncated + kept {
            wal.append_and_commit(&payload(seed, 1040)).unwrap();
            if seed < truncated {
                wal.truncate(wal.end_lsn()).unwrap();
            }
        }
        let (all, ring_bytes) = (records(&wal), wal.ring_bytes());
        wal.close().unwrap();
        let closed = image_of(&memory);
        let blocks = 0..CAPACITY_BYTES / BLOCK_BYTES;
        for (block, is_zeroed) in blocks.flat_map(|block| [(block, true), (block, false)]) {
            let mut image = closed.clone();
            for (index, byte) in image[block * BLOCK_BYTES..][..BLOCK_BYTES]
                .iter_mut()
                .enumerate()
            {
                *byte = if is_zeroed {
                    0
                } else {
                    pmwal::checksum(b"", index as u64) as u8
                };
            }
            let is_spared = |(lsn, data): &&crate::Record| {
                let lsn = u64::from(*lsn) as usize;
                let mut words = (lsn..lsn + footprint_bytes(data.len())).step_by(8);
                words.all(|at| (64 + (at - 64) % ring_bytes) / BLOCK_BYTES != block)
            };
            let before = &all[..all.iter().take_while(is_spared).count()];
            match Wal::open_on(region_of(&image), Policy::default()) {
                Ok(wal) => assert_eq!((&records(&wal)[..], before), (&all[..], &all[..])),
                Err(Error::Corrupt { lsn }) => assert_eq!(lsn, all[before.len()].0),
                Err(other) => panic!("block {block}: {other}"),
            }
            let salvaged = Wal::salvage_on(region_of(&image), Policy::default()).unwrap();
            assert_eq!(records(&salvaged), before);
        }
    }
}

#[test]
fn a_payload_where_the_other_format_has_its_second_copy_is_not_a_header() {
    let mut newer = [0; 64];
    newer[..8].copy_from_slice(b"PMWAL\0\x09\0");
    reseal(&mut newer);
    // This LSN is at offset 64 in format 2, and in the last line in format 1.
    let lsn = 8128;
    for format_1 in [false, true] {
        let memory = region(8192);
        let wal = Wal::create_on(&memory, Options::default().format_1(format_1)).unwrap();
        wal.append(&[0; 4000]).unwrap();
        wal.append(&vec![0; lsn - 16 - 4152 - 24]).unwrap();
        wal.truncate(wal.end_lsn()).unwrap();
        wal.append_and_commit(&newer).unwrap();
        let mut image = image_of(&memory);
        assert_eq!(image[if format_1 { 8128 } else { 64 }..][..64], newer);
        for _intact_and_then_torn in 0..2 {
            let reopened = Wal::open_on(region_of(&image), Policy::default()).unwrap();
            assert_eq!(records(&reopened), records(&wal));
            image[32] ^= 1;
        }
    }
}

#[test]
fn two_damaged_copies_are_an_error_and_do_not_bring_back_an_older_log() {
    let memory = region(8192);
    Wal::create_on(&memory, Options::default().format_1(true)).unwrap();
    Wal::create_on(&memory, Options::default()).unwrap();
    let mut image = image_of(&memory);
    image[20] ^= 1;
    image[8128 + 20] ^= 1;
    let refused = Wal::open_on(region_of(&image), Policy::default());
    assert!(matches!(refused, Err(Error::CorruptHeader)));
}

#[test]
fn a_cut_or_newer_log_of_format_2_gets_its_own_error() {
    let memory = region(8192);
    Wal::create_on(&memory, Policy::default()).unwrap();
    let open = |image: &[u8]| Wal::open_on(region_of(image), Policy::default());
    for len in [128, 4096, 8191] {
        let refused = open(&image_of(&memory)[..len]);
        assert!(matches!(refused, Err(Error::CutShort { .. })));
    }
    for version_offset in [6, 8128 + 6] {
        let mut image = image_of(&memory);
        image[version_offset] = 3;
        assert!(matches!(open(&image), Err(Error::NewerVersion { .. })));
        Wal::salvage_on(region_of(&image), Policy::default()).unwrap();
    }
}

#[test]
fn asking_for_whole_blocks_refuses_an_ordinary_log() {
    let memory = region(1 << 16);
    Wal::create_on(&memory, Policy::default()).unwrap();
    let refused = Wal::open_on(&memory, Options::default().whole_blocks(true));
    assert!(matches!(refused, Err(Error::InvalidArgument(_))));
}
