//! Memory as a running program sees it, when a crash has left some words undecided.
//!
//! A read decides only as much as its answer reveals. Where there are several answers, the run's
//! [`Path`] picks one, and the members of the line's [`Contents`] that disagree are dropped.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use num_bigint::BigUint;

use super::contents::{Contents, by_word, keep_distinct};
use super::count::Product;
use super::image::{Image, LINE_WORDS, line_of, overlap, word_from, word_mask, word_of};
use super::machine::Machine;
use super::path::Path;
use super::span::Span;
use crate::medium::{LINE_BYTES, WORD_BYTES};

#[derive(Clone)]
struct OpenLine {
    offset: usize,
    contents: Arc<Contents>,
    /// A bit for each word that has been stored to since: loads no longer see the crash's value.
    hidden: u8,
}

/// A word whose value a load cannot know yet.
#[derive(Clone, Copy)]
pub(crate) struct OpenWord {
    index: usize,
    pub offset: usize,
}

#[derive(Clone, Default)]
pub(crate) struct View {
    /// The newest image that the lines still allow, so a decided range can be read from it.
    pub image: Image,
    lines: Vec<OpenLine>,
    /// What is known beyond the lines. No two of these share a word.
    pub torn: Vec<Torn>,
}

impl View {
    pub fn of(machine: &Machine) -> Self {
        let open_line = |(&offset, contents): (&usize, &Arc<Contents>)| OpenLine {
            offset,
            contents: Arc::clone(contents),
            hidden: (machine.dirty.get(&offset).into_iter().flatten())
                .fold(0, |hidden, store| hidden | 1 << store.word),
        };
        Self {
            image: machine.visible(),
            lines: machine.undecided.iter().map(open_line).collect(),
            torn: Vec::new(),
        }
    }

    /// `start`, the machine that this view was made of, less what the reads have ruled out.
    /// Facts about torn ranges count only once they are [split](Self::split_torn).
    pub fn narrow(&self, start: &Machine) -> Machine {
        let mut machine = start.clone();
        for line in &self.lines {
            (machine.durable).set_line(line.offset, line.contents.newest());
            (machine.undecided).insert(line.offset, Arc::clone(&line.contents));
        }
        machine
    }

    /// How many images are still possible.
    pub fn images(&self) -> BigUint {
        let mut product = Product::one();
        (self.lines.iter()).for_each(|line| line.contents.count_into(&mut product));
        (self.torn.iter()).fold(product.finish(), |images, torn| torn.discount(self, images))
    }

    fn first_line(&self, offset: usize) -> usize {
        (self.lines).partition_point(|line| line.offset < line_of(offset))
    }

    /// The open words that a range touches, in order.
    pub fn open_words(&self, range: Range<usize>) -> impl Iterator<Item = OpenWord> {
        let mut from = range.start;
        std::iter::from_fn(move || {
            let word = self.next_open(from..range.end)?;
            from = word.offset + WORD_BYTES;
            Some(word)
        })
    }

    /// The open words that a span touches, in order.
    pub fn open_words_of(&self, span: &Span) -> Vec<OpenWord> {
        let mut words = Vec::new();
        (span.ranges()).for_each(|range| words.extend(self.open_words(range.clone())));
        words.dedup_by_key(|word| word.offset);
        words
    }

    fn next_open(&self, range: Range<usize>) -> Option<OpenWord> {
        if range.is_empty() {
            return None;
        }
        let first = self.first_line(range.start);
        for (index, line) in (first..).zip(&self.lines[first..]) {
            if line.offset >= range.end {
                break;
            }
            let skipped = range.start.saturating_sub(line.offset) / WORD_BYTES;
            let open = line.contents.open_words() & !line.hidden & (u8::MAX << skipped);
            if open != 0 {
                let offset = line.offset + open.trailing_zeros() as usize * WORD_BYTES;
                return (offset < range.end).then_some(OpenWord { index, offset });
            }
        }
        None
    }

    pub fn values(&self, word: OpenWord) -> impl Iterator<Item = u64> {
        self.lines[word.index].contents.values(word_of(word.offset))
    }

