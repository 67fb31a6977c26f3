//! System calls on files: writes, syncs, opening and mapping.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use tempfile::NamedTempFile;

use super::{Figures, MIN_SCRATCH_BYTES, elapsed_ns, quantile};
use crate::medium::mapped::measure::{Memory, O_DIRECT, page_faults, thread_cpu_time};

const PAGE_BYTES: usize = 4096;
/// A segment file of PostgreSQL's WAL.
const SEGMENT_BYTES: usize = 16 << 20;
/// A series of calls ends at this time, or at `MAX_CALLS`.
const SERIES_TIME: Duration = Duration::from_millis(80);
const MAX_CALLS: usize = 2000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Call {
    /// A write into the page cache.
    Write,
    /// That, and an `fdatasync`.
    WriteAndSync,
    /// A write with `O_DIRECT`.
    Direct,
    /// A write with `O_DIRECT` and `O_DSYNC`.
    Dsync,
}

/// A file without a name, whose blocks have all been written and synced.
pub(super) struct Scratch {
    folder: PathBuf,
    size_bytes: usize,
    file: File,
    /// The same file with `O_DIRECT`, and with `O_DSYNC` too, if the file system allows them.
    direct: Option<File>,
    dsync: Option<File>,
}

impl Scratch {
    pub fn new(folder: &Path, size_bytes: usize) -> io::Result<Self> {
        let named = named_file(folder)?;
        let open_direct = |flags| {
            let mut options = OpenOptions::new();
            let options = options.read(true).write(true);
            options.custom_flags(O_DIRECT? | flags).open(&named).ok()
        };
        let (direct, dsync) = (open_direct(0), open_direct(libc::O_DSYNC));
        // This removes the name, before the file takes any room.
        let file = named.into_file();
        fill(&file, size_bytes)?;
        Ok(Self {
            folder: folder.to_owned(),
            size_bytes,
            file,
            direct,
            dsync,
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// The times of calls, while each thread works through its own part of the file.
    pub fn calls(&self, call: Call, size_bytes: usize, threads: usize) -> io::Result<Figures> {
        let file = match call {
            Call::Write | Call::WriteAndSync => Some(&self.file),
            Call::Direct => self.direct.as_ref(),
            Call::Dsync => self.dsync.as_ref(),
        };
        let Some(file) = file else {
            return Ok(Figures::new());
        };
        let slots = self.size_bytes / size_bytes / threads;
        let run = |number: usize| {
            let room = vec![0xA5; size_bytes + PAGE_BYTES];
            let data = &room[room.as_ptr().align_offset(PAGE_BYTES)..][..size_bytes];
            Series::of(MAX_CALLS, |index| {
                let offset = (number * slots + index % slots) * size_bytes;
                write(file, data, offset, call == Call::WriteAndSync)
            })
        };
        let all = thread::scope(|scope| {
            let callers = Vec::from_iter((0..threads).map(|n| scope.spawn(move || run(n))));
            let each = callers.into_iter().map(|caller| caller.join());
            each.map(|series| series.expect("no caller panics"))
                .collect::<io::Result<Vec<_>>>()
        })?;
        // The next series must not pay for this one's dirty pages.
        self.file.sync_data()?;
        Ok(figures(all))
    }

    /// The times of writes that each make a new file longer.
    pub fn extend(&self, syncs: bool, size_bytes: usize) -> io::Result<Figures> {
        let (file, data) = (
            named_file(&self.folder)?.into_file(),
            vec![0xA5; size_bytes],
        );
        let series = Series::of(MIN_SCRATCH_BYTES / size_bytes, |index| {
            write(&file, &data, index * size_bytes, syncs)
        })?;
        Ok(figures(vec![series]))
    }

    /// The time to open a file and close it.
    pub fn open(&self) -> io::Result<Figures> {
        let named = named_file(&self.folder)?;
        let series = Series::of(200, |_| File::open(&named).map(drop))?;
        Ok(figures(vec![series]))
    }

    /// The times to map a segment, to touch each of its pages, and to unmap it.
    pub fn mapping(&self) -> io::Result<Figures> {
        let size_bytes = SEGMENT_BYTES.min(self.size_bytes);
        let segment = named_file(&self.folder)?.into_file();
        fill(&segment, size_bytes)?;
        let (mut map_ns, mut unmap_ns) = (Vec::new(), Vec::new());
        for _ in 0..15 {
            let (memory, time_ns) = timed(|| Memory::map(&segment));
            let memory = memory?;
            map_ns.push(time_ns);
            unmap_ns.push(timed(|| drop(memory)).1);
        }
        let memory = Memory::map(&segment)?;
        let touch = |at: usize| {
            let pages = (at..size_bytes).step_by(PAGE_BYTES);
            cpu_ns(|| pages.for_each(|offset| memory.store(offset, &[1])))
        };
        let faults_before = page_faults();
        let first_touch_ns = touch(0);
        let faults = page_faults() - faults_before;
        // Other lines of the same pages, so that these stores miss the caches as the first did.
        let second_touch_ns = touch(PAGE_BYTES / 2);
        Ok(Figures::from([
            ("size_bytes", size_bytes as f64),
            ("map_ns", quantile(&mut map_ns, 0.5)),
            ("unmap_untouched_ns", quantile(&mut unmap_ns, 0.5)),
            ("faults", faults as f64),
            ("faults_ns", first_touch_ns - second_touch_ns),
            ("unmap_ns", cpu_ns(|| drop(memory))),
        ]))
    }
}

/// One thread's calls.
struct Series {
    times_ns: Vec<f64>,
    cpu_ns: f64,
}

impl Series {
    /// Makes at least one call, however slow the disk.
    fn of(max_calls: usize, mut call: impl FnMut(usize) -> io::Result<()>) -> io::Result<Self> {
        let mut times_ns = Vec::with_capacity(max_calls);
        let (start, cpu_before) = (Instant::now(), thread_cpu_time());
        while times_ns.is_empty() || times_ns.len() < max_calls && start.elapsed() < SERIES_TIME {
            let (outcome, time_ns) = timed(|| call(times_ns.len()));
            outcome?;
            times_ns.push(time_ns);
        }
        let cpu_ns = (thread_cpu_time() - cpu_before).as_nanos() as f64;
        Ok(Self { times_ns, cpu_ns })
    }
}

fn figures(all: Vec<Series>) -> Figures {
    let cpu_ns: f64 = all.iter().map(|series| series.cpu_ns).sum();
    let mut times_ns = Vec::from_iter(all.into_iter().flat_map(|series| series.times_ns));
    let calls = times_ns.len() as f64;
    let mut figures = Figures::from([
        ("mean_ns", times_ns.iter().sum::<f64>() / calls),
        ("ns", quantile(&mut times_ns, 0.5)),
        ("cpu_ns", cpu_ns / calls),
    ]);
    if times_ns.len() >= 100 {
        figures.insert("p99_ns", quantile(&mut times_ns, 0.99));
    }
    figures
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (work(), elapsed_ns(start))
}

/// CPU time, for work that is so long that the thread may well lose its core during it.
fn cpu_ns(work: impl FnOnce()) -> f64 {
    let before = thread_cpu_time();
    work();
    (thread_cpu_time() - before).as_nanos() as f64
}

fn named_file(folder: &Path) -> io::Result<NamedTempFile> {
    // Opened by us, so that an error keeps its number.
    tempfile::Builder::new()
        .prefix(".pmwal-")
        .suffix(".tmp")
        .make_in(folder, |name| {
            let mut options = OpenOptions::new();
            options.read(true).write(true).create_new(true).open(name)
        })
}

/// Writes every block. A store into a hole on a full disk would be SIGBUS, and a first write costs
/// more than an overwrite.
fn fill(file: &File, size_bytes: usize) -> io::Result<()> {
    // In pages of the WAL: after larger writes, the page cache writes back in larger units.
    let chunk = [0x5A; 2 * PAGE_BYTES];
    file.set_len(size_bytes as u64)?;
    for offset in (0..size_bytes).step_by(chunk.len()) {
        file.write_all_at(&chunk, offset as u64)?;
    }
    file.sync_all()
}

fn write(file: &File, data: &[u8], offset: usize, syncs: bool) -> io::Result<()> {
    file.write_all_at(data, offset as u64)?;
    if syncs { file.sync_data() } else { Ok(()) }
}
