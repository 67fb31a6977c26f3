//! The protocol between the log's threads, under every interleaving that loom can make.
//!
//! ```text
//! RUSTFLAGS="--cfg loom" cargo test --test loom --target-dir target/loom
//! ```
#![cfg(loom)]

use std::collections::HashMap;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use loom::thread::{self, ThreadId};
use pmwal::{Durability, Error, GroupSync, Lsn, Medium, Policy, Wal, checksum, set_loom_timeouts};

const SIZE_BYTES: usize = 512;
const UNWRITTEN: u8 = 0xEE;

/// Memory that keeps what a crash is certain to leave, and lets loom see every access to a word.
struct Memory {
    state: Mutex<State>,
    /// Loom reports two accesses to one of these that nothing orders, unless both are reads.
    words: Mutex<Vec<loom::cell::UnsafeCell<()>>>,
    fail_fence: AtomicBool,
    durability: Durability,
}

struct State {
    visible: Vec<u8>,
    durable: Vec<u8>,
    /// What each thread's next fence makes durable.
    unfenced: HashMap<ThreadId, Vec<(usize, Vec<u8>)>>,
}

impl Memory {
    fn new(durability: Durability) -> Self {
        let image = vec![UNWRITTEN; SIZE_BYTES];
        let state = State {
            visible: image.clone(),
            durable: image,
            unfenced: HashMap::new(),
        };
        Self {
            state: Mutex::new(state),
            words: Mutex::new(
                (0..SIZE_BYTES / 8)
                    .map(|_| loom::cell::UnsafeCell::new(()))
                    .collect(),
            ),
            fail_fence: AtomicBool::new(false),
            durability,
        }
    }

    fn touch(&self, range: &Range<usize>, writes: bool) {
        for word in &self.words.lock().unwrap()[range.start / 8..range.end.div_ceil(8)] {
            if writes {
                word.with_mut(drop)
            } else {
                word.with(drop)
            }
        }
    }

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        self.touch(&(offset..offset + len), false);
        self.state.lock().unwrap().visible[offset..offset + len].to_vec()
    }

    /// Whether a record of the first lap is durable, with no hole before it.
    fn is_durable(&self, lsn: Lsn, data: &[u8]) -> bool {
        let state = self.state.lock().unwrap();
        let payload = u64::from(lsn) as usize + 16;
        let end = payload + data.len().next_multiple_of(8) + 8;
        let never_written = state.durable[128..end]
            .chunks(8)
            .any(|word| word == [UNWRITTEN; 8]);
        !never_written && state.durable[payload..].starts_with(data)
    }
}

#[derive(Clone)]
struct Handle(Arc<Memory>);

impl Medium for Handle {
    fn size_bytes(&self) -> usize {
        SIZE_BYTES
    }
    fn load(&self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self.0.bytes(offset, into.len()));
    }
    fn store(&self, offset: usize, data: &[u8]) {
        self.0.touch(&(offset..offset + data.len()), true);
        self.0.state.lock().unwrap().visible[offset..offset + data.len()].copy_from_slice(data);
    }
    fn ntstore(&self, offset: usize, data: &[u8]) {
        self.store(offset, data);
        self.flush(offset, data.len()).unwrap();
    }
    fn flush(&self, offset: usize, len: usize) -> io::Result<()> {
        let (bytes, me) = (self.0.bytes(offset, len), thread::current().id());
        self.0
            .state
            .lock()
            .unwrap()
            .unfenced
            .entry(me)
            .or_default()
            .push((offset, bytes));
        Ok(())
    }
    fn fence(&self) -> io::Result<()> {
        if self.0.fail_fence.swap(false, Relaxed) {
            return Err(io::Error::other("lost"));
        }
        let me = thread::current().id();
        let mut state = self.0.state.lock().unwrap();
        for (offset, bytes) in state.unfenced.remove(&me).unwrap_or_default() {
            state.durable[offset..offset + bytes.len()].copy_from_slice(&bytes);
        }
        Ok(())
    }
    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
        checksum(&self.0.bytes(offset, len), seed)
    }
    fn equals(&self, offset: usize, expected: &[u8]) -> bool {
        self.0.bytes(offset, expected.len()) == expected
    }
    fn find_word(&self, _: usize, _: usize, _: &RangeInclusive<u64>) -> Option<usize> {
        unreachable!("these logs are never reopened")
    }
    fn salt(&self) -> io::Result<u64> {
        Ok(1)
    }
    fn durability(&self) -> Durability {
        self.0.durability
    }
}