    /// Decides what `question` answers for a word, and returns that answer.
    pub fn ask(&mut self, path: &mut Path, word: OpenWord, question: impl Fn(u64) -> u64) -> u64 {
        let first = question(self.values(word).next().expect("every word has a value"));
        if self.values(word).all(|value| question(value) == first) {
            return first;
        }
        self.split_torn(path, &(word.offset..word.offset + WORD_BYTES));
        let mut answers: Vec<u64> = self.values(word).map(&question).collect();
        keep_distinct(&mut answers, |&answer| answer);
        let answer = answers[path.choose(answers.len())];
        self.restrict(word, |value| question(value) == answer);
        answer
    }

    /// Keeps the values of a word that pass `keep`. At least one must.
    pub fn restrict(&mut self, word: OpenWord, keep: impl Fn(u64) -> bool) {
        let newest_stays = self.values(word).next().is_some_and(&keep);
        let contents = Arc::make_mut(&mut self.lines[word.index].contents);
        contents.restrict(word_of(word.offset), keep);
        if !newest_stays {
            self.show_newest(word.index);
        }
    }

    fn show_newest(&mut self, index: usize) {
        let line = &self.lines[index];
        let (newest, seen) = (line.contents.newest(), self.image.line(line.offset));
        let pick = |word: usize| [newest[word], seen[word]][usize::from(line.hidden >> word & 1)];
        self.image.set_line(line.offset, std::array::from_fn(pick));
    }

    /// Whether a word is free of the others in its line.
    pub fn is_independent(&self, word: OpenWord) -> bool {
        self.lines[word.index].contents.has_one_case()
    }

    /// Whether the value of one word may limit those of the other.
    pub fn depend(&self, a: OpenWord, b: OpenWord) -> bool {
        a.index == b.index && !self.is_independent(a)
    }

    /// The values that words of one line may have together, newest first, up to `limit` of them.
    pub fn joint_values(&self, words: &[OpenWord], limit: usize) -> Vec<Vec<u64>> {
        let mut all = Vec::new();
        for case in self.lines[words[0].index].contents.cases() {
            let is_wanted = |word: u8| words.iter().any(|w| word_of(w.offset) == word.into());
            let mut choices = vec![Vec::new()];
            for values in by_word(case).filter(|values| is_wanted(values[0].word)) {
                let longer = choices.iter().flat_map(|choice: &Vec<u64>| {
                    values.iter().map(|c| [&choice[..], &[c.value]].concat())
                });
                choices = longer.take(limit).collect();
            }
            all.append(&mut choices);
        }
        all.truncate(limit);
        all
    }

    /// Decides that independent words hold their parts of `content`, as they may.
    pub fn assign(&mut self, words: &[OpenWord], span: &Span, content: &[u8]) {
        for words in words.chunk_by(|a, b| a.index == b.index) {
            let mut wanted = [(0, 0); LINE_WORDS];
            for &OpenWord { offset: at, .. } in words {
                wanted[word_of(at)] = (span.mask(at), span.part(at, content));
            }
            let contents = Arc::make_mut(&mut self.lines[words[0].index].contents);
            contents.restrict_each(|word, value| value & wanted[word].0 == wanted[word].1);
            self.show_newest(words[0].index);
        }
    }

    /// Turns each fact that a range is torn, if it has a word in `range`, into candidates of words.
    pub fn split_torn(&mut self, path: &mut Path, range: &Range<usize>) {
        while let Some(index) = self
            .torn
            .iter()
            .position(|torn| torn.span.shares_a_word_with(range))
        {
            self.torn.remove(index).split(self, path);
        }
    }

    /// Decides every byte of a range. Returns how many independent choices that took.
    pub fn decide(&mut self, path: &mut Path, range: Range<usize>) -> u32 {
        let (mut from, mut choices, mut last_line) = (range.start, 0, None);
        while let Some(word) = self.next_open(from..range.end) {
            let mask = word_mask(word.offset, &range);
            let is_free = self.is_independent(word) || last_line != Some(word.index);
            let before = path.position();
            self.ask(path, word, |value| value & mask);
            choices += u32::from(is_free && path.position() > before);
            (from, last_line) = (word.offset + WORD_BYTES, Some(word.index));
        }
        choices
    }

    /// Decides every word, also those that later stores hide from loads.
    pub fn decide_all(&mut self, path: &mut Path) {
        for index in 0..self.lines.len() {
            for word in 0..LINE_WORDS {
                let offset = self.lines[index].offset + word * WORD_BYTES;
                self.ask(path, OpenWord { index, offset }, |value| value);
            }
        }
    }

