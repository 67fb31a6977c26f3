//! Stores, flushes and loads on a mapped file.

use std::fs::File;
use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Figures, MIN_SCRATCH_BYTES, elapsed_ns, median_step_ns, quantile};
use crate::medium::mapped::measure::{Memory, allowed_cores, pin_to};
use crate::medium::{LINE_BYTES, WORD_BYTES};

const PAGE_BYTES: usize = 4096;
const BATCHES: usize = 32;
/// A batch of appends covers several pages, so that each pays its share of TLB misses.
const BATCH_BYTES: usize = 32 * PAGE_BYTES;
const MAX_STEPS: usize = 256;
/// Its multiples' fractions are spread evenly, however few of them are taken.
const GOLDEN_RATIO: f64 = 1.618_033_988_749_895;
const BANDWIDTH_TIME: Duration = Duration::from_millis(15);

const _: () = assert!(2 * BATCHES * BATCH_BYTES <= MIN_SCRATCH_BYTES);

/// A way to write to memory. All but the first end in a fence.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Write {
    Store,
    /// Stores and the processor's best flush, as a log does.
    Flush,
    /// Stores and a flush that drops the lines from the caches.
    Evict,
    /// Non-temporal stores.
    Stream,
}

/// A mapping that is appended to, as a log's ring is.
pub(super) struct Ring {
    memory: Memory,
    ranges_used: usize,
}

impl Ring {
    pub fn new(file: &File) -> io::Result<Self> {
        Ok(Self {
            memory: Memory::map(file)?,
            ranges_used: 0,
        })
    }

    pub fn is_dax(&self) -> bool {
        self.memory.is_dax()
    }

    /// The time of an append: back to back, and what it adds to a program that computes between
    /// appends. That is less, since the processor runs ahead while the last lines drain.
    pub fn append(&mut self, how: Write, size_bytes: usize) -> Figures {
        if how != Write::Store && !self.memory.can_flush() {
            return Figures::new();
        }
        let steps = (BATCH_BYTES / size_bytes).min(MAX_STEPS);
        let mut offset = self.cold_range(2 * BATCHES * steps * size_bytes);
        let (data, reserved) = (vec![0xA5; size_bytes], AtomicU64::new(0));
        let mut append = || {
            write(&self.memory, how, offset, &data);
            offset += size_bytes;
            // As in a log. Unlike a fence, a locked instruction holds up later loads too.
            black_box(&reserved).fetch_add(1, SeqCst);
        };
        let back_to_back_ns = median_step_ns(BATCHES, steps, |_| append());
        let mut state = black_box(3);
        let mut added_ns = Vec::from_iter((0..BATCHES).map(|_| {
            let alone_ns = median_step_ns(1, steps, |_| state = black_box(compute(state)));
            let both_ns = median_step_ns(1, steps, |_| {
                append();
                state = black_box(compute(state));
            });
            both_ns - alone_ns
        }));
        Figures::from([
            ("ns", back_to_back_ns),
            ("added_ns", quantile(&mut added_ns, 0.5)),
        ])
    }

    /// The bytes a second that threads append together, each to its own part of the ring.
    pub fn bandwidth(&mut self, how: Write, size_bytes: usize, threads: usize) -> Figures {
        if !self.memory.can_flush() {
            return Figures::new();
        }
        self.cold_range(self.memory.size_bytes());
        let (memory, barrier) = (&self.memory, &Barrier::new(threads));
        let part_bytes = memory.size_bytes() / threads / PAGE_BYTES * PAGE_BYTES;
        let slots = part_bytes / size_bytes;
        let cores = &allowed_cores();
        let run = |number: usize| {
            // Left to itself, the scheduler may keep so short a thread on its parent's core.
            if let Some(&core) = cores.get(number) {
                pin_to(core);
            }
            let (data, mut writes) = (vec![0xA5; size_bytes], 0);
            barrier.wait();
            let start = Instant::now();
            while start.elapsed() < BANDWIDTH_TIME {
                for _ in 0..16 {
                    let offset = number * part_bytes + writes % slots * size_bytes;
                    write(memory, how, offset, &data);
                    writes += 1;
                }
            }
            (writes * size_bytes) as f64 * 1e9 / elapsed_ns(start)
        };
        let bytes_per_s = thread::scope(|scope| {
            let writers = Vec::from_iter((0..threads).map(|n| scope.spawn(move || run(n))));
            let rates = writers.into_iter().map(|writer| writer.join());
            rates.map(|rate| rate.expect("no writer panics")).sum()
        });
        Figures::from([("bytes_per_s", bytes_per_s)])
    }

