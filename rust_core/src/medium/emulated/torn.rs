//! The fact that a checksummed range holds none of a few contents.

use num_bigint::BigUint;

use super::count::Product;
use super::path::Path;
use super::span::Span;
use super::view::{OpenWord, View};

/// "This range is torn", kept as one fact for as long as recovery asks no more about it.
///
/// The torn contents of a range are all but a few, which no choice of candidates for each word can
/// express. They do split into such choices, one for each word at which a content first leaves
/// every held one. That multiplies the runs by the length of the range, so it is put off.
///
/// The open words of a range have none of its held contents. They lie in lines of one case, and
/// nothing has narrowed them since.
#[derive(Clone)]
pub(crate) struct Torn {
    pub span: Span,
    /// Whether a store has changed the range since. The fact is then only about what the crash left.
    pub is_overwritten: bool,
    words: Vec<OpenWord>,
    /// For each held content, its part of each word.
    held: Vec<Vec<u64>>,
}

impl Torn {
    /// `held` are distinct contents that `words`, the open words of the range, may have.
    pub fn new(span: &Span, words: Vec<OpenWord>, held: &[&Vec<u8>]) -> Self {
        let parts = |content: &&Vec<u8>| parts_of(span, &words, content).collect();
        Self {
            span: span.clone(),
            is_overwritten: false,
            held: held.iter().map(parts).collect(),
            words,
        }
    }

    /// Whether it is about what loads now see in `span`.
    pub fn describes(&self, span: &Span) -> bool {
        !self.is_overwritten && self.span == *span
    }

    /// Whether `content` is one of those that the range is known not to have.
    pub fn rules_out(&self, content: &[u8]) -> bool {
        let parts = || parts_of(&self.span, &self.words, content);
        (self.held.iter()).any(|held| parts().eq(held.iter().copied()))
    }

    /// The values of a word, as far as they lie in the range.
    fn parts(&self, view: &View, position: usize) -> impl Iterator<Item = u64> {
        let mask = self.span.mask(self.words[position].offset);
        view.values(self.words[position])
            .map(move |value| value & mask)
    }

    /// `images`, which counts the words of the range as free, less those with a held content.
    pub fn discount(&self, view: &View, images: BigUint) -> BigUint {
        let mut all = Product::one();
        let mut held = Vec::from_iter(self.held.iter().map(|_| 1u64));
        for position in 0..self.words.len() {
            let (mut count, is_edge) = (0, self.span.mask(self.words[position].offset) != u64::MAX);
            self.parts(view, position).for_each(|_| count += 1);
            all.times(count);
            // Several values can have the same part only in a word that sticks out of the range.
            for (ways, content) in held.iter_mut().zip(&self.held).filter(|_| is_edge) {
                let same = self
                    .parts(view, position)
                    .filter(|&part| part == content[position]);
                *ways *= same.count() as u64;
            }
        }
        let all = all.finish();
        images / &all * (all - held.iter().sum::<u64>())
    }

    /// Decides at which word the range first leaves every held content.
    pub fn split(&self, view: &mut View, path: &mut Path) {
        let rivals = |content: usize, position: usize| {
            let prefix = &self.held[content][..position];
            (0..self.held.len()).filter(move |&other| self.held[other].starts_with(prefix))
        };
        let leaves = |content, position: usize, part: u64| {
            rivals(content, position).all(|rival| self.held[rival][position] != part)
        };
        // The latest content and the last word come first: they lose the least.
        let mut exits = Vec::new();
        for content in (0..self.held.len()).rev() {
            for position in (0..self.words.len()).rev() {
                let is_new_prefix = rivals(content, position).next_back() == Some(content);
                if is_new_prefix
                    && self
                        .parts(view, position)
                        .any(|p| leaves(content, position, p))
                {
                    exits.push((content, position));
                }
            }
        }
        let (content, exit) = exits[path.choose(exits.len())];
        for (position, &word) in self.words.iter().enumerate().take(exit + 1) {
            let mask = self.span.mask(word.offset);
            view.restrict(word, |value| match position == exit {
                true => leaves(content, position, value & mask),
                false => value & mask == self.held[content][position],
            });
        }
    }
}

fn parts_of(span: &Span, words: &[OpenWord], content: &[u8]) -> impl Iterator<Item = u64> {
    words.iter().map(|word| span.part(word.offset, content))
}
