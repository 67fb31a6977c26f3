//! Crash points and explanations for a region whose images are judged outside a check.

use std::ops::{ControlFlow, Range};
use std::sync::MutexGuard;

use super::advice::advise;
use super::case::{Crash, CrashedRun};
use super::explain::Timeline;
use super::points::{Loss, Points};
use super::strays::InFlight;
use super::tier::Tier;
use crate::medium::emulated::count::Count;
use crate::medium::emulated::image::Image;
use crate::medium::emulated::machine::Machine;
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

/// The crash at `clock` that leaves `image`, and the machine before it, if the model allows one.
fn crash_leaving(region: &Region, clock: u64, image: &[u8]) -> Result<Option<(Crash, Machine)>> {
    let mut run = history(region)?;
    let remembered = run.origin.machine.clock..=run.trace.clock;
    if image.len() != region.size_bytes() || !remembered.contains(&clock) {
        return Ok(None);
    }
    let (machine, words) = (run.machine_at(clock).clone(), Image::from_bytes(image));
    let offsets = machine
        .dirty
        .keys()
        .flat_map(|&line| (line..line + LINE_BYTES).step_by(WORD_BYTES));
    let crash = Crash {
        clock,
        loss: Loss::Power,
        words: offsets.map(|offset| (offset, words.word(offset))).collect(),
    };
    let struck = crash.strike(&machine, region.size_bytes());
    let is_same = |after: &Machine| *after.durable.bytes(0..image.len()) == *image;
    Ok(struck.and_then(|(after, crash)| is_same(&after).then_some((crash, machine))))
}

pub(crate) fn may_leave(region: &Region, clock: u64, image: &[u8]) -> Result<bool> {
    Ok(crash_leaving(region, clock, image)?.is_some())
}

pub(crate) fn explain(
    region: &Region,
    clock: u64,
    image: &[u8],
    is_needed: &mut dyn FnMut(&[(usize, u64)]) -> bool,
) -> Result<String> {
    let (crash, machine) = crash_leaving(region, clock, image)?.ok_or_else(|| {
        Error::InvalidArgument(format!("no crash at clock {clock} leaves that image"))
    })?;
    let run = history(region)?;
    let timeline = Timeline::of(&[CrashedRun {
        crash,
        ops: run.trace.ops_before(clock).to_vec(),
        next_op: run.trace.next_step(clock).cloned(),
        machine,
    }]);
    drop(run);
    let needed = (timeline.events.iter().enumerate().rev())
        .filter(|(_, event)| !event.survived.is_empty() && is_needed(&event.survived))
        .map(|(index, _)| index)
        .collect();
    Ok(format!(
        "{timeline}\n{}",
        advise(&timeline, &needed).join("\n")
    ))
}

pub(crate) fn tier_states(
    region: &Region,
    clock: u64,
    tier: usize,
    wanted: Range<usize>,
) -> Result<Vec<Region>> {
    drop(history(region)?);
    let then = region.rewind(clock)?;
    let machine = then.lock().origin.machine.clone();
    let tier = Tier::all().nth(tier).expect("the tiers have no end");
    let in_flight = InFlight::new(&machine, &[&region.lock().trace]);
    let (mut states, mut index) = (Vec::new(), 0);
    let _ = in_flight.visit(tier, tier.strays..tier.strays + 1, &mut |cut| {
        if cut.has_grain || tier.strays == 0 {
            let after = || Machine::new(machine.model, cut.image.clone(), clock);
            states.extend(wanted.contains(&index).then(|| region.successor(after())));
            index += 1;
        }
        match index < wanted.end {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    });
    Ok(states)
}
