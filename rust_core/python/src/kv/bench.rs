//! pmemkv-bench's ten benchmarks, for `python -m sim kv-bench`, which checks their settings.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use pmwal::Medium;
use pmwal_kv::{Kv, Result, Transaction};
use pyo3::prelude::*;

use super::store::{PyKv, either, to_py};
use crate::errors::INVALID_ARGUMENT;

const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(FromPyObject)]
pub(super) struct Settings {
    num: u64,
    reads: u64,
    threads: u64,
    key_size: usize,
    value_size: usize,
    readwritepercent: u64,
    tx_size: u64,
    disjoint: bool,
}

/// What the measured threads did together.
#[derive(Default, IntoPyObject)]
pub(super) struct Outcome {
    ops: u64,
    bytes: u64,
    gets: u64,
    found: u64,
    thread_ns: u64,
    wall_ns: u64,
    /// Each latency that occurred, to three digits, with how often; in order.
    latencies_ns: Vec<(u64, u64)>,
}

/// One thread of a benchmark.
struct Worker<'a, M> {
    kv: &'a Kv<M>,
    settings: &'a Settings,
    stop: &'a AtomicBool,
    number: u64,
    random: u64,
    key: Vec<u8>,
    value: Vec<u8>,
    outcome: Outcome,
    latencies_ns: Histogram<u64>,
}

type Body<'a, M> = fn(&mut Worker<'a, M>) -> Result<()>;

fn body<'a, M: Medium>(name: &str) -> Option<Body<'a, M>> {
    Some(match name {
        "fillseq" => |w| w.each(w.share(w.settings.num), Worker::put),
        "fillrandom" => |w| w.each_random(w.share(w.settings.num), Worker::put),
        "readseq" => |w| w.each(w.share(w.settings.reads), Worker::get),
        "readrandom" | "readwhilewriting" => {
            |w| w.each_random(w.share(w.settings.reads), Worker::get)
        }
        // Inverted and not negated, or key 0 would be found.
        "readmissing" => |w| w.each_random(w.share(w.settings.reads), |w, key| w.get(!key)),
        "deleteseq" => |w| w.each(0..w.settings.num, Worker::remove),
        "deleterandom" => |w| w.each_random(0..w.settings.num, Worker::remove),
        "readrandomwriterandom" => Worker::read_and_write,
        "txfillrandom" => Worker::fill_in_transactions,
        _ => return None,
    })
}

fn new_histogram() -> Histogram<u64> {
    Histogram::new(3).expect("three digits are allowed")
}

impl<'a, M: Medium> Worker<'a, M> {
    fn new(kv: &'a Kv<M>, settings: &'a Settings, stop: &'a AtomicBool, number: u64) -> Self {
        Self {
            kv,
            settings,
            stop,
            number,
            random: 1000 + number,
            key: vec![b'0'; settings.key_size],
            value: vec![b'X'; settings.value_size],
            outcome: Outcome::default(),
            latencies_ns: new_histogram(),
        }
    }

    /// This thread's part of `count` keys.
    fn share(&self, count: u64) -> Range<u64> {
        let Settings {
            threads, disjoint, ..
        } = *self.settings;
        if disjoint {
            count * self.number / threads..count * (self.number + 1) / threads
        } else {
            0..count
        }
    }

    /// Park and Miller's generator, so that the keys are pmemkv-bench's.
    fn pick(&mut self, keys: &Range<u64>) -> u64 {
        self.random = self.random * 16807 % ((1 << 31) - 1);
        keys.start + self.random % (keys.end - keys.start)
    }

    fn set_key(&mut self, number: u64) {
        let len = self.key.len().min(size_of::<u64>());
        self.key[..len].copy_from_slice(&number.to_le_bytes()[..len]);
    }

    /// Times one operation for each number.
    fn each(
        &mut self,
        numbers: Range<u64>,
        op: impl Fn(&mut Self, u64) -> Result<()>,
    ) -> Result<()> {
        let start = Instant::now();
        let mut last = start;
        for number in numbers {
            if self.stop.load(Relaxed) {
                break;
            }
            op(self, number)?;
            let now = Instant::now();
            let recorded = self.latencies_ns.record((now - last).as_nanos() as u64);
            recorded.expect("the histogram grows");
            last = now;
        }
        self.outcome.thread_ns = (last - start).as_nanos() as u64;
        Ok(())
    }

    fn each_random(
        &mut self,
        keys: Range<u64>,
        op: impl Fn(&mut Self, u64) -> Result<()>,
    ) -> Result<()> {
        self.each(keys.clone(), |worker, _| {
            let key = worker.pick(&keys);
            op(worker, key)
        })
    }

    fn put(&mut self, key: u64) -> Result<()> {
        self.set_key(key);
        self.outcome.bytes += (self.key.len() + self.value.len()) as u64;
        self.kv.put(&self.key, &self.value)
    }

