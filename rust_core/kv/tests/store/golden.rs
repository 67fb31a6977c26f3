//! Stores of version 1, in logs of formats 1 and 2. They are never made again: every later release must read them.
//!
//! All have wrapped. They hold copies made by compaction, a transaction, a
//! removed key whose put is still there, padding, an empty key and an empty value. The crashed one
//! ends in the first record of a transaction that would have removed `cold`.

use pmwal::Policy;
use pmwal_kv::Kv;

use crate::{Contents, contents};

#[test]
fn golden_files_open_whole_and_can_be_written_to() {
    let closed: &[u8] = include_bytes!("../data/v1-closed.kv");
    let crashed = include_bytes!("../data/v1-crashed.kv");
    for image in [closed, crashed, include_bytes!("../data/v2-closed.kv")] {
        let entries: [(&[u8], &[u8]); _] = [
            (b"", b"no key"),
            (b"\0\xff", b""),
            (b"a key that is longer than two groups", b"long"),
            (b"cold", b"moved by compaction"),
            (b"hot", b"version 29"),
        ];
        let mut expected = Contents::from(entries.map(|(key, value)| (key.into(), value.into())));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("golden.kv");
        std::fs::write(&path, image).unwrap();
        for round in 0..2 {
            let kv = Kv::open(&path, Policy::default()).unwrap();
            assert_eq!(contents(&kv), expected);
            kv.put(b"new", &[round]).unwrap();
            kv.defrag().unwrap();
            expected.insert(b"new".into(), vec![round]);
        }
    }
}
