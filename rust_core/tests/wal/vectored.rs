//! Appending from several slices, and reading into the caller's buffer.

use pmwal::{Error, Lsn, Policy, Wal};

use crate::{image_of, payload, region};

#[test]
fn a_record_in_parts_has_the_same_bytes_as_a_joined_one_also_across_the_ring_end() {
    for &policy in Policy::ALL {
        let memories = [region(1024), region(1024)];
        let [joined, parted] = memories
            .each_ref()
            .map(|memory| Wal::create_on(memory, policy).unwrap());
        for len in 0..=400 {
            let data = payload(len, len);
            let (head, rest) = data.split_at(len.min(len % 11));
            let parts: Vec<&[u8]> = [head, b""]
                .into_iter()
                .chain(rest.chunks(1 + len % 37))
                .collect();
            let lsn = parted.append_vectored(&parts).unwrap();
            assert_eq!(joined.append(&data).unwrap(), lsn);
            for wal in [&joined, &parted] {
                wal.commit(lsn).unwrap();
                wal.truncate(wal.end_lsn()).unwrap();
            }
            assert_eq!(image_of(&memories[0]), image_of(&memories[1]), "{len}");
        }
        let refused = parted.append_vectored(&[&[0; 500], &[0; 13]]);
        assert!(matches!(
            refused,
            Err(Error::TooLarge {
                size_bytes: 513,
                ..
            })
        ));
    }
}

#[test]
fn reading_into_a_buffer_reuses_it_and_leaves_it_empty_after_an_error() {
    let wal = Wal::create_on(region(1024), Policy::Streaming).unwrap();
    let lengths = [90, 0, 7, 100];
    let lsns = lengths.map(|len| wal.append_and_commit(&payload(len, len)).unwrap());
    let (mut buffer, mut reader) = (Vec::with_capacity(100), wal.records());
    let address = buffer.as_ptr();
    for (lsn, len) in lsns.into_iter().zip(lengths) {
        assert_eq!(reader.next_into(&mut buffer).unwrap().unwrap(), lsn);
        assert_eq!(buffer, payload(len, len));
        wal.read_into(lsns[2], &mut buffer).unwrap();
        assert_eq!(buffer, payload(7, 7));
    }
    assert!(reader.next_into(&mut buffer).is_none());
    assert_eq!((buffer.as_ptr(), buffer.capacity()), (address, 100));
    let inside = Lsn::from(u64::from(lsns[0]) + 8);
    assert!(wal.read_into(inside, &mut buffer).is_err());
    assert!(buffer.is_empty());
}