    fn get(&mut self, key: u64) -> Result<()> {
        self.set_key(key);
        let value = self.kv.get(&self.key)?;
        self.outcome.gets += 1;
        self.outcome.found += u64::from(value.is_some());
        self.outcome.bytes += (self.key.len() + value.map_or(0, |value| value.len())) as u64;
        Ok(())
    }

    fn remove(&mut self, key: u64) -> Result<()> {
        self.set_key(key);
        self.kv.remove(&self.key).map(drop)
    }

    fn read_and_write(&mut self) -> Result<()> {
        let settings = self.settings;
        self.each(0..settings.reads, |worker, index| {
            let key = worker.pick(&(0..settings.num));
            if index % 100 < settings.readwritepercent {
                worker.get(key)
            } else {
                worker.put(key)
            }
        })
    }

    fn fill_in_transactions(&mut self) -> Result<()> {
        let (keys, size) = (self.share(self.settings.num), self.settings.tx_size);
        let puts = keys.end - keys.start;
        self.each(0..puts.div_ceil(size), |worker, index| {
            let mut transaction = Transaction::new();
            for _ in 0..size.min(puts - index * size) {
                let key = worker.pick(&keys);
                worker.set_key(key);
                transaction.put(&worker.key, &worker.value);
                worker.outcome.bytes += (worker.key.len() + worker.value.len()) as u64;
            }
            worker.kv.commit(&transaction)
        })
    }

    fn write_until_stopped(&mut self) -> Result<()> {
        let keys = 0..self.settings.num;
        self.each(0..u64::MAX, |worker, _| {
            let key = worker.pick(&keys);
            worker.put(key)
        })
    }
}

/// Waits for each measured thread's report, and for Ctrl-C.
fn collect<M>(reports: mpsc::Receiver<(Result<Worker<M>>, Range<Instant>)>) -> PyResult<Outcome> {
    let (mut total, mut latencies_ns) = (Outcome::default(), new_histogram());
    let mut whole: Option<Range<Instant>> = None;
    loop {
        let (worker, span) = match reports.recv_timeout(SIGNAL_INTERVAL) {
            Ok((worker, span)) => (worker.map_err(to_py)?, span),
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                Python::attach(|py| py.check_signals())?;
                continue;
            }
        };
        total.bytes += worker.outcome.bytes;
        total.gets += worker.outcome.gets;
        total.found += worker.outcome.found;
        total.thread_ns += worker.outcome.thread_ns;
        latencies_ns += worker.latencies_ns;
        let before = whole.unwrap_or(span.clone());
        whole = Some(before.start.min(span.start)..before.end.max(span.end));
    }
    total.ops = latencies_ns.len();
    total.wall_ns = whole.map_or(0, |whole| (whole.end - whole.start).as_nanos() as u64);
    let counted = latencies_ns.iter_recorded();
    total.latencies_ns = counted
        .map(|step| (step.value_iterated_to(), step.count_at_value()))
        .collect();
    Ok(total)
}

fn run<M: Medium>(kv: &Kv<M>, name: &str, settings: &Settings) -> PyResult<Outcome> {
    let (stop, gate) = (&AtomicBool::new(false), &RwLock::new(()));
    let body =
        body(name).ok_or_else(|| INVALID_ARGUMENT.new_err(format!("no benchmark {name}")))?;
    thread::scope(|scope| {
        // The threads start together, when this is dropped.
        let closed_gate = gate.write();
        // The writer is one thread more, and is not measured.
        let write = || {
            drop(gate.read());
            Worker::new(kv, settings, stop, settings.threads).write_until_stopped()
        };
        let writer =
            (name == "readwhilewriting").then(|| thread::Builder::new().spawn_scoped(scope, write));
        let writer = writer.transpose()?;
        let (sender, reports) = mpsc::channel();
        let spawned = (0..settings.threads).try_for_each(|number| {
            let sender = sender.clone();
            let work = move || {
                let mut worker = Worker::new(kv, settings, stop, number);
                drop(gate.read());
                let start = Instant::now();
                let result = body(&mut worker);
                // Nobody listens after an error or Ctrl-C.
                _ = sender.send((result.map(|()| worker), start..Instant::now()));
            };
            thread::Builder::new().spawn_scoped(scope, work).map(drop)
        });
        drop((sender, closed_gate));
        let outcome = spawned.map_err(PyErr::from).and_then(|()| collect(reports));
        stop.store(true, Relaxed);
        if let Some(writer) = writer {
            writer
                .join()
                .expect("the writer does not panic")
                .map_err(to_py)?;
        }
        outcome
    })
}

/// Runs one benchmark on an open store.
#[pyfunction]
pub(super) fn _kv_bench(kv: &Bound<'_, PyKv>, name: &str, settings: Settings) -> PyResult<Outcome> {
    kv.get().0.with(
        kv.py(),
        |store| either!(store, kv => run(kv, name, &settings)),
    )?
}
