//! Crash points and explanations for a region whose images are judged outside a check.

use std::ops::{ControlFlow, Range};
use std::sync::MutexGuard;

use super::advice::advise;
use super::case::{Case, Crash, CrashedRun};
use super::explain::{Timeline, Violation};
use super::points::{Loss, Points};
use super::shrink::{Restorer, allowance};
use super::strays::InFlight;
use super::subject::Cause;
use super::tier::Tier;
use crate::medium::emulated::count::Count;
use crate::medium::emulated::image::Image;
use crate::medium::emulated::machine::Machine;
use crate::medium::emulated::run::{MAX_TRACE_BYTES, Run};
use crate::{Error, LINE_BYTES, Medium, Region, Result, WORD_BYTES};

/// Whether a failure needs a store, given the offset and the old value of each word that survived.
pub type IsNeeded<'a> = dyn FnMut(&[(usize, u64)]) -> bool + 'a;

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

/// The crash at `clock` that leaves `image`, if the model allows one.
fn crash_leaving(region: &Region, clock: u64, image: &[u8]) -> Result<Option<Crash>> {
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
    Ok(struck.and_then(|(after, crash)| is_same(&after).then_some(crash)))
}

pub(crate) fn may_leave(region: &Region, clock: u64, image: &[u8]) -> Result<bool> {
    Ok(crash_leaving(region, clock, image)?.is_some())
}

pub(crate) fn explain(
    region: &Region,
    clock: u64,
    image: &[u8],
    is_needed: &mut IsNeeded<'_>,
) -> Result<String> {
    let crash = crash_leaving(region, clock, image)?.ok_or_else(|| {
        Error::InvalidArgument(format!("no crash at clock {clock} leaves that image"))
    })?;
    let mut timeline = Timeline::of(&[crashed_run(region, |_| crash, clock)?]);
    let needed = (timeline.events.iter().enumerate().rev())
        .filter(|(_, event)| !event.survived.is_empty() && is_needed(&event.survived))
        .map(|(index, _)| index)
        .collect();
    let advice = advise(&timeline, &needed, None).join("\n");
    // A library may never flush its locks, whose stores would crowd out those that matter.
    let others = timeline
        .events
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| !needed.contains(index));
    others.for_each(|(_, event)| event.survived.clear());
    Ok(format!("{timeline}\n{advice}"))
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

/// The run of `region` up to `crash`.
fn crashed_run(
    region: &Region,
    crash: impl FnOnce(&Machine) -> Crash,
    clock: u64,
) -> Result<CrashedRun> {
    let machine = region.rewind(clock)?.lock().origin.machine.clone();
    let run = history(region)?;
    Ok(CrashedRun {
        crash: crash(&machine),
        ops: run.trace.ops_before(clock).to_vec(),
        next_op: run.trace.next_step(clock).cloned(),
        is_in_resume: false,
        machine,
    })
}

/// Shrinks and explains a failure. `lives` are regions with the clocks at which they crashed: all
/// but the last by a crash of the process, and that one into `crashed`, by `loss`. `judge` runs
/// recovery on a state. `None` if it does not fail again.
pub(crate) fn violation(
    lives: &[(Region, u64)],
    (crashed, loss): (&Region, Loss),
    judge: &mut dyn FnMut(Region) -> Option<Cause>,
) -> Result<Option<Violation>> {
    let image = crashed.lock().origin.machine.visible();
    let mut runs = Vec::new();
    for (index, (region, clock)) in lives.iter().enumerate() {
        let loss = if index + 1 == lives.len() {
            loss
        } else {
            Loss::Process
        };
        runs.push(crashed_run(
            region,
            |machine| Crash::leaving(machine, loss, &image),
            *clock,
        )?);
    }
    let Some(CrashedRun { crash, machine, .. }) = runs.last_mut() else {
        return Ok(None);
    };
    let before = machine.clone();
    // `None` for a state that the model does not allow.
    let mut try_out = |crash: &Crash| {
        let (after, crash) = crash.strike(&before, crashed.size_bytes())?;
        Some((crash, judge(crashed.successor(after))))
    };
    let Some((mut least, Some(mut cause))) = try_out(crash) else {
        return Ok(None);
    };
    let mut restorer = Restorer::new(least.words.len());
    for _ in allowance() {
        let Some(words) = restorer.next(least.words.len()) else {
            break;
        };
        let mut smaller = least.clone();
        for offset in least.words.keys().skip(words.start).take(words.len()) {
            smaller.words.remove(offset);
        }
        let failure = try_out(&smaller).and_then(|(crash, cause)| Some((crash, cause?)));
        restorer.note(failure.is_some());
        (least, cause) = failure.unwrap_or((least, cause));
    }
    *crash = least.clone();

    let timeline = Timeline::of(&runs);
    let survivors =
        (timeline.events.iter().enumerate().rev()).filter(|(_, e)| !e.survived.is_empty());
    let needed = survivors
        .zip(allowance())
        .filter_map(|((index, event), _)| {
            let mut without = least.clone();
            without.words.extend(event.survived.iter().copied());
            matches!(try_out(&without), Some((_, None))).then_some(index)
        });
    Ok(Some(Violation {
        model: crashed.model(),
        advice: advise(&timeline, &needed.collect(), None),
        cause,
        case: Case {
            schedule: Vec::new(),
            crashes: runs.into_iter().map(|run| run.crash).collect(),
            resumes: false,
        },
        acked: Vec::new(),
        timeline,
        failed_in_resume: false,
    }))
}
