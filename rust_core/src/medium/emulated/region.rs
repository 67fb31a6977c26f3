//! The handle through which programs use emulated memory.

use std::cell::Cell;
use std::ops::Range;
use std::panic::{Location, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use super::Model;
use super::image::Image;
use super::machine::Machine;
use super::run::{Origin, Run};
use super::tears::{VALID_USED_MEMORY, is_in_valid};
use super::trace::{Ack, Kind, Source};
use crate::medium::{LINE_BYTES, WORD_BYTES, checksum};
use crate::schedule::steps::Access;
use crate::schedule::{self, Deadlock, Schedule};
use crate::{Error, Result, host};

const MAX_SIZE_BYTES: u64 = 64 << 30;

/// The payload that unwinds a run which has used up its time.
struct TimedOut;

thread_local! {
    /// Whether this thread has stored to a region that no check watches, since it was last asked.
    static STORED_UNWATCHED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn take_stored_unwatched() -> bool {
    STORED_UNWATCHED.take()
}

/// How a check watches one call of the user's code.
pub(crate) struct Watch {
    /// The thread that makes the call.
    pub owner: usize,
    pub wants_labels: bool,
    /// Whether every load, and declared computing, are recorded too.
    pub is_priced: bool,
    /// Set from outside when the call is out of time.
    pub timed_out: Arc<AtomicBool>,
    /// Whether a late call unwinds from its next operation.
    pub unwinds: bool,
}

pub(super) struct Shared {
    run: Mutex<Run>,
    pub model: Model,
    pub size_bytes: usize,
    /// A digest of the image that the first region of this line of crashes started from.
    pub lineage: u64,
    watch: Option<Watch>,
    expired: AtomicBool,
}

/// Emulated persistent memory. Clones, [threads](Self::thread) and [slices](Self::slice) are
/// handles on the same memory. Loads, stores, flushes and fences come from
/// [`Medium`](crate::Medium).
///
/// ```
/// use pmwal::{Medium, Model, Region};
///
/// let region = Region::new(4096, Model::Word);
/// region.store(0, &[1; 16]);
/// assert_eq!(region.crash_images().count(), 4);
/// region.persist(0, 16);
/// assert_eq!(region.crash_images().count(), 1);
/// ```
///
/// # Panics
///
/// The constructors panic on an impossible size, and operations on a range outside the region.
#[derive(Clone)]
pub struct Region {
    pub(super) shared: Arc<Shared>,
    pub(super) window: Range<usize>,
    thread: Option<u32>,
}

impl Region {
    /// Zeroed, durable memory of 1 byte to 64 GiB. Only pages that are stored to take up space.
    pub fn new(size_bytes: usize, model: Model) -> Self {
        check_size(size_bytes).unwrap_or_else(|error| panic!("{error}"));
        let machine = Machine::new(model, Image::zeroed(size_bytes), 0);
        let run = Run::new(Origin::new(machine, None));
        Self::running(run, size_bytes, 0, None)
    }

    /// Memory that durably holds `image`.
    pub fn from_image(image: &[u8], model: Model) -> Self {
        check_size(image.len()).unwrap_or_else(|error| panic!("{error}"));
        let machine = Machine::new(model, Image::from_bytes(image), 0);
        let run = Run::new(Origin::new(machine, None));
        Self::running(run, image.len(), checksum(image, 0), None)
    }

    pub(crate) fn running(run: Run, size_bytes: usize, lineage: u64, watch: Option<Watch>) -> Self {
        Self {
            shared: Arc::new(Shared {
                model: run.origin.machine.model,
                run: Mutex::new(run),
                size_bytes,
                lineage,
                watch,
                expired: AtomicBool::new(false),
            }),
            window: 0..size_bytes,
            thread: None,
        }
    }

    /// What a crash of this region may keep.
    pub fn model(&self) -> Model {
        self.shared.model
    }

    /// The same memory as thread `number` uses it: its fences finish only its own flushes.
    ///
    /// Any other handle runs as thread 0, or as the calling thread of
    /// [`run_threads`](Self::run_threads).
    pub fn thread(&self, number: u32) -> Self {
        Self {
            thread: Some(number),
            ..self.clone()
        }
    }

    /// Whole cache lines of this region, with offsets that start again at 0. They crash with it.
    pub fn slice(&self, offset: usize, len: usize) -> Result<Self> {
        let window = self.locate(offset, len)?;
        let ends_well = len.is_multiple_of(LINE_BYTES) || window.end == self.window.end;
        if len == 0 || !offset.is_multiple_of(LINE_BYTES) || !ends_well {
            return Err(Error::InvalidArgument(format!(
                "a slice is one or more whole {LINE_BYTES}-byte lines, not {len} bytes at offset {offset}"
            )));
        }
        Ok(Self {
            window,
            ..self.clone()
        })
    }

    /// Starts to write back the line that holds `offset`. This thread's next fence finishes it.
    #[track_caller]
    pub fn clwb(&self, offset: usize) {
        self.apply(Kind::Flush, offset, 1, &[], Some(Location::caller()));
    }

    /// The same as [`clwb`](Self::clwb), as far as crashes go.
    #[track_caller]
    pub fn clflushopt(&self, offset: usize) {
        self.clwb(offset);
    }

    /// Writes back the line that holds `offset`, with no need for a fence.
    #[track_caller]
    pub fn clflush(&self, offset: usize) {
        self.apply(Kind::Clflush, offset, 1, &[], Some(Location::caller()));
    }

    /// Finishes this thread's flushes and non-temporal stores.
    #[track_caller]
    pub fn sfence(&self) {
        self.apply(Kind::Sfence, 0, 0, &[], Some(Location::caller()));
    }

    /// The same as [`sfence`](Self::sfence), as far as crashes go.
    #[track_caller]
    pub fn mfence(&self) {
        self.apply(Kind::Mfence, 0, 0, &[], Some(Location::caller()));
    }

    /// [`clwb`](Self::clwb) of each line in the range, then [`sfence`](Self::sfence).
    #[track_caller]
    pub fn persist(&self, offset: usize, len: usize) {
        self.apply(Kind::Flush, offset, len, &[], Some(Location::caller()));
        self.sfence();
    }

    /// A locked compare-and-swap of an aligned little-endian word. If it swaps, it is a fence and
    /// then a cached store. If not, it is only a load.
    #[track_caller]
    pub fn cas(&self, offset: usize, old: u64, new: u64) -> bool {
        self.cas_from(offset, old, new, Some(Location::caller()))
    }

    /// Tells a [check](crate::explore::Check) that the program has promised `value` to its caller.
    #[track_caller]
    pub fn ack(&self, value: u64) {
        self.ack_from(Ack::Number(value), Some(Location::caller()));
    }

    /// Runs `body(0)` to `body(count - 1)` on threads 1 to `count`, one step at a time, in an order
    /// that a seed decides. They may switch at each operation on a region, inside a log, and at a
    /// [`Mutex`](crate::explore::Mutex). They must not wait for each other in any other way.
    ///
    /// A check tries many orders. Outside one, see [`seed_threads`](Self::seed_threads).
    pub fn run_threads(&self, count: usize, body: impl Fn(usize) + Sync) -> Result<(), Deadlock> {
        let sync =
            |run: &mut Run, thread| run.record(Kind::Sync, thread, 0..0, &[], Source::default());
        assert!(!schedule::is_active(), "run_threads cannot be nested");
        let (first, mut order) = {
            let mut run = self.lock();
            let first = run.last_thread + 1;
            run.last_thread += count as u32;
            (first..=run.last_thread).for_each(|thread| sync(&mut run, thread));
            (
                first,
                std::mem::replace(&mut run.schedule, Schedule::seeded(0)),
            )
        };
        let timed_out = self.shared.watch.as_ref().map(|w| Arc::clone(&w.timed_out));
        let body = |index| {
            body(index);
            self.lock().facts.stored_elsewhere |= take_stored_unwatched();
        };
        let outcome = schedule::run(&mut order, first, count, timed_out, &body);
        let mut run = self.lock();
        (run.schedule, run.trace.step) = (order, None);
        run.facts.deadlocked |= matches!(outcome, Ok(Err(_)));
        sync(&mut run, self.thread.unwrap_or(0));
        drop(run);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Seeds the order of later [`run_threads`](Self::run_threads) calls. A check ignores it.
    pub fn seed_threads(&self, seed: u64) {
        if self.shared.watch.is_none() {
            self.lock().schedule = Schedule::seeded(seed);
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Run> {
        (self.shared.run.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn begin_resume(&self) {
        let trace = &mut self.lock().trace;
        trace.resumed_at = Some(trace.clock);
    }

    /// Ends the call that this region was lent for.
    pub(crate) fn expire(&self) {
        self.shared.expired.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.window.len() == self.shared.size_bytes
    }

    pub(crate) fn is_checked(&self) -> bool {
        self.shared.watch.is_some()
    }

    pub(crate) fn check_live(&self) -> io::Result<()> {
        if self.shared.expired.load(Ordering::Relaxed) {
            return Err(io::Error::other(
                "this `mem` was valid only during the call that received it; use the current call's",
            ));
        }
        Ok(())
    }

    /// A range of this handle, as a range of the whole memory.
    pub(crate) fn locate(&self, offset: usize, len: usize) -> Result<Range<usize>> {
        match offset.checked_add(len) {
            Some(end) if end <= self.window.len() => {
                Ok(self.window.start + offset..self.window.start + end)
            }
            _ => Err(Error::InvalidArgument(format!(
                "{len} bytes at offset {offset} do not fit in a region of {} bytes",
                self.window.len()
            ))),
        }
    }

    /// What an operation on `range` touches, as far as other threads and crashes can tell.
    fn access(&self, kind: Kind, range: &Range<usize>) -> Access {
        let whole = |unit: usize| range.start / unit * unit..range.end.next_multiple_of(unit);
        match kind {
            // Two scheduled threads may share this handle's fences.
            _ if self.thread.is_some() => Access::Unknown,
            Kind::Load => Access::Read(whole(WORD_BYTES)),
            Kind::Flush | Kind::Clflush => Access::Read(whole(LINE_BYTES)),
            Kind::Store | Kind::NtStore | Kind::Locked => Access::Write(match self.model() {
                Model::Line => whole(LINE_BYTES),
                _ => whole(WORD_BYTES),
            }),
            _ => Access::Private,
        }
    }

    /// Starts an operation: lets other threads run, then takes the lock.
    #[track_caller]
    fn begin(&self, kind: Kind, offset: usize, len: usize) -> Step<'_> {
        let range = match self.locate(offset, len) {
            Ok(range) => range,
            Err(error) => panic!("{error}"),
        };
        assert!(!is_in_valid(), "{VALID_USED_MEMORY}");
        let turn = schedule::memory_step(|| self.access(kind, &range));
        if kind.is_store() && !self.is_checked() {
            STORED_UNWATCHED.set(true);
        }
        let thread = self.thread.or(turn.map(|turn| turn.thread)).unwrap_or(0);
        let watch = (self.shared.watch.as_ref()).filter(|_| self.check_live().is_ok());
        let is_stranger = watch.is_some_and(|w| turn.is_none() && w.owner != schedule::os_thread());
        let must_unwind = watch.is_some_and(|w| w.unwinds && w.timed_out.load(Ordering::Relaxed));
        if must_unwind && !std::thread::panicking() {
            resume_unwind(Box::new(TimedOut));
        }
        // The host may need a lock of its own for this, so ours is not held yet.
        let is_priced = watch.is_some_and(|w| w.is_priced);
        let wants_label = is_priced
            || (kind != Kind::Load || thread != 0) && watch.is_some_and(|w| w.wants_labels);
        let wants_label =
            wants_label || watch.is_none() && kind != Kind::Load && self.lock().wants_labels;
        let label = wants_label.then(host::caller).flatten();

        let mut run = self.lock();
        run.facts.unscheduled_threads |= is_stranger;
        run.trace.step = turn.and_then(|turn| turn.step);
        run.path.note(range.start as u64);
        run.path.note((range.len() as u64) << 4 | kind as u64);
        if turn.is_some_and(|turn| turn.has_synchronised) {
            run.record(Kind::Sync, thread, 0..0, &[], Source::default());
        }
        Step {
            run,
            thread,
            range,
            label,
            is_priced,
        }
    }

    #[track_caller]
    pub(super) fn begin_read(&self, offset: usize, len: usize) -> Step<'_> {
        let mut step = self.begin(Kind::Load, offset, len);
        step.note_read();
        step
    }

    /// Starts one read of several ranges, and returns them as ranges of the whole memory.
    #[track_caller]
    pub(super) fn begin_reads(&self, ranges: &[(usize, usize)]) -> Vec<Range<usize>> {
        let located = ranges.iter().map(|&(offset, len)| self.locate(offset, len));
        let ranges = match located.collect::<Result<Vec<_>>>() {
            Ok(ranges) => ranges,
            Err(error) => panic!("{error}"),
        };
        let start = ranges
            .iter()
            .map(|range| range.start)
            .min()
            .unwrap_or(self.window.start);
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(start);
        let mut step = self.begin(Kind::Load, start - self.window.start, end - start);
        for range in &ranges {
            step.run.path.note(range.start as u64);
            step.run.path.note(range.end as u64);
            step.range = range.clone();
            step.note_read();
        }
        ranges
    }

    /// Runs a store, flush or fence. `data` is empty for all but stores.
    #[track_caller]
    pub(crate) fn apply(&self, kind: Kind, offset: usize, len: usize, data: &[u8], at: Caller) {
        let mut step = self.begin(kind, offset, len);
        if len > 0 || kind.is_fence() {
            step.write(kind, data, at);
        }
    }

    #[track_caller]
    pub(crate) fn cas_from(&self, offset: usize, old: u64, new: u64, at: Caller) -> bool {
        assert!(
            offset.is_multiple_of(WORD_BYTES),
            "cas needs an offset that is a multiple of 8"
        );
        let mut step = self.begin(Kind::Locked, offset, WORD_BYTES);
        step.note_read();
        let run = &mut *step.run;
        let swaps = (run.view).equals(&mut run.path, step.range.start, &old.to_le_bytes());
        if swaps {
            step.write(Kind::Locked, &[], at);
            step.write(Kind::Store, &new.to_le_bytes(), at);
        }
        swaps
    }

    pub(crate) fn compute(&self, time_ns: usize) {
        if self.shared.watch.as_ref().is_some_and(|w| w.is_priced) {
            let mut step = self.begin(Kind::Compute, 0, 0);
            step.range = 0..time_ns;
            step.write(Kind::Compute, &[], None);
        }
    }

    pub(crate) fn ack_from(&self, value: Ack, at: Caller) {
        let mut step = self.begin(Kind::Ack, 0, 0);
        if self.is_checked() {
            step.write(Kind::Ack, &[], at);
            step.run.trace.acks.push(value);
        }
    }

    /// Runs an operation that was recorded elsewhere, at the place that `label` names.
    pub(crate) fn apply_labelled(&self, kind: Kind, range: Range<usize>, data: &[u8], label: &str) {
        let mut step = self.begin(kind, range.start, range.len());
        step.label = Some(label.into());
        if !range.is_empty() || kind.is_fence() || kind == Kind::Ack {
            step.write(kind, data, None);
        }
    }
}

pub(crate) type Caller = Option<&'static Location<'static>>;

/// One operation under way.
pub(super) struct Step<'r> {
    pub run: MutexGuard<'r, Run>,
    thread: u32,
    pub range: Range<usize>,
    label: Option<Arc<str>>,
    is_priced: bool,
}

impl Step<'_> {
    fn write(&mut self, kind: Kind, data: &[u8], rust: Caller) {
        let run = &mut *self.run;
        if kind.is_store() {
            run.store(self.range.start, data);
        }
        let label = self.label.clone();
        run.record(
            kind,
            self.thread,
            self.range.clone(),
            data,
            Source { rust, label },
        );
    }

    #[track_caller]
    fn note_read(&mut self) {
        if self.is_priced {
            return self.write(Kind::Load, &[], Some(Location::caller()));
        }
        let run = &mut *self.run;
        run.facts.reads += 1;
        let at = Location::caller();
        if let Some(reads) = &mut run.reads {
            reads.push(self.range.clone());
        }
        if run.keeps_all_history && (run.has_threads || self.thread != 0) {
            run.record(
                Kind::Load,
                self.thread,
                self.range.clone(),
                &[],
                Source {
                    rust: self.label.is_none().then_some(at),
                    label: self.label.clone(),
                },
            );
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({}, model='{}')", self.window.len(), self.model())
    }
}

/// Refuses a size that no region can have.
pub fn check_size(size_bytes: usize) -> Result<()> {
    if size_bytes == 0 || size_bytes as u64 > MAX_SIZE_BYTES {
        return Err(Error::InvalidArgument(format!(
            "a region holds from 1 byte to 64 GiB, not {size_bytes} bytes"
        )));
    }
    Ok(())
}
