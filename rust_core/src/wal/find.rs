//! Finding a valid copy of the header, or saying why there is none. Nothing here writes.

use super::header::{Header, NEWEST_VERSION, Slot, first_word};
use super::options::OnDamage;
use super::ring::Layout;
use crate::medium::{LINE_BYTES, Medium, WORD_BYTES};
use crate::{Error, Result};

/// The header of a log that this release may open, and where it is.
pub(super) fn find_header(medium: &impl Medium, on_damage: OnDamage) -> Result<(Header, Slot)> {
    let found_bytes = medium.size_bytes();
    let cut_short = |expected_bytes: usize| Error::CutShort {
        expected_bytes: expected_bytes as u64,
        found_bytes: found_bytes as u64,
    };
    if found_bytes < 2 * LINE_BYTES {
        if found_bytes >= WORD_BYTES && Slot::FIRST.version(medium).is_some() {
            return Err(cut_short(Layout::Adjacent.min_capacity_bytes()));
        }
        return Err(Error::NotALog);
    }
    let mut valid = first_valid(medium);
    if valid.is_none() && on_damage == OnDamage::KeepPrefix {
        valid = search_for_second_copy(medium);
    }
    // Only where a copy belongs: the other layout's place is in the ring, which may hold anything.
    let second = match valid {
        Some((header, _)) => header.second_slot(),
        None => second_slots(medium)[0],
    };
    let slots = [Slot::FIRST, second];
    let versions = slots.map(|slot| slot.lies_in(medium).then(|| slot.version(medium))?);
    for (slot, version) in slots.into_iter().zip(versions) {
        let Some(found) = version.filter(|&version| version > NEWEST_VERSION) else {
            continue;
        };
        // One flipped bit in one copy's version must not put the records out of reach.
        let salvaged =
            on_damage == OnDamage::KeepPrefix && valid.is_some() && !slot.is_whole(medium);
        if !salvaged {
            let supported = NEWEST_VERSION;
            return Err(Error::NewerVersion { found, supported });
        }
    }
    match valid {
        Some((header, _)) if header.capacity_bytes > found_bytes => {
            Err(cut_short(header.capacity_bytes))
        }
        Some(found) => Ok(found),
        // An interrupted creation leaves at most one slot with the magic and no valid header.
        None if versions.iter().all(Option::is_some) => Err(Error::CorruptHeader),
        None => Err(Error::NotALog),
    }
}

/// The first valid copy, and where it is.
pub(super) fn first_valid(medium: &impl Medium) -> Option<(Header, Slot)> {
    let read = |slot: Slot| Some((slot.read(medium)?, slot));
    read(Slot::FIRST).or_else(|| second_slots(medium).into_iter().find_map(read))
}

/// Where the second copy may be when the first is not valid, the likeliest place first.
fn second_slots(medium: &impl Medium) -> Vec<Slot> {
    let (size_bytes, version) = (medium.size_bytes(), Slot::FIRST.version(medium));
    let possible = Layout::Apart.min_capacity_bytes()..=size_bytes;
    // The file may have been extended, so what is left of the first copy goes before its size.
    let claimed_bytes = (version.is_some() && !possible.is_empty())
        .then(|| Slot::FIRST.capacity_bytes(medium))
        .flatten();
    let mut slots: Vec<_> = (claimed_bytes.into_iter().chain([size_bytes]))
        .filter(|capacity_bytes| possible.contains(capacity_bytes))
        .map(|capacity_bytes| Slot(Layout::Apart.second_copy(capacity_bytes)))
        .collect();
    let rank = if version == Some(1) { 0 } else { slots.len() };
    slots.insert(rank, Slot(Layout::Adjacent.second_copy(size_bytes)));
    slots
}

/// The second copy of a log that has lost its first block, and whose file was also extended. The
/// last one counts, since any other is in the ring.
fn search_for_second_copy(medium: &impl Medium) -> Option<(Header, Slot)> {
    let end = medium.size_bytes() / LINE_BYTES * LINE_BYTES;
    let mut from = Layout::Apart.min_capacity_bytes() - LINE_BYTES;
    let (magic, mut last) = (first_word(2)..=first_word(2), None);
    while from < end
        && let Some(offset) = medium.find_word(from, end - from, &magic)
    {
        if offset.is_multiple_of(LINE_BYTES) {
            let slot = Slot(offset);
            last = slot.read(medium).map(|header| (header, slot)).or(last);
        }
        from = offset + WORD_BYTES;
    }
    last
}
