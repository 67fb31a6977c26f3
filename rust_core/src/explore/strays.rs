//! The images of one power cut that a [tier](super::tier) holds.

use std::ops::{ControlFlow, Range};

use super::tier::{Grain, Tier};
use crate::medium::emulated::image::{Image, LINE_WORDS, line_of};
use crate::medium::emulated::machine::{Machine, Pending};
use crate::medium::emulated::trace::Trace;
use crate::{LINE_BYTES, Model};

/// Pending stores that are lost from a prefix, or that survive after it.
#[derive(Clone)]
struct Stray {
    grain: Grain,
    lines: Range<usize>,
    word: Option<u8>,
    /// All before the end of the prefix, or all after it.
    clocks: Range<u64>,
}

impl Stray {
    fn holds(&self, line: usize, store: &Pending) -> bool {
        self.clocks.contains(&store.clock)
            && self.lines.contains(&line)
            && self.word.is_none_or(|word| word == store.word)
    }
}

/// One image of a tier.
pub(crate) struct Cut<'a> {
    pub image: &'a Image,
    pub strays: usize,
    /// Whether one of the strays has the tier's own grain.
    pub has_grain: bool,
}

/// The stores that a power cut may lose, less those to words that none of them changes.
pub(crate) struct InFlight<'m> {
    machine: &'m Machine,
    /// Each word of each store with its line, oldest first.
    words: Vec<(usize, Pending)>,
    stores: Vec<Stray>,
}

impl<'m> InFlight<'m> {
    /// `machine` has nothing undecided, and `traces` say which words make one store. A word
    /// from before them counts as a store of its own.
    pub fn new(machine: &'m Machine, traces: &[&Trace]) -> Self {
        let mut words = Vec::new();
        for (&line, stores) in &machine.dirty {
            let old = machine.durable.line(line);
            let mut changes = [false; LINE_WORDS];
            for store in stores {
                changes[usize::from(store.word)] |= store.value != old[usize::from(store.word)];
            }
            let changing = stores.iter().filter(|s| changes[usize::from(s.word)]);
            words.extend(changing.map(|&store| (line, store)));
        }
        words.sort_unstable_by_key(|(_, store)| store.clock);

        let mut stores: Vec<Stray> = Vec::new();
        for (line, word) in &words {
            if stores
                .last()
                .is_some_and(|s| s.clocks.contains(&word.clock))
            {
                continue;
            }
            // A later trace starts at the crash that cut an earlier one short.
            let op = traces.iter().rev().find_map(|trace| {
                let op = trace.next_step(word.clock);
                op.filter(|op| op.clock <= word.clock)
            });
            let (lines, clocks) = match op {
                Some(op) => {
                    let starts = traces.iter().filter_map(|trace| trace.ops.first());
                    let cut_short = starts.map(|first| first.clock).find(|&at| at > op.clock);
                    let end = op.end_clock().min(cut_short.unwrap_or(u64::MAX));
                    (line_of(op.range.start)..op.range.end, op.clock..end)
                }
                None => (*line..line + LINE_BYTES, word.clock..word.clock + 1),
            };
            stores.push(Stray {
                grain: Grain::Store,
                lines,
                word: None,
                clocks,
            });
        }
        Self {
            machine,
            words,
            stores,
        }
    }

