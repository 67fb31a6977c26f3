//! What the Python binding needs beyond the public API. It may change in any release.

use std::any::Any;
use std::io;
use std::ops::Range;

pub use crate::explore::by_hand::IsNeeded;
pub use crate::explore::case::{Case, Crash};
pub use crate::explore::explain::{Event, Timeline};
pub use crate::explore::points::Loss;
pub use crate::explore::subject::{Cause, Fault, Subject};
use crate::explore::{self, Check, Count, Failure, Report, Violation};
pub use crate::host::{Host, set_host};
pub use crate::medium::emulated::checked::{Asked, TryValid};
pub use crate::medium::emulated::region::check_size;
use crate::medium::emulated::tears::{VALID_USED_MEMORY, is_in_valid};
pub use crate::medium::emulated::trace::{Ack, Kind};
pub use crate::schedule::steps::Access;
pub use crate::schedule::{acquire, blocked_until_release, is_active, released, step, step_to};
use crate::{Region, Result};

/// Refuses a region whose call has ended.
pub fn check_live(region: &Region) -> io::Result<()> {
    region.check_live()
}

/// Refuses a range outside the region.
pub fn check_range(region: &Region, offset: usize, len: usize) -> Result<()> {
    region.locate(offset, len).map(drop)
}

/// Whether a check lent this region.
pub fn is_checked(region: &Region) -> bool {
    region.is_checked()
}

/// Runs a store, flush or fence for the host's current source line, or for the one in `label`.
pub fn apply(region: &Region, kind: Kind, range: Range<usize>, data: &[u8], label: Option<&str>) {
    match label {
        Some(label) => region.apply_labelled(kind, range, data, label),
        None => region.apply(kind, range.start, range.len(), data, None),
    }
}

/// [`Region::cas`] for the host's current source line.
pub fn cas(region: &Region, offset: usize, old: u64, new: u64) -> bool {
    region.cas_from(offset, old, new, None)
}

/// [`Medium::load_checked`](crate::Medium::load_checked), for a `valid` that can fail.
pub fn load_checked<E>(
    region: &Region,
    ranges: &[(usize, usize)],
    valid: &mut TryValid<'_, E>,
) -> Result<Option<Vec<u8>>, E> {
    region.try_load_checked(ranges, valid)
}

/// Refuses any use of a region from inside the `valid` of [`load_checked`].
pub fn check_outside_valid() -> Result<(), &'static str> {
    if is_in_valid() {
        Err(VALID_USED_MEMORY)
    } else {
        Ok(())
    }
}

/// A check that searches only the tiers of up to `max_strays` stores, lines or words.
pub fn only_tiers(mut check: Check<'_>, max_strays: usize) -> Check<'_> {
    check.options.only_tiers = Some(max_strays);
    check
}

/// Those with a `wanted` number of the states that a tier holds of a power cut at `clock`. The
/// tiers count from 0. An image may come more than once.
pub fn tier_states(
    region: &Region,
    clock: u64,
    tier: usize,
    wanted: Range<usize>,
) -> Result<Vec<Region>> {
    explore::by_hand::tier_states(region, clock, tier, wanted)
}

/// What the first `finished` tiers cover, in words.
pub fn tiers_bound(finished: usize) -> String {
    explore::tier::describe(finished)
}

/// [`Region::ack`] of any value, for the host's current source line.
pub fn ack(region: &Region, value: Ack) {
    region.ack_from(value, None);
}

/// Notes that recovery has returned, and that what follows is `resume`.
pub fn begin_resume(region: &Region) {
    region.begin_resume();
}

/// Makes the region remember all its history, up to 1 GiB.
pub fn keep_history(region: &Region) {
    region.lock().keeps_all_history = true;
}

/// [`Check::run`] for the host's code. `interrupt` stops a call that is out of time.
pub fn search(
    check: &Check<'_>,
    subject: &mut dyn Subject,
    interrupt: &(dyn Fn() + Sync),
) -> Result<Report, Failure> {
    explore::runner::with_runner(
        check.options,
        subject,
        Some(interrupt),
        explore::search::search,
    )
}

/// Runs one case, and explains it if it fails.
pub fn replay(
    check: &Check<'_>,
    subject: &mut dyn Subject,
    interrupt: &(dyn Fn() + Sync),
    case: &Case,
) -> Result<Option<Violation>, Failure> {
    explore::runner::with_runner(check.options, subject, Some(interrupt), |runner| {
        explore::shrink::replay(runner, case)
    })
}

/// An error of the host's code, with the host's own object for it.
pub fn cause(message: String, original: Box<dyn Any + Send + Sync>) -> Cause {
    Cause {
        message,
        original: Some(original),
    }
}

/// The host's object for an error.
pub fn original(cause: Cause) -> Option<Box<dyn Any + Send + Sync>> {
    cause.original
}

/// The model under which a violation was found.
pub fn model(violation: &Violation) -> crate::Model {
    violation.model
}

/// The parts of a violation.
pub fn parts(violation: Violation) -> (Cause, Case, Vec<Ack>, Timeline) {
    (
        violation.cause,
        violation.case,
        violation.acked,
        violation.timeline,
    )
}

/// The clocks of the power cuts that cover a region's history, with each one's number of images.
pub fn crash_points(region: &Region) -> Result<Vec<(u64, Count)>> {
    explore::by_hand::crash_points(region)
}

/// What a power cut at `clock` that leaves `image` has lost and kept, and what is missing.
///
/// `is_needed` gets the words of a store that survived, each with the value that it replaced, and
/// says whether the failure depends on them.
pub fn explain(
    region: &Region,
    clock: u64,
    image: &[u8],
    is_needed: &mut IsNeeded<'_>,
) -> Result<String> {
    explore::by_hand::explain(region, clock, image, is_needed)
}

/// Whether a power cut at `clock` may leave `image`.
pub fn may_leave(region: &Region, clock: u64, image: &[u8]) -> Result<bool> {
    explore::by_hand::may_leave(region, clock, image)
}

/// Makes the region note the host's source line of each store, flush and fence.
pub fn keep_sources(region: &Region) {
    region.lock().wants_labels = true;
}

/// Shrinks and explains the failure of `judge` on `crashed`, if it fails again. `lives` are the
/// regions since the last power cut before this crash, each with the clock at which it crashed.
pub fn violation(
    lives: &[(Region, u64)],
    crashed: (&Region, Loss),
    judge: &mut dyn FnMut(Region) -> Option<Cause>,
) -> Result<Option<Violation>> {
    explore::by_hand::violation(lives, crashed, judge)
}