type Actor = fn(&Wal<Handle>, &Memory);

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    /// No fence follows a commit's store, and naps time out: at the latest when a thread ends.
    Shipped,
    /// With that fence, no nap needs to time out. So loom reports any missing notification.
    Fenced,
    /// As shipped, but only the first nap of a wait times out.
    Broken,
}

/// Runs `setup`, and then the actors side by side. Loom reports a lost wake-up as a deadlock.
fn model(preemptions: usize, setup: Actor, actors: &'static [Actor]) {
    // Timeouts add so many interleavings that there is time for one preemption less.
    model_of(Protocol::Shipped, preemptions - 1, setup, actors);
    model_of(Protocol::Fenced, preemptions, setup, actors);
}

fn model_of(protocol: Protocol, preemptions: usize, setup: Actor, actors: &'static [Actor]) {
    set_loom_timeouts(protocol != Protocol::Fenced);
    let act = move |actor: Actor, wal: &Wal<Handle>, memory: &Memory| {
        actor(wal, memory);
        if protocol == Protocol::Shipped {
            wal.time_out_naps();
        }
    };
    let in_memory = Policy::ALL.iter().map(|&p| (p, Durability::Emulated));
    // On a disk, the committers of the default policy take turns.
    for (policy, durability) in in_memory.chain([(Policy::default(), Durability::Msync)]) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(preemptions);
        builder.check(move || {
            let memory = Arc::new(Memory::new(durability));
            let wal = Arc::new(Wal::create_on(Handle(memory.clone()), policy).unwrap());
            setup(&wal, &memory);
            let spawn = |&actor: &Actor| {
                let (wal, memory) = (wal.clone(), memory.clone());
                thread::spawn(move || act(actor, &wal, &memory))
            };
            let others: Vec<_> = actors[1..].iter().map(spawn).collect();
            act(actors[0], &wal, &memory);
            others.into_iter().for_each(|other| other.join().unwrap());
        });
    }
}

fn nothing(_: &Wal<Handle>, _: &Memory) {}

fn commits_at_once(wal: &Wal<Handle>, memory: &Memory) {
    let lsn = wal.append_and_commit(b"at once").unwrap();
    assert!(memory.is_durable(lsn, b"at once"));
}

fn appends_then_commits(wal: &Wal<Handle>, memory: &Memory) {
    let lsn = wal.append(b"apart").unwrap();
    wal.commit(lsn).unwrap();
    assert!(memory.is_durable(lsn, b"apart"));
}

fn appends_and_idles(wal: &Wal<Handle>, _: &Memory) {
    wal.append(b"idle").unwrap();
}

fn fills(wal: &Wal<Handle>, _: &Memory) {
    wal.append_and_commit(&[1; 232]).unwrap();
}

fn truncates(wal: &Wal<Handle>, _: &Memory) {
    wal.truncate(Lsn::from(128 + 256)).unwrap();
}

#[test]
fn a_commit_returns_only_when_all_before_it_is_durable() {
    model(4, nothing, &[commits_at_once, commits_at_once]);
    model(4, nothing, &[commits_at_once, appends_then_commits]);
    model(4, nothing, &[appends_then_commits, appends_then_commits]);
}

#[test]
#[should_panic(expected = "deadlock")]
fn without_its_timeouts_the_shipped_protocol_would_lose_a_wake_up() {
    model_of(
        Protocol::Broken,
        3,
        nothing,
        &[commits_at_once, commits_at_once],
    );
}

#[test]
fn a_writer_that_appends_and_idles_blocks_nobody() {
    model(
        2,
        nothing,
        &[appends_and_idles, commits_at_once, appends_then_commits],
    );
}

#[test]
fn what_was_flushed_on_insert_is_durable_without_a_commit() {
    loom::model(|| {
        let medium = Handle(Arc::new(Memory::new(Durability::Emulated)));
        let wal = Arc::new(Wal::create_on(medium, Policy::FlushPerInsert).unwrap());
        let shared = wal.clone();
        let other = thread::spawn(move || shared.append(b"one").unwrap());
        wal.append(b"two").unwrap();
        other.join().unwrap();
        assert_eq!(wal.durable_lsn(), wal.end_lsn());
    });
}

#[test]
fn a_failed_fence_wakes_the_others_and_acknowledges_nothing_that_it_lost() {
    fn tries(wal: &Wal<Handle>, memory: &Memory) {
        match wal
            .append(b"unsure")
            .and_then(|lsn| wal.commit(lsn).map(|()| lsn))
        {
            Ok(lsn) => assert!(memory.is_durable(lsn, b"unsure")),
            Err(error) => assert!(matches!(error, Error::Failed { .. })),
        }
    }
    model(
        4,
        |_, memory| memory.fail_fence.store(true, Relaxed),
        &[tries, tries],
    );
}

