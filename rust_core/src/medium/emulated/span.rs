//! The bytes that one checksum covers: a range, or several.

use std::borrow::Cow;
use std::ops::Range;

use super::image::{Image, overlap, word_from, word_mask};
use crate::medium::WORD_BYTES;

/// Ranges in ascending order, with gaps between them. Its *content* is their bytes, joined.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    // Apart from the rest, so that one range allocates nothing.
    first: Range<usize>,
    rest: Vec<Range<usize>>,
}

impl From<Range<usize>> for Span {
    fn from(first: Range<usize>) -> Self {
        let rest = Vec::new();
        Self { first, rest }
    }
}

impl Span {
    /// The bytes that lie in any of `ranges`.
    pub fn covering(ranges: &[Range<usize>]) -> Self {
        let mut rest = Vec::from_iter(ranges.iter().filter(|range| !range.is_empty()).cloned());
        rest.sort_unstable_by_key(|range| range.start);
        rest.dedup_by(|later, earlier| {
            let joins = later.start <= earlier.end;
            if joins {
                earlier.end = earlier.end.max(later.end);
            }
            joins
        });
        let first = if rest.is_empty() {
            0..0
        } else {
            rest.remove(0)
        };
        Self { first, rest }
    }

    pub fn ranges(&self) -> impl Iterator<Item = &Range<usize>> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    /// Each range, with the place of its bytes in the content.
    pub fn pieces(&self) -> impl Iterator<Item = (&Range<usize>, Range<usize>)> {
        self.ranges().scan(0, |start, range| {
            *start += range.len();
            Some((range, *start - range.len()..*start))
        })
    }

    /// How many bytes of the content lie before `offset`.
    pub fn position(&self, offset: usize) -> usize {
        self.ranges().map(|r| overlap(r, &(0..offset)).len()).sum()
    }

    pub fn touches(&self, other: &Range<usize>) -> bool {
        self.ranges().any(|range| !overlap(range, other).is_empty())
    }

    pub fn shares_a_word_with(&self, other: &Range<usize>) -> bool {
        let start = other.start - other.start % WORD_BYTES;
        self.touches(&(start..other.end.next_multiple_of(WORD_BYTES)))
    }

    fn pieces_in(&self, word: usize) -> impl Iterator<Item = (&Range<usize>, Range<usize>)> {
        self.pieces()
            .filter(move |(range, _)| range.start < word + WORD_BYTES && word < range.end)
    }

    /// The bits of the aligned word at `word` that lie in the span.
    pub fn mask(&self, word: usize) -> u64 {
        if self.rest.is_empty() {
            return word_mask(word, &self.first);
        }
        (self.pieces_in(word)).fold(0, |mask, (range, _)| mask | word_mask(word, range))
    }

    /// What `content` puts in the aligned word at `word`; zero elsewhere.
    pub fn part(&self, word: usize, content: &[u8]) -> u64 {
        if self.rest.is_empty() {
            return word_from(word, self.first.start, content);
        }
        self.pieces_in(word).fold(0, |part, (range, place)| {
            part | word_from(word, range.start, &content[place])
        })
    }

    pub fn content<'i>(&self, image: &'i Image) -> Cow<'i, [u8]> {
        let mut content = image.bytes(self.first.clone());
        for range in &self.rest {
            (content.to_mut()).extend_from_slice(&image.bytes(range.clone()));
        }
        content
    }

    /// Copies into `content` the part of `data`, which lies at `offset`, that is in the span.
    pub fn paste(&self, content: &mut [u8], offset: usize, data: &[u8]) {
        for (range, place) in self.pieces() {
            let part = overlap(range, &(offset..offset + data.len()));
            if !part.is_empty() {
                content[place][part.start - range.start..part.end - range.start]
                    .copy_from_slice(&data[part.start - offset..part.end - offset]);
            }
        }
    }
}
