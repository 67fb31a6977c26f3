//! Making a log on a medium, and opening one after a close or a crash.

use std::io;
use std::ops::Range;

use super::header::{Header, MIN_CAPACITY_BYTES, Slot};
use super::options::{OnDamage, Options};
use super::ring::Ring;
use super::scan::{Ending, scan};
use super::state::Wal;
use crate::medium::LINE_BYTES;
use crate::{Error, Medium, Result};

impl<M: Medium> Wal<M> {
    /// Makes an empty log that fills `medium`, in place of whatever it held.
    ///
    /// If a crash interrupts this, opening gives an empty log or whatever it gave before.
    pub fn create_on(medium: M, options: impl Into<Options>) -> Result<Self> {
        let Options { policy, label, .. } = options.into();
        require_capacity(medium.size_bytes())?;
        // The ring is not cleared: nothing in it passes a checksum with the new salt.
        let header = Header::empty(medium.size_bytes(), medium.salt().map_err(failed)?, label);
        // The old copy that opening would use goes last, or a crash could leave no valid copy, or
        // an older one. With none, the magic must not reach a second slot while the first is torn.
        let first = match Header::first_valid(&medium) {
            Some((_, slot)) => {
                secure(&medium, [], slot).map_err(failed)?;
                slot.other()
            }
            None if Slot::Second.version(&medium).is_some() => Slot::Second,
            None => Slot::First,
        };
        header.write(&medium, first).map_err(failed)?;
        Ok(Self::new(medium, header, policy))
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
        let (old, slot) = Header::find(&medium, on_damage)?;
        old.require_label(options.label)?;
        let found = scan(&medium, &old);
        if let (Ending::Corrupt(lsn), OnDamage::Refuse) = (found.ending, on_damage) {
            return Err(Error::Corrupt { lsn });
        }
        let ring = Ring::new(old.capacity_bytes);
        let unconfirmed_bytes = (found.end_lsn - found.confirmed_lsn) as usize;
        let records = ring
            .pieces(ring.locate(found.confirmed_lsn), unconfirmed_bytes)
            .map(|(offset, part)| offset..offset + part.len());
        secure(&medium, records, slot).map_err(failed)?;
        // The new epoch disowns all that lies past the end. Otherwise a retried append could
        // complete a torn record, and bring back the dropped records after it.
        let header = Header {
            epoch: old.epoch.wrapping_add(1),
            committed_lsn: found.end_lsn,
            closed: false,
            ..old
        };
        header.write(&medium, slot.other()).map_err(failed)?;
        Ok(Self::new(medium, header, options.policy))
    }
}

/// Makes durable the records and the header that were found. After a crash of the process alone
/// they may only be in a cache.
///
/// The bytes are stored again, because a flush does not reach a dead thread's non-temporal stores,
/// and `msync` skips a page that the kernel gave up on after a failed write.
fn secure(
    medium: &impl Medium,
    records: impl IntoIterator<Item = Range<usize>>,
    slot: Slot,
) -> io::Result<()> {
    let header_line = slot as usize..slot as usize + LINE_BYTES;
    let mut buffer = [0; 4096];
    for range in records.into_iter().chain([header_line]) {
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

pub(super) fn require_capacity(capacity_bytes: usize) -> Result<()> {
    if capacity_bytes < MIN_CAPACITY_BYTES {
        return Err(Error::InvalidArgument(format!(
            "a log needs at least {MIN_CAPACITY_BYTES} bytes, and this one would have {capacity_bytes}"
        )));
    }
    Ok(())
}

fn failed(error: io::Error) -> Error {
    let cause = error.to_string();
    Error::Failed { cause }
}
