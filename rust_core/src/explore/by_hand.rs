//! Crash points and explanations for a region whose images are judged outside a check.

use std::sync::MutexGuard;

use super::advice::advise;
use super::case::{Crash, CrashedRun};
use super::explain::Timeline;
use super::points::{Loss, Points};
use crate::medium::emulated::count::Count;
use crate::medium::emulated::image::Image;
use crate::medium::emulated::run::{MAX_TRACE_BYTES, Run};
use crate::{Error, LINE_BYTES, Medium, Region, Result, WORD_BYTES};

fn history(region: &Region) -> Result<MutexGuard<'_, Run>> {
    let run = region.lock();
    if region.is_checked() || !region.is_whole() {
        return Err(Error::InvalidArgument(
            "this needs a whole region, outside a check".into(),
        ));
    }
    if run.facts.trace_overflowed {
        let limit_mib = MAX_TRACE_BYTES >> 20;
        return Err(Error::InvalidArgument(format!(
            "the history is over {limit_mib} MiB"
        )));
    }
    Ok(run)
}

pub(crate) fn crash_points(region: &Region) -> Result<Vec<(u64, Count)>> {
    let run = history(region)?;
    let mut points = Points::of_program(&run.origin.machine, &run.trace, false);
    let mut found = Vec::new();
    while let Some(loss) = points.next() {
        found.push((
            points.machine.clock,
            Count(points.crash(loss).undecided_images()),
        ));
    }
    Ok(found)
}

pub(crate) fn explain(region: &Region, clock: u64, image: &[u8]) -> Result<String> {
    let mut run = history(region)?;
    let impossible =
        || Error::InvalidArgument(format!("no crash at clock {clock} leaves that image"));
    let remembered = run.origin.machine.clock..=run.trace.clock;
    if image.len() != region.size_bytes() || !remembered.contains(&clock) {
        return Err(impossible());
    }
    let (machine, image) = (run.machine_at(clock).clone(), Image::from_bytes(image));
    let offsets = machine
        .dirty
        .keys()
        .flat_map(|&line| (line..line + LINE_BYTES).step_by(WORD_BYTES));
    let crash = Crash {
        clock,
        loss: Loss::Power,
        words: offsets.map(|offset| (offset, image.word(offset))).collect(),
    };
    let (_, crash) = crash
        .strike(&machine, region.size_bytes())
        .ok_or_else(impossible)?;
    let timeline = Timeline::of(&[CrashedRun {
        crash,
        ops: run.trace.ops_before(clock).to_vec(),
        next_op: run.trace.next_step(clock).cloned(),
        machine,
    }]);
    let survives = |index: &usize| !timeline.events[*index].survived.is_empty();
    let survivors = (0..timeline.events.len()).filter(survives).collect();
    Ok(format!(
        "{timeline}\n{}",
        advise(&timeline, &survivors).join("\n")
    ))
}
