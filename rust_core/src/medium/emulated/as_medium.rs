//! The emulator as a [`Medium`].

use std::convert::Infallible;
use std::io;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use super::checked::Asked;
use super::region::Region;
use super::trace::Kind;
use crate::medium::{Durability, Medium, Valid, WORD_BYTES, checksum};

impl Medium for Region {
    fn size_bytes(&self) -> usize {
        self.window.len()
    }

    fn load(&self, offset: usize, into: &mut [u8]) {
        let mut step = self.begin_read(offset, into.len());
        step.run.load(step.range.clone(), into);
    }

    fn store(&self, offset: usize, data: &[u8]) {
        self.apply(
            Kind::Store,
            offset,
            data.len(),
            data,
            Some(Location::caller()),
        );
    }

    fn ntstore(&self, offset: usize, data: &[u8]) {
        self.apply(
            Kind::NtStore,
            offset,
            data.len(),
            data,
            Some(Location::caller()),
        );
    }

    fn flush(&self, offset: usize, len: usize) -> io::Result<()> {
        self.apply(Kind::Flush, offset, len, &[], Some(Location::caller()));
        self.check_live()
    }

    fn fence(&self) -> io::Result<()> {
        self.sfence();
        self.check_live()
    }

    fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
        let mut step = self.begin_read(offset, len);
        step.run.checksum(step.range.clone(), seed)
    }

    fn load_checked(&self, ranges: &[(usize, usize)], valid: &mut Valid<'_>) -> Option<Vec<u8>> {
        let Ok(bytes) = self.try_load_checked::<Infallible>(ranges, &mut |bytes, asked| {
            Ok(match asked {
                Asked::OnTrial => catch_unwind(AssertUnwindSafe(|| valid(bytes))).unwrap_or(true),
                Asked::ForReal => valid(bytes),
            })
        });
        bytes
    }

    fn equals(&self, offset: usize, expected: &[u8]) -> bool {
        let mut step = self.begin_read(offset, expected.len());
        let run = &mut *step.run;
        run.view.equals(&mut run.path, step.range.start, expected)
    }

    fn find_word(&self, offset: usize, len: usize, values: &RangeInclusive<u64>) -> Option<usize> {
        assert!(
            (offset | len).is_multiple_of(WORD_BYTES),
            "find_word needs whole, aligned words"
        );
        let mut step = self.begin_read(offset, len);
        let run = &mut *step.run;
        let hit = run
            .view
            .find_word(&mut run.path, step.range.clone(), values);
        hit.map(|offset| offset - self.window.start)
    }

    fn salt(&self) -> io::Result<u64> {
        // The clock runs on through crashes, so no earlier structure here was salted at this one.
        let history = [self.clock(), self.window.start as u64].map(u64::to_le_bytes);
        Ok(checksum(history.as_flattened(), self.shared.lineage))
    }

    fn durability(&self) -> Durability {
        Durability::Emulated
    }
}
