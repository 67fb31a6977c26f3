//! Making a log on a medium, and opening one after a close or a crash.

use std::io;
use std::ops::Range;

use super::find::{find_header, first_valid};
use super::header::{Header, Slot};
use super::options::{OnDamage, Options};
use super::ring::Layout;
use super::scan::{Ending, scan};
use super::state::Wal;
use crate::medium::LINE_BYTES;
use crate::{Error, Medium, Result};

impl<M: Medium> Wal<M> {
    /// Makes an empty log that fills `medium`, in place of whatever it held.
    ///
    /// If a crash interrupts this, opening gives an empty log or whatever it gave before.
    pub fn create_on(medium: M, options: impl Into<Options>) -> Result<Self> {
        let (options, capacity_bytes) = (options.into(), medium.size_bytes());
        let layout = options.layout(capacity_bytes)?;
        // The ring is not cleared: nothing in it passes a checksum with the new salt.
        let salt = medium.salt().map_err(failed)?;
        let header = Header::empty(layout, capacity_bytes, salt, options.label);
        write_first_header(&medium, &header).map_err(failed)?;
        Ok(Self::new(medium, header, options.policy))
    }

    /// Opens the log on `medium`, and recovers it. Every record that it then holds is durable.
    ///
    /// Damage to committed data is [`Error::Corrupt`], and changes nothing.
    pub fn open_on(medium: M, options: impl Into<Options>) -> Result<Self> {
        Self::recover(medium, options.into(), OnDamage::Refuse)
    }

    /// Like [`open_on`](Self::open_on), but on damage it keeps the records before it, and **drops
    /// the rest for good**.
    pub fn salvage_on(medium: M, options: impl Into<Options>) -> Result<Self> {
        Self::recover(medium, options.into(), OnDamage::KeepPrefix)
    }

    pub(super) fn recover(medium: M, options: Options, on_damage: OnDamage) -> Result<Self> {
        let (old, slot) = find_header(&medium, on_damage)?;
        require_match(&options, &old)?;
        let found = scan(&medium, &old);
        if let (Ending::Corrupt(lsn), OnDamage::Refuse) = (found.ending, on_damage) {
            return Err(Error::Corrupt { lsn });
        }
        let ring = old.ring();
        let unconfirmed_bytes = (found.end_lsn - found.confirmed_lsn) as usize;
        let records = ring
            .pieces(ring.locate(found.confirmed_lsn), unconfirmed_bytes)
            .map(|(offset, part)| offset..offset + part.len());
        secure(&medium, old.layout, records, slot).map_err(failed)?;
        // Only a salvage that keeps nothing can end inside a block: where the log started.
        let end_lsn = ring.round_to_batch(found.end_lsn);
        let is_empty = found.end_lsn == old.start_lsn;
        // The new epoch disowns all that lies past the end. Otherwise a retried append could
        // complete a torn record, and bring back the dropped records after it.
        let header = Header {
            epoch: old.epoch.wrapping_add(1),
            start_lsn: if is_empty { end_lsn } else { old.start_lsn },
            committed_lsn: end_lsn,
            closed: false,
            ..old
        };
        let first = old.slot_other_than(slot);
        header.write(&medium, first).map_err(failed)?;
        Ok(Self::new(medium, header, options.policy))
    }
}

/// Refuses a log that is not what the options ask for.
pub(super) fn require_match(options: &Options, header: &Header) -> Result<()> {
    header.require_label(options.label)?;
    if options.whole_blocks && header.layout != Layout::WholeBlocks {
        let cause = "this log was not created with whole blocks, and cannot be changed to them";
        return Err(Error::InvalidArgument(cause.to_owned()));
    }
    Ok(())
}

/// Writes a new log's header, so that a crash leaves that log or whatever the medium held.
fn write_first_header(medium: &impl Medium, new: &Header) -> io::Result<()> {
    let second = new.second_slot();
    let Some((old, in_use)) = first_valid(medium) else {
        // The magic must not reach a second slot while the first is torn: that reads as damage.
        let has_magic = second.version(medium).is_some();
        return new.write(medium, if has_magic { second } else { Slot::FIRST });
    };
    secure(medium, old.layout, [], in_use)?;
    let old_second = old.second_slot();
    if old_second == second || !old_second.lies_in(medium) {
        // The old copy that opening would use goes last, or a crash could leave no valid copy, or
        // an older one.
        return new.write(medium, new.slot_other_than(in_use));
    }
    // The second copy moves. The old one stands in while the first slot is torn.
    if in_use == Slot::FIRST {
        old_second.write(medium, &old.encode())?;
    }
    // Inside the old log the new second copy could overwrite a record, so there it goes last.
    // Beyond it, it goes first: a torn first slot may already lead to it.
    let is_inside = second.0 < old.capacity_bytes;
    new.write(medium, if is_inside { Slot::FIRST } else { second })?;
    // Left in the ring, the old copy would be taken for the header if both new ones were damaged.
    old_second.write(medium, &[0; LINE_BYTES])
}

/// Makes durable the records and the header that were found. After a crash of the process alone
/// they may only be in a cache.
///
/// Records are stored again, because a flush does not reach a dead thread's non-temporal stores, and
/// a sync skips a page that the kernel gave up on after a failed write. What must never be rewritten
/// is only flushed: records in whole blocks, and in version 2 the header, which may be the last
/// valid copy. Neither is ever streamed, and a file's cached pages of them are dropped on opening.
fn secure(
    medium: &impl Medium,
    layout: Layout,
    records: impl IntoIterator<Item = Range<usize>>,
    slot: Slot,
) -> io::Result<()> {
    let records = (records.into_iter()).map(|range| (range, layout != Layout::WholeBlocks));
    let header = (slot.0..slot.0 + LINE_BYTES, layout == Layout::Adjacent);
    let mut buffer = [0; 4096];
    for (range, rewrite) in records.chain([header]) {
        if !rewrite {
            medium.flush(range.start, range.len())?;
            continue;
        }
        for offset in range.clone().step_by(buffer.len()) {
            let len = buffer.len().min(range.end - offset);
            medium.load(offset, &mut buffer[..len]);
            medium.ntstore(offset, &buffer[..len]);
        }
    }
    // Without this fence a power cut can keep the new header and lose the records that it calls
    // committed, or tear one slot while the other is not yet durable.
    medium.fence()
}

fn failed(error: io::Error) -> Error {
    let cause = error.to_string();
    Error::Failed { cause }
}