    /// Whether each word at `offset`, taken alone, may hold its part of `content`.
    pub fn may_hold(&self, offset: usize, content: &[u8]) -> bool {
        let range = offset..offset + content.len();
        let is_same = |part: Range<usize>| {
            part.is_empty()
                || *self.image.bytes(part.clone())
                    == content[part.start - offset..part.end - offset]
        };
        let mut from = offset;
        let lines = &self.lines[self.first_line(offset)..];
        for line in lines.iter().take_while(|line| line.offset < range.end) {
            let part = overlap(&(line.offset..line.offset + LINE_BYTES), &range);
            if is_same(part.clone()) {
                continue;
            }
            let (seen, mut wanted) = (self.image.line(line.offset), [(0, 0); LINE_WORDS]);
            let mut differs = 0u8;
            for word in word_of(part.start)..=word_of(part.end - 1) {
                let at = line.offset + word * WORD_BYTES;
                wanted[word] = (word_mask(at, &range), word_from(at, offset, content));
                differs |= u8::from(seen[word] & wanted[word].0 != wanted[word].1) << word;
            }
            let matches = |word: usize, value: u64| value & wanted[word].0 == wanted[word].1;
            let possible = line.contents.words_with(matches) & !line.hidden;
            if differs & !possible != 0 || !is_same(from..part.start) {
                return false;
            }
            from = part.end;
        }
        is_same(from..range.end)
    }

    /// [`may_hold`](Self::may_hold) for a span, two of whose ranges may lie in one word.
    pub fn may_hold_in(&self, span: &Span, content: &[u8]) -> bool {
        let fits = |word: OpenWord| {
            let (mask, part) = (span.mask(word.offset), span.part(word.offset, content));
            self.values(word).any(|value| value & mask == part)
        };
        span.pieces().all(|(range, place)| {
            let first_word = self.next_open(range.start..range.end.min(range.start + 1));
            (place.start == 0 || first_word.is_none_or(fits))
                && self.may_hold(range.start, &content[place])
        })
    }

    pub fn equals(&mut self, path: &mut Path, offset: usize, expected: &[u8]) -> bool {
        if !self.may_hold(offset, expected) {
            return false;
        }
        let range = offset..offset + expected.len();
        let mut from = offset;
        while let Some(word) = self.next_open(from..range.end) {
            let mask = word_mask(word.offset, &range);
            let wanted = word_from(word.offset, offset, expected);
            path.note(wanted);
            if self.ask(path, word, |value| u64::from(value & mask == wanted)) == 0 {
                return false;
            }
            from = word.offset + WORD_BYTES;
        }
        // Under `line`, one word's answer may have decided a later one the other way.
        from == offset || *self.image.bytes(range) == *expected
    }

    pub fn find_word(
        &mut self,
        path: &mut Path,
        mut range: Range<usize>,
        values: &RangeInclusive<u64>,
    ) -> Option<usize> {
        let matches = |value: u64| u64::from(values.contains(&value));
        while let Some(word) = self.next_open(range.clone()) {
            if let Some(hit) = self.image.find_word(range.start..word.offset, values) {
                return Some(hit);
            }
            path.note(*values.start());
            path.note(*values.end());
            if self.ask(path, word, matches) == 1 {
                return Some(word.offset);
            }
            range.start = word.offset + WORD_BYTES;
        }
        self.image.find_word(range, values)
    }

    pub fn store(&mut self, path: &mut Path, offset: usize, data: &[u8]) {
        let range = offset..offset + data.len();
        // A store to part of a word makes a new value out of the rest, so it reads the rest.
        for edge in [range.start, range.end - 1] {
            if let Some(word) = self.next_open(edge..edge + 1) {
                let kept = !word_mask(word.offset, &range);
                self.ask(path, word, |value| value & kept);
            }
        }
        for torn in &mut self.torn {
            torn.is_overwritten |= torn.span.shares_a_word_with(&range);
        }
        let first = self.first_line(offset);
        for line in (self.lines[first..].iter_mut()).take_while(|line| line.offset < range.end) {
            let part = overlap(&(line.offset..line.offset + LINE_BYTES), &range);
            for word in word_of(part.start)..=word_of(part.end - 1) {
                line.hidden |= 1 << word;
            }
        }
        self.image.write(offset, data);
    }
}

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
