//! The microbenchmarks of `python -m sim calibrate`. They may change in any release.
//!
//! Each takes some milliseconds and returns a few named figures. The caller runs them in rounds and
//! takes medians, so that a busy moment spoils one sample of each, and Ctrl-C never waits long.

mod cores;
mod files;
mod memory;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::medium::mapped::measure::is_in_dram;
use files::{Call, Scratch};
use memory::{Ring, Write};

/// What one microbenchmark found. It is empty if this machine cannot run it.
pub type Figures = BTreeMap<&'static str, f64>;

/// The least scratch space that the microbenchmarks fit in.
pub const MIN_SCRATCH_BYTES: usize = 8 << 20;
const MAX_THREADS: usize = 64;
const MAX_AMOUNT: usize = MIN_SCRATCH_BYTES / MAX_THREADS;

/// Scratch files in one folder, to measure on. They have no names, so they go with the process.
pub struct Microbench {
    scratch: Scratch,
    ring: Ring,
    medium: &'static str,
    /// How often two cores were picked, so that each time takes another pair.
    pairs_used: usize,
}

impl Microbench {
    /// Writes a file of `size_bytes`. One microbenchmark or another adds as much again.
    pub fn new(folder: &Path, size_bytes: usize) -> io::Result<Self> {
        if size_bytes < MIN_SCRATCH_BYTES || !size_bytes.is_power_of_two() {
            return Err(invalid(format!("no scratch file has {size_bytes} bytes")));
        }
        let scratch = Scratch::new(folder, size_bytes)?;
        let ring = Ring::new(scratch.file())?;
        let medium = match (ring.is_dax(), is_in_dram(scratch.file())?) {
            (true, _) => "DAX",
            (false, true) => "DRAM",
            (false, false) => "disk",
        };
        Ok(Self {
            scratch,
            ring,
            medium,
            pairs_used: 0,
        })
    }

    /// "DAX", "DRAM" or "disk".
    pub fn medium(&self) -> &'static str {
        self.medium
    }

    /// Runs one microbenchmark. `amount` is the bytes of each write, or for "wake" the nanoseconds
    /// of each sleep.
    pub fn run(&mut self, name: &str, amount: usize, threads: usize) -> io::Result<Figures> {
        if !(1..=MAX_AMOUNT).contains(&amount) || !(1..=MAX_THREADS).contains(&threads) {
            return Err(invalid(format!(
                "no microbenchmark takes an amount of {amount} with {threads} threads"
            )));
        }
        let (ring, scratch, size_bytes) = (&mut self.ring, &self.scratch, amount);
        Ok(match name {
            "store" => ring.append(Write::Store, size_bytes),
            "clwb" => ring.append(Write::Flush, size_bytes),
            "clflushopt" => ring.append(Write::Evict, size_bytes),
            "ntstore" => ring.append(Write::Stream, size_bytes),
            "clwb-bandwidth" => ring.bandwidth(Write::Flush, size_bytes, threads),
            "ntstore-bandwidth" => ring.bandwidth(Write::Stream, size_bytes, threads),
            "fence" => ring.fence(),
            "load" => ring.loads(),
            "mapping" => scratch.mapping()?,
            "open" => scratch.open()?,
            "write" => scratch.calls(Call::Write, size_bytes, threads)?,
            "fdatasync" => scratch.calls(Call::WriteAndSync, size_bytes, threads)?,
            "direct" => scratch.calls(Call::Direct, size_bytes, threads)?,
            "dsync" => scratch.calls(Call::Dsync, size_bytes, threads)?,
            "extend" => scratch.extend(false, size_bytes)?,
            "extend-fdatasync" => scratch.extend(true, size_bytes)?,
            "copy" => cores::copy(size_bytes),
            "atomic" => cores::atomic(),
            "transfer" => self.next_pair().map(cores::transfer).unwrap_or_default(),
            "wake" => {
                let sleep = Duration::from_nanos(amount as u64);
                let wake = |pair| cores::wake(pair, sleep);
                self.next_pair().map(wake).unwrap_or_default()
            }
            _ => return Err(invalid(format!("there is no microbenchmark {name:?}"))),
        })
    }

    fn next_pair(&mut self) -> Option<[usize; 2]> {
        self.pairs_used += 1;
        cores::pair(self.pairs_used)
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

fn elapsed_ns(since: Instant) -> f64 {
    since.elapsed().as_nanos() as f64
}

/// The value below which `share` of the samples lie. There must be one.
fn quantile(samples: &mut [f64], share: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[((samples.len() as f64 * share) as usize).min(samples.len() - 1)]
}

/// The time of one step, in the median batch. A batch in which the thread lost its core is far
/// slower than the rest, and so does not count. `step` gets the number of steps before it.
#[inline(always)]
fn median_step_ns(batches: usize, steps: usize, mut step: impl FnMut(usize)) -> f64 {
    let mut times_ns = Vec::with_capacity(batches);
    for batch in 0..batches {
        let start = Instant::now();
        (batch * steps..(batch + 1) * steps).for_each(&mut step);
        times_ns.push(elapsed_ns(start) / steps as f64);
    }
    quantile(&mut times_ns, 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scratch_files_never_show_in_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let mut bench = Microbench::new(folder.path(), MIN_SCRATCH_BYTES).unwrap();
        for name in ["open", "extend", "mapping"] {
            assert!(!bench.run(name, 8192, 1).unwrap().is_empty());
            assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        }
    }

    #[test]
    fn one_stalled_batch_does_not_move_the_figure() {
        let stall = Duration::from_millis(20);
        let step_ns = median_step_ns(9, 1, |step| {
            if step == 3 {
                std::thread::sleep(stall);
            }
        });
        assert!(step_ns < stall.as_nanos() as f64 / 9.0);
    }
}
