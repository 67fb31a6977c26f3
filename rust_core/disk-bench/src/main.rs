//! Durable 256-byte commits on a disk, beside a `pwrite` loop, okaywal and raft-engine.
//!
//! ```text
//! cargo run --release --manifest-path rust_core/disk-bench/Cargo.toml -- FOLDER [ROUNDS]
//! ```
//!
//! A disk's speed drifts, so the subjects take turns in short rounds, and each is compared with
//! pmwal within a round. Bytes written come from Linux's `/proc/self/io`.

mod subjects;

use std::error::Error;
use std::sync::Barrier;
use std::time::Instant;

use subjects::Subject;

type Outcome<T> = Result<T, Box<dyn Error>>;

const RECORD: [u8; 256] = [0xA5; 256];
/// The threads, and the commits of each in one round.
const LOADS: [(usize, usize); 3] = [(1, 25), (8, 25), (32, 20)];
/// The default. More would run past the end of the prewritten files.
const MAX_ROUNDS: usize = 101;

/// What one commit cost in one round.
#[derive(Clone, Copy)]
struct Sample {
    wall_us: f64,
    written_bytes: f64,
}

fn main() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: FOLDER [ROUNDS]")?;
    let rounds = arguments.next().map_or(Ok(MAX_ROUNDS), |n| n.parse())?;
    if !(1..=MAX_ROUNDS).contains(&rounds) {
        return Err(format!("ROUNDS is a number from 1 to {MAX_ROUNDS}").into());
    }
    let scratch = tempfile::tempdir_in(&folder)?;
    let subjects = subjects::all(scratch.path())?;
    println!("threads  subject             us per commit  pmwal's time / its  bytes written");
    for (threads, each) in LOADS {
        let mut samples = vec![Vec::new(); subjects.len()];
        for round in 0..rounds {
            for turn in 0..subjects.len() {
                let index = (round + turn) % subjects.len();
                samples[index].push(measure(&subjects[index], threads, each)?);
            }
        }
        for (subject, own) in subjects.iter().zip(&samples) {
            let pairs = samples[0].iter().zip(own);
            println!(
                "{threads:>7}  {:<20}{:>13.1}{:>20.2}{:>15.0}",
                subject.name,
                median(own.iter().map(|sample| sample.wall_us)),
                median(pairs.map(|(pmwal, own)| pmwal.wall_us / own.wall_us)),
                median(own.iter().map(|sample| sample.written_bytes)),
            );
        }
    }
    Ok(())
}

/// Times `each` commits on every thread, from the first thread's start to the last one's end.
fn measure(subject: &Subject, threads: usize, each: usize) -> Outcome<Sample> {
    let barrier = Barrier::new(threads);
    let write = || {
        barrier.wait();
        let start = Instant::now();
        (0..each).for_each(|_| (subject.commit)(&RECORD));
        (start, Instant::now())
    };
    let before_bytes = written_bytes()?;
    let span = std::thread::scope(|scope| {
        let writers: Vec<_> = (0..threads).map(|_| scope.spawn(write)).collect();
        let spans = writers.into_iter().map(|writer| writer.join().unwrap());
        spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    });
    let ((start, end), commits) = (span.ok_or("no threads")?, (threads * each) as f64);
    let sample = Sample {
        wall_us: (end - start).as_secs_f64() * 1e6 / commits,
        written_bytes: (written_bytes()? - before_bytes) as f64 / commits,
    };
    (subject.between_rounds)();
    Ok(sample)
}

fn written_bytes() -> Outcome<u64> {
    let counters = std::fs::read_to_string("/proc/self/io")?;
    let mut lines = counters.lines();
    let count = lines.find_map(|line| line.strip_prefix("write_bytes: "));
    Ok(count.ok_or("/proc/self/io has no write_bytes")?.parse()?)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
