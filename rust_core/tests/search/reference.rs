//! A brute-force model of persistency that shares no code or method with the emulator.
//!
//! It keeps a flat list of events. An image is made from a *set* of stores that have landed, and
//! every subset is tried against the rules.

use std::collections::BTreeSet;

use pmwal::Model;

pub const SIZE: usize = 128;

pub type Bytes = [u8; SIZE];

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// `after` is the whole aligned word at `word` once the store is made.
    Store {
        thread: u32,
        word: usize,
        after: [u8; 8],
        cached: bool,
    },
    WeakFlush {
        thread: u32,
        line: usize,
    },
    Clflush {
        line: usize,
    },
    Fence {
        thread: u32,
    },
    Ack(u64),
    /// The process died: its threads never fence again.
    Restart,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub model: Model,
    pub start: Bytes,
    pub events: Vec<Event>,
}

impl Reference {
    pub fn new(model: Model, start: Bytes) -> Self {
        Self {
            model,
            start,
            events: Vec::new(),
        }
    }

    pub fn until(&self, events: usize) -> Self {
        Self {
            events: self.events[..events].to_vec(),
            ..*self
        }
    }

    pub fn acks(&self, from: usize) -> impl Iterator<Item = u64> {
        self.events[from..].iter().filter_map(|event| match event {
            Event::Ack(value) => Some(*value),
            _ => None,
        })
    }

    pub fn image(&self, has_landed: impl Fn(usize) -> bool) -> Bytes {
        let mut image = self.start;
        for (index, event) in self.events.iter().enumerate() {
            if let (Event::Store { word, after, .. }, true) = (event, has_landed(index)) {
                image[*word..word + 8].copy_from_slice(after);
            }
        }
        image
    }

    pub fn visible(&self) -> Bytes {
        self.image(|_| true)
    }

    pub fn store(&mut self, thread: u32, offset: usize, data: &[u8], cached: bool) {
        let mut memory = self.visible();
        memory[offset..offset + data.len()].copy_from_slice(data);
        for word in (offset / 8 * 8..offset + data.len()).step_by(8) {
            let after = memory[word..word + 8].try_into().unwrap();
            self.events.push(Event::Store {
                thread,
                word,
                after,
                cached,
            });
        }
    }

    fn is_fenced(&self, by: u32, after: usize) -> bool {
        let mut same_process = self.events[after..]
            .iter()
            .take_while(|e| !matches!(e, Event::Restart));
        same_process.any(|event| matches!(event, Event::Fence { thread } if *thread == by))
    }

    pub fn must_land(&self, index: usize) -> bool {
        let Event::Store {
            thread,
            word,
            cached,
            ..
        } = self.events[index]
        else {
            return true;
        };
        if !cached {
            return self.is_fenced(thread, index);
        }
        self.model == Model::Eadr
            || (index..self.events.len()).any(|later| match self.events[later] {
                Event::Clflush { line } => line == word / 64,
                Event::WeakFlush { thread, line } => {
                    line == word / 64 && self.is_fenced(thread, later)
                }
                _ => false,
            })
    }

    /// Whether the model lets store `later` land only if store `earlier` has.
    fn is_ordered(&self, earlier: usize, later: usize) -> bool {
        match (self.events[earlier], self.events[later]) {
            (
                Event::Store {
                    word: a,
                    cached: true,
                    ..
                },
                Event::Store {
                    word: b,
                    cached: true,
                    ..
                },
            ) => self.model == Model::Line && a / 64 == b / 64,
            _ => false,
        }
    }

    pub fn crash_images(&self) -> BTreeSet<Bytes> {
        let free = Vec::from_iter((0..self.events.len()).filter(|&index| !self.must_land(index)));
        let mut images = BTreeSet::new();
        for subset in 0u32..1 << free.len() {
            let is_in = |position: usize| subset >> position & 1 == 1;
            let skips_one = |later| {
                is_in(later)
                    && (0..later).any(|e| !is_in(e) && self.is_ordered(free[e], free[later]))
            };
            if !(0..free.len()).any(skips_one) {
                images.insert(
                    self.image(|index| free.iter().position(|&f| f == index).is_none_or(is_in)),
                );
            }
        }
        images
    }
}