#[test]
fn a_reader_never_meets_the_writer_that_reuses_its_bytes() {
    fn wraps(wal: &Wal<Handle>, _: &Memory) {
        let outcome = wal.append_and_commit(&[2; 232]);
        assert!(matches!(outcome, Ok(_) | Err(Error::LogFull { .. })));
    }
    fn reads(wal: &Wal<Handle>, _: &Memory) {
        for record in wal.records() {
            match record {
                Ok((_, data)) => assert!(data == [1; 232] || data == [2; 232]),
                Err(error) => assert!(matches!(error, Error::Truncated { .. })),
            }
        }
    }
    model(2, fills, &[reads, truncates, wraps]);
}

#[test]
fn a_commit_wakes_the_wait_for_it() {
    fn follows(wal: &Wal<Handle>, memory: &Memory) {
        assert!(wal.wait_durable(Lsn::from(128), None).unwrap());
        assert!(memory.is_durable(Lsn::from(128), b"at once"));
    }
    model(4, nothing, &[follows, commits_at_once]);
}

#[test]
fn a_wait_that_times_out_disturbs_no_commit() {
    fn gives_up(wal: &Wal<Handle>, memory: &Memory) {
        let is_durable = wal.wait_durable(Lsn::from(128), Some(Duration::from_secs(1)));
        assert!(!is_durable.unwrap() || memory.is_durable(Lsn::from(128), b"at once"));
    }
    let actors: &[Actor] = &[gives_up, commits_at_once, commits_at_once];
    model_of(Protocol::Shipped, 1, nothing, actors);
}

#[test]
fn a_truncation_wakes_the_wait_for_room() {
    fn waits(wal: &Wal<Handle>, _: &Memory) {
        assert!(wal.wait_for_room(232, None).unwrap());
        wal.append(&[2; 232]).unwrap();
    }
    model(4, fills, &[waits, truncates]);
}

#[test]
fn a_failure_or_a_cancellation_ends_both_waits() {
    fn waits_for_a_commit(wal: &Wal<Handle>, _: &Memory) {
        let outcome = wal.wait_durable(wal.end_lsn(), None);
        assert!(matches!(
            outcome,
            Err(Error::Failed { .. } | Error::Closing)
        ));
    }
    fn waits_for_room(wal: &Wal<Handle>, _: &Memory) {
        let outcome = wal.wait_for_room(232, None);
        assert!(matches!(
            outcome,
            Err(Error::Failed { .. } | Error::Closing)
        ));
    }
    fn fails(wal: &Wal<Handle>, memory: &Memory) {
        memory.fail_fence.store(true, Relaxed);
        wal.truncate(wal.end_lsn()).unwrap_err();
    }
    fn cancels(wal: &Wal<Handle>, _: &Memory) {
        wal.cancel_waits();
    }
    model(3, fills, &[waits_for_a_commit, fails]);
    model(3, fills, &[waits_for_a_commit, cancels]);
    model(3, fills, &[waits_for_room, fails]);
    model(3, fills, &[waits_for_room, cancels]);
}

/// Three threads each write and then ask for a sync, of which the one with this number fails.
fn share_syncs(failing_sync: u64) {
    #[derive(Default)]
    struct Disk {
        group: GroupSync,
        /// A bit for each thread.
        written: AtomicU64,
        synced: AtomicU64,
        syncs: AtomicU64,
    }
    let commit = move |disk: &Disk, mine: u64| {
        disk.written.fetch_or(mine, Relaxed);
        let outcome = disk.group.sync(|| {
            // Like the kernel, a sync does not try again what an earlier one failed to write.
            let covered = disk.written.swap(0, Relaxed);
            if disk.syncs.fetch_add(1, Relaxed) + 1 == failing_sync {
                return Err(io::Error::other("lost"));
            }
            disk.synced.fetch_or(covered, Relaxed);
            Ok(())
        });
        match outcome {
            Ok(()) => assert_ne!(disk.synced.load(Relaxed) & mine, 0),
            Err(_) => assert_eq!(disk.syncs.load(Relaxed), failing_sync),
        }
    };
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(move || {
        let disk = Arc::new(Disk::default());
        let others = [2, 4].map(|mine| {
            let disk = disk.clone();
            thread::spawn(move || commit(&disk, mine))
        });
        commit(&disk, 1);
        others.into_iter().for_each(|other| other.join().unwrap());
    });
}

#[test]
fn a_shared_sync_covers_each_caller_or_fails_it() {
    [u64::MAX, 1, 2].into_iter().for_each(share_syncs);
}
