//! What the cores cost, whatever the device: copies, atomics, line transfers and wake-ups.

use std::hint::black_box;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{Figures, elapsed_ns, median_step_ns, quantile};
use crate::medium::mapped::measure::{allowed_cores, pin_to};

/// Two threads stop after this long, so that a busy machine gives fewer samples and no hang.
const PAIR_TIME: Duration = Duration::from_millis(10);
/// Larger than most caches.
const COLD_BYTES: usize = 64 << 20;
/// Within the second-level cache.
const CACHED_BYTES: usize = 128 << 10;

/// A value that shares its cache line, and the one that is fetched with it, with nothing.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// The first core that this process may use, and another one for each `turn`. The median over
/// turns is then that of a typical pair, and not of two threads of one core.
pub(super) fn pair(turn: usize) -> Option<[usize; 2]> {
    let cores = allowed_cores();
    let (&first, others) = cores.split_first()?;
    let index = (turn * 7919).checked_rem(others.len())?;
    Some([first, others[index]])
}

/// The rates of copying into DRAM that is not in this core's cache, and into DRAM that is.
pub(super) fn copy(size_bytes: usize) -> Figures {
    let (mut target, data) = (vec![1_u8; COLD_BYTES], vec![0xA5; size_bytes]);
    let mut bytes_per_s = |span_bytes: usize| {
        let step_ns = median_step_ns(64, COLD_BYTES / 256 / size_bytes, |index| {
            let offset = index % (span_bytes / size_bytes) * size_bytes;
            black_box(&mut target[offset..][..size_bytes]).copy_from_slice(&data);
        });
        size_bytes as f64 * 1e9 / step_ns
    };
    Figures::from([
        ("bytes_per_s", bytes_per_s(COLD_BYTES)),
        ("cached_bytes_per_s", bytes_per_s(CACHED_BYTES)),
    ])
}

/// A locked instruction on a line that this core already has.
pub(super) fn atomic() -> Figures {
    let counter = AtomicU64::new(0);
    let add = |_| _ = black_box(&counter).fetch_add(1, SeqCst);
    Figures::from([("ns", median_step_ns(32, 512, add))])
}

/// The time for a cache line to move from one core to another: half a ping-pong.
pub(super) fn transfer(cores: [usize; 2]) -> Figures {
    const STEPS: usize = 32;
    let ball = &Padded(AtomicU64::new(0)).0;
    let serve = |_: &Thread| {
        let (start, mut times_ns) = (Instant::now(), Vec::new());
        while start.elapsed() < PAIR_TIME || times_ns.len() < 3 {
            times_ns.push(median_step_ns(1, STEPS, |_| {
                let sent = ball.fetch_add(1, SeqCst) + 1;
                spin_until(|| ball.load(SeqCst) != sent);
            }));
        }
        Figures::from([("ns", quantile(&mut times_ns, 0.5) / 2.0)])
    };
    let answer = |done: &AtomicBool| {
        while !done.load(SeqCst) {
            if ball.load(SeqCst) % 2 == 1 {
                ball.fetch_add(1, SeqCst);
            }
        }
    };
    on_two_cores(cores, serve, answer)
}

/// Waking a thread that went to sleep `sleep` ago: what the waker pays, and the delay from the
/// start of its call until the sleeper runs.
pub(super) fn wake(cores: [usize; 2], sleep: Duration) -> Figures {
    let (epoch, awake_ns) = (Instant::now(), &Padded(AtomicU64::new(0)).0);
    // Set by the waker and cleared by the sleeper, which so never sleeps during the waker's call.
    let may_sleep = &Padded(AtomicBool::new(false)).0;
    let is_called = &Padded(AtomicBool::new(false)).0;
    let waker = |sleeper: &Thread| {
        let (start, mut call_ns, mut delay_ns) = (Instant::now(), Vec::new(), Vec::new());
        while start.elapsed() < PAIR_TIME || call_ns.len() < 3 {
            may_sleep.store(true, SeqCst);
            spin_until(|| !may_sleep.load(SeqCst));
            let asleep = Instant::now() + sleep;
            spin_until(|| Instant::now() >= asleep);
            let called_ns = elapsed_ns(epoch);
            is_called.store(true, SeqCst);
            sleeper.unpark();
            call_ns.push(elapsed_ns(epoch) - called_ns);
            spin_until(|| awake_ns.load(SeqCst) as f64 >= called_ns);
            delay_ns.push(awake_ns.load(SeqCst) as f64 - called_ns);
        }
        Figures::from([
            ("waker_ns", quantile(&mut call_ns, 0.5)),
            ("delay_ns", quantile(&mut delay_ns, 0.5)),
        ])
    };
    let sleeper = |done: &AtomicBool| {
        while !done.load(SeqCst) {
            if may_sleep.load(SeqCst) {
                may_sleep.store(false, SeqCst);
                // A spurious return must not end the sleep, or the waker would get no answer.
                while !is_called.swap(false, SeqCst) {
                    thread::park();
                }
                awake_ns.store(epoch.elapsed().as_nanos() as u64, SeqCst);
            }
        }
    };
    on_two_cores(cores, waker, sleeper)
}

#[inline(always)]
fn spin_until(is_ready: impl Fn() -> bool) {
    // Without `pause`, which would add its own tens of nanoseconds to each answer.
    while !is_ready() {}
}

/// Runs `lead` and `follow` on a core each, unless threads cannot be pinned. `follow` is told, and
/// woken, when `lead` is done.
fn on_two_cores(
    cores: [usize; 2],
    lead: impl FnOnce(&Thread) -> Figures + Send,
    follow: impl FnOnce(&AtomicBool) + Send,
) -> Figures {
    let (done, follower) = (&Padded(AtomicBool::new(false)).0, &OnceLock::new());
    let figures = thread::scope(|scope| {
        scope.spawn(move || {
            let pinned = follower.get_or_init(|| pin_to(cores[1]).then(thread::current));
            if pinned.is_some() {
                follow(done);
            }
        });
        let leading = scope.spawn(move || {
            let follower = follower.wait().as_ref()?;
            let figures = pin_to(cores[0]).then(|| lead(follower));
            done.store(true, SeqCst);
            follower.unpark();
            figures
        });
        leading.join().expect("the leader does not panic")
    });
    figures.unwrap_or_default()
}