    /// A fence with nothing to wait for.
    pub fn fence(&self) -> Figures {
        if !self.memory.can_flush() {
            return Figures::new();
        }
        Figures::from([("ns", median_step_ns(BATCHES, 512, |_| self.memory.fence()))])
    }

    /// Loads that each wait for the one before: of lines in no cache, at random and in order, and
    /// of lines that were just flushed, which tells whether a flush evicts.
    pub fn loads(&mut self) -> Figures {
        if !self.memory.can_flush() {
            return Figures::new();
        }
        const STEPS: usize = 64;
        const LINES: usize = MIN_SCRATCH_BYTES / LINE_BYTES;
        // One cycle through all lines, with no stride that a prefetcher could learn.
        let next = |line: &usize| Some((line * 40_501 + 12_345) % LINES);
        let scattered = Vec::from_iter(std::iter::successors(Some(0), next).take(BATCHES * STEPS));
        let in_order = Vec::from_iter(0..BATCHES * STEPS);
        let mut median_ns = |lines: &[usize], just_flushed: bool| {
            let start = self.cold_range(MIN_SCRATCH_BYTES);
            let mut times_ns = Vec::from_iter(lines.chunks(STEPS).map(|batch| {
                let offsets = batch.iter().map(|line| start + line * LINE_BYTES);
                for offset in offsets.clone().filter(|_| just_flushed) {
                    write(&self.memory, Write::Flush, offset, &[0; WORD_BYTES]);
                }
                chase_ns(&self.memory, offsets) / STEPS as f64
            }));
            quantile(&mut times_ns, 0.5)
        };
        Figures::from([
            ("random_ns", median_ns(&scattered, false)),
            ("sequential_ns", median_ns(&in_order, false)),
            ("flushed_ns", median_ns(&scattered, true)),
        ])
    }

    /// The start of some `size_bytes` of the ring that are mapped and in no cache. Evicting them
    /// makes the figures the same whether or not the ring is larger than the caches.
    fn cold_range(&mut self, size_bytes: usize) -> usize {
        if self.ranges_used == 0 {
            let pages = (0..self.memory.size_bytes()).step_by(PAGE_BYTES);
            pages.for_each(|offset| self.memory.store(offset, &[0]));
        }
        // Parts of one file can lie on different sockets, so no microbenchmark keeps to one part.
        self.ranges_used += 1;
        let places = (self.memory.size_bytes() - size_bytes) / PAGE_BYTES + 1;
        let share = (self.ranges_used as f64 * GOLDEN_RATIO).fract();
        let start = (share * places as f64) as usize * PAGE_BYTES;
        self.memory.evict(start, size_bytes);
        self.memory.fence();
        start
    }
}

#[inline(always)]
fn write(memory: &Memory, how: Write, offset: usize, data: &[u8]) {
    match how {
        Write::Store => return memory.store(offset, data),
        Write::Flush => {
            memory.store(offset, data);
            memory.flush(offset, data.len());
        }
        Write::Evict => {
            memory.store(offset, data);
            memory.evict(offset, data.len());
        }
        Write::Stream => memory.ntstore(offset, data),
    }
    memory.fence();
}

/// Some hundreds of nanoseconds of arithmetic, in which each step waits for the one before.
#[inline(always)]
fn compute(state: u64) -> u64 {
    (0..256).fold(state, |x, _| x.wrapping_mul(x).wrapping_add(1))
}

/// The time to load a word at each offset, when each address depends on the word before.
fn chase_ns(memory: &Memory, offsets: impl Iterator<Item = usize>) -> f64 {
    // The earlier flushes must be over before the clock is read.
    std::sync::atomic::fence(SeqCst);
    let (zero, start) = (black_box(0), Instant::now());
    black_box(offsets.fold(0, |word, offset| memory.load_word(offset + (word & zero))));
    elapsed_ns(start)
}
