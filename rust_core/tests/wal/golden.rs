//! Files of formats 1 and 2. They are never made again: every later release must read them.
//!
//! All have wrapped, and hold records of three epochs and all three policies: a record across the
//! ring's end, an empty record and a batch, and fillers unless they have whole blocks. In the torn
//! ones, which were not closed, a torn record and then a whole one follow the same records.

use pmwal::{Ending, Inspection, Lsn, Policy, Wal};

use crate::{Record, payload, records, scratch};

pub const CLOSED: &[u8] = include_bytes!("../data/v1-wrapped.wal");

pub struct Golden {
    pub image: &'static [u8],
    version: u16,
    ending: Ending,
    lsns_and_lengths: [(u64, usize); 6],
}

const fn golden(
    image: &'static [u8],
    version: u16,
    ending: Ending,
    lsns: [u64; 6],
    long: usize,
) -> Golden {
    let [a, b, c, d, e, f] = lsns;
    Golden {
        image,
        version,
        ending,
        lsns_and_lengths: [(a, 61), (b, 0), (c, long), (d, 9), (e, 130), (f, 1)],
    }
}

const SMALL: [u64; 6] = [656, 744, 768, 1152, 1192, 1352];
const LARGE: [u64; 6] = [7824, 7912, 7936, 8320, 8360, 8520];
const BLOCKS: [u64; 6] = [16384, 16472, 20480, 28672, 28712, 28872];

pub const FILES: [Golden; 6] = [
    golden(CLOSED, 1, Ending::Closed, SMALL, 300),
    golden(
        include_bytes!("../data/v1-torn-tail.wal"),
        1,
        Ending::TornTail,
        SMALL,
        300,
    ),
    // Large enough for version 2, which it must not be taken for, nor turned into.
    golden(
        include_bytes!("../data/v1-large.wal"),
        1,
        Ending::Closed,
        LARGE,
        300,
    ),
    golden(
        include_bytes!("../data/v2-wrapped.wal"),
        2,
        Ending::Closed,
        LARGE,
        300,
    ),
    golden(
        include_bytes!("../data/v2-torn-tail.wal"),
        2,
        Ending::TornTail,
        LARGE,
        300,
    ),
    golden(
        include_bytes!("../data/v2-whole-blocks.wal"),
        2,
        Ending::Closed,
        BLOCKS,
        4100,
    ),
];

#[test]
fn files_of_both_formats_open_whole_and_can_be_written_to() {
    for file in FILES {
        let record = |(seed, (lsn, len))| (Lsn::from(lsn), payload(seed, len));
        let numbered = file.lsns_and_lengths.into_iter().enumerate();
        let mut expected: Vec<Record> = numbered.map(record).collect();
        let (_folder, path) = scratch();
        std::fs::write(&path, file.image).unwrap();
        let found = Inspection::open(&path).unwrap();
        assert_eq!((found.version, found.ending), (file.version, file.ending));
        assert!(found.records().map(Result::unwrap).eq(expected.clone()));
        assert_eq!(std::fs::read(&path).unwrap(), file.image);

        let wal = Wal::open(&path, Policy::default()).unwrap();
        assert_eq!(records(&wal), expected);
        // The same bytes as the torn record had.
        let retried = payload(6, 40);
        expected.push((wal.append_and_commit(&retried).unwrap(), retried));
        drop(wal);
        let wal = Wal::open(&path, Policy::default()).unwrap();
        assert_eq!(records(&wal), expected);
        let found = Inspection::open(&path).unwrap();
        assert_eq!(
            (found.version, found.valid_header_copies),
            (file.version, 2)
        );
    }
}
