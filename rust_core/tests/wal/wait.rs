//! Waiting for durability and for room. `loom.rs` shows that no wake-up is lost.

use std::time::Duration;

use pmwal::{Error, Lsn, Policy, Wal};

use crate::{payload, region, scratch};

const NO_TIME: Option<Duration> = Some(Duration::ZERO);

#[test]
fn the_waits_agree_with_durable_lsn_and_free_bytes_to_the_byte() {
    let wal = Wal::create_on(region(512), Policy::default()).unwrap();
    let lsn = wal.append(&[0; 200]).unwrap();
    assert!(!wal.wait_durable(lsn, NO_TIME).unwrap());
    wal.commit(lsn).unwrap();
    assert!(wal.wait_durable(lsn, Some(Duration::MAX)).unwrap());
    assert!(!wal.wait_durable(wal.durable_lsn(), NO_TIME).unwrap());
    assert!(!wal.wait_durable(Lsn::from(u64::MAX), NO_TIME).unwrap());
    assert!(wal.wait_for_room(wal.free_bytes(), None).unwrap());
    assert!(!wal.wait_for_room(wal.free_bytes() + 1, NO_TIME).unwrap());
    let never = wal.wait_for_room(usize::MAX, None);
    assert!(matches!(never, Err(Error::TooLarge { .. })));
}

#[test]
fn a_producer_and_a_consumer_need_nothing_but_the_log() {
    const RECORDS: usize = 500;
    let (_folder, path) = scratch();
    let wal = Wal::create(&path, 1024, Policy::Streaming).unwrap();
    let consume = || {
        let (mut position, mut count) = (wal.start_lsn(), 0);
        loop {
            match wal.wait_durable(position, None) {
                Err(Error::Closing) => return count,
                other => assert!(other.unwrap()),
            }
            let mut reader = wal.records_from(position).unwrap();
            for record in reader.by_ref() {
                assert_eq!(record.unwrap().1, payload(count, 300));
                count += 1;
            }
            position = reader.next_lsn();
            wal.truncate(position).unwrap();
        }
    };
    std::thread::scope(|scope| {
        let consumer = scope.spawn(consume);
        for seed in 0..RECORDS {
            assert!(wal.wait_for_room(300, None).unwrap());
            wal.append_and_commit(&payload(seed, 300)).unwrap();
        }
        wal.cancel_waits();
        assert_eq!(consumer.join().unwrap(), RECORDS);
    });
    wal.close().unwrap();
}
