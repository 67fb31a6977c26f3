//! A pointer to a medium is a medium, so that a log can borrow one, or hold one of unknown type.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Durability, Medium, Valid};

macro_rules! forward {
    ($pointer:ty) => {
        impl<M: Medium + ?Sized> Medium for $pointer {
            fn size_bytes(&self) -> usize {
                (**self).size_bytes()
            }

            fn load(&self, offset: usize, into: &mut [u8]) {
                (**self).load(offset, into);
            }

            fn store(&self, offset: usize, data: &[u8]) {
                (**self).store(offset, data);
            }

            fn ntstore(&self, offset: usize, data: &[u8]) {
                (**self).ntstore(offset, data);
            }

            fn flush(&self, offset: usize, len: usize) -> io::Result<()> {
                (**self).flush(offset, len)
            }

            fn fence(&self) -> io::Result<()> {
                (**self).fence()
            }

            fn persist(&self, offset: usize, len: usize) -> io::Result<()> {
                (**self).persist(offset, len)
            }

            fn checksum(&self, offset: usize, len: usize, seed: u64) -> u64 {
                (**self).checksum(offset, len, seed)
            }

            fn load_checked(
                &self,
                ranges: &[(usize, usize)],
                valid: &mut Valid<'_>,
            ) -> Option<Vec<u8>> {
                (**self).load_checked(ranges, valid)
            }

            fn equals(&self, offset: usize, expected: &[u8]) -> bool {
                (**self).equals(offset, expected)
            }

            fn find_word(
                &self,
                offset: usize,
                len: usize,
                values: &RangeInclusive<u64>,
            ) -> Option<usize> {
                (**self).find_word(offset, len, values)
            }

            fn salt(&self) -> io::Result<u64> {
                (**self).salt()
            }

            fn durability(&self) -> Durability {
                (**self).durability()
            }
        }
    };
}

forward!(&M);
forward!(Box<M>);
forward!(Arc<M>);