    /// Visits the images that have a number of strays in `strays`, of the tier's grain or coarser.
    pub fn visit<B>(
        &self,
        tier: Tier,
        strays: Range<usize>,
        visit: &mut dyn FnMut(Cut<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let mut image = self.machine.durable.clone();
        let mut words = self.words.iter().peekable();
        for kept in 0..=self.stores.len() {
            let end = (self.stores.get(kept)).map_or(u64::MAX, |next| next.clocks.start);
            while let Some((line, store)) = words.next_if(|(_, store)| store.clock < end) {
                image.set_word(store.offset(*line), store.value);
                // A store that is cut short is one stray of the finest grain.
                let is_inside = words.peek().is_some_and(|(_, next)| next.clock < end);
                if is_inside && tier.grain == Grain::Word && strays.contains(&1) {
                    visit(Cut {
                        image: &image,
                        strays: 1,
                        has_grain: true,
                    })?;
                }
            }
            let may_stray = !tier.at_ends || kept == 0 || kept == self.stores.len();
            let choices = match may_stray && strays.end > 1 {
                true => self.strays(end, tier.grain),
                false => Vec::new(),
            };
            let prefix = Prefix {
                machine: self.machine,
                end,
                grain: tier.grain,
            };
            for count in strays.clone() {
                prefix.choose(&image, &choices, &mut Vec::new(), count, visit)?;
            }
        }
        ControlFlow::Continue(())
    }

    /// All that can stray from the prefix that ends at the clock `end`.
    fn strays(&self, end: u64, grain: Grain) -> Vec<Stray> {
        let mut strays = self.stores.clone();
        if grain >= Grain::Line {
            let sides = self.words.iter().map(|(line, s)| (*line, s.clock >= end));
            let mut sides = Vec::from_iter(sides);
            sides.sort_unstable();
            sides.dedup();
            strays.extend(sides.into_iter().map(|(line, survives)| Stray {
                grain: Grain::Line,
                lines: line..line + LINE_BYTES,
                word: None,
                clocks: if survives { end..u64::MAX } else { 0..end },
            }));
        }
        if grain == Grain::Word {
            // A word that loses one store loses the later ones too.
            strays.extend(self.words.iter().map(|&(line, store)| Stray {
                grain,
                lines: line..line + LINE_BYTES,
                word: Some(store.word),
                clocks: store.clock..if store.clock < end {
                    end
                } else {
                    store.clock + 1
                },
            }));
        }
        strays
    }
}

/// The stores before the clock `end`.
struct Prefix<'m> {
    machine: &'m Machine,
    end: u64,
    grain: Grain,
}

impl Prefix<'_> {
    /// Adds `more` of `choices` to the strays that were `chosen`, in every way.
    fn choose<'s, B>(
        &self,
        image: &Image,
        choices: &'s [Stray],
        chosen: &mut Vec<&'s Stray>,
        more: usize,
        visit: &mut dyn FnMut(Cut<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        if more == 0 {
            return visit(Cut {
                image,
                strays: chosen.len(),
                has_grain: chosen.iter().any(|stray| stray.grain == self.grain),
            });
        }
        let mut next = image.clone();
        for (index, stray) in choices.iter().enumerate() {
            chosen.push(stray);
            let lines = self.machine.dirty.range(stray.lines.clone());
            for (&line, stores) in lines.clone() {
                next.set_line(line, self.line(line, stores, chosen));
            }
            self.choose(&next, &choices[index + 1..], chosen, more - 1, visit)?;
            lines.for_each(|(&line, _)| next.set_line(line, image.line(line)));
            chosen.pop();
        }
        ControlFlow::Continue(())
    }

    /// What a line holds. Under `line`, a cached store that is lost takes the line's later ones
    /// with it, and one that survives brings the earlier ones.
    fn line(&self, line: usize, stores: &[Pending], strays: &[&Stray]) -> [u64; LINE_WORDS] {
        let strays = |store: &Pending| strays.iter().any(|stray| stray.holds(line, store));
        let is_ordered = |store: &Pending| store.cached && self.machine.model == Model::Line;
        let mut ordered_end = self.end;
        for store in stores.iter().filter(|s| is_ordered(s) && strays(s)) {
            ordered_end = match store.clock < self.end {
                true => ordered_end.min(store.clock),
                false => store.clock + 1,
            };
        }
        let mut words = self.machine.durable.line(line);
        for store in stores {
            let lands = match is_ordered(store) {
                true => store.clock < ordered_end,
                false => (store.clock < self.end) != strays(store),
            };
            if lands {
                words[usize::from(store.word)] = store.value;
            }
        }
        words
    }
}
