//! Random programs that run both on the emulator and on the reference.

use pmwal::{Medium, Region, checksum};
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};

use crate::reference::{Event, Reference};

pub struct SeededRng(ChaCha8Rng);

impl SeededRng {
    pub fn new(seed: u64) -> Self {
        Self(ChaCha8Rng::seed_from_u64(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u32() as usize % bound
    }

    /// Few places and few values, so that stores often collide. Two words border on the other line.
    fn word(&mut self) -> usize {
        [40, 48, 56, 64, 72][self.below(5)]
    }

    fn bytes(&mut self) -> (usize, Vec<u8>) {
        let (shift, len) = [(0, 8), (0, 8), (0, 8), (0, 16), (4, 4), (0, 2), (4, 8)][self.below(7)];
        (self.word() + shift, vec![self.below(3) as u8; len])
    }

    pub fn write(&mut self) -> Step {
        let thread = self.below(4) as u32 / 3;
        match self.below(14) {
            kind @ 0..7 => {
                let (offset, data) = self.bytes();
                Step::Store {
                    thread,
                    offset,
                    data,
                    cached: kind < 5,
                }
            }
            7..9 => Step::Clwb {
                thread,
                offset: self.word(),
            },
            9 => Step::Clflush {
                offset: self.word(),
            },
            10..12 => Step::Fence { thread },
            12 => Step::Cas {
                thread,
                offset: self.word(),
                old: self.below(2) as u8,
            },
            _ => Step::Ack,
        }
    }

    pub fn read(&mut self) -> Step {
        let (offset, data) = self.bytes();
        match self.below(7) {
            0..3 => Step::Load {
                offset,
                len: data.len(),
            },
            3..5 => Step::Equals { offset, data },
            5 => Step::FindTag {
                offset: self.word(),
                tag: data[0],
            },
            _ => Step::SkipIfOdd,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Store {
        thread: u32,
        offset: usize,
        data: Vec<u8>,
        cached: bool,
    },
    Clwb {
        thread: u32,
        offset: usize,
    },
    Clflush {
        offset: usize,
    },
    Fence {
        thread: u32,
    },
    Cas {
        thread: u32,
        offset: usize,
        old: u8,
    },
    /// Acknowledges a digest of all answers so far, so that later runs show what this one saw.
    Ack,
    Load {
        offset: usize,
        len: usize,
    },
    Equals {
        offset: usize,
        data: Vec<u8>,
    },
    FindTag {
        offset: usize,
        tag: u8,
    },
    /// Makes the path through the script depend on the answers.
    SkipIfOdd,
}

const TAG_SPAN: usize = 24;
const SWAPPED_IN: [u8; 8] = [2; 8];

pub trait Memory {
    /// Runs one step, and returns what it read.
    fn step(&mut self, step: &Step, digest: u64) -> Vec<u8>;

    /// Runs a script, and returns a digest of all that it read.
    fn run(&mut self, script: &[Step]) -> u64 {
        let (mut digest, mut steps) = (0, script.iter());
        while let Some(step) = steps.next() {
            if matches!(step, Step::SkipIfOdd) && digest % 2 == 1 {
                steps.next();
            }
            digest = checksum(&self.step(step, digest), digest);
        }
        digest
    }
}

impl Memory for Region {
    fn step(&mut self, step: &Step, digest: u64) -> Vec<u8> {
        match *step {
            Step::Store {
                thread,
                offset,
                ref data,
                cached: true,
            } => self.thread(thread).store(offset, data),
            Step::Store {
                thread,
                offset,
                ref data,
                ..
            } => self.thread(thread).ntstore(offset, data),
            Step::Clwb { thread, offset } => self.thread(thread).clwb(offset),
            Step::Clflush { offset } => self.clflush(offset),
            Step::Fence { thread } => self.thread(thread).sfence(),
            Step::Ack => self.ack(digest),
            Step::SkipIfOdd => {}
            Step::Cas {
                thread,
                offset,
                old,
            } => {
                let [old, new] = [[old; 8], SWAPPED_IN].map(u64::from_le_bytes);
                return vec![self.thread(thread).cas(offset, old, new).into()];
            }
            Step::Load { offset, len } => {
                let mut bytes = vec![0; len];
                self.load(offset, &mut bytes);
                return bytes;
            }
            Step::Equals { offset, ref data } => return vec![self.equals(offset, data).into()],
            Step::FindTag { offset, tag } => {
                let low = u64::from(u32::from_le_bytes([tag; 4])) << 32;
                let hit = self.find_word(offset, TAG_SPAN, &(low..=low | u64::from(u32::MAX)));
                return Vec::from_iter(hit.map(|hit| hit as u8));
            }
        }
        Vec::new()
    }
}

impl Memory for Reference {
    fn step(&mut self, step: &Step, digest: u64) -> Vec<u8> {
        let memory = self.visible();
        match *step {
            Step::Store {
                thread,
                offset,
                ref data,
                cached,
            } => self.store(thread, offset, data, cached),
            Step::Clwb { thread, offset } => self.events.push(Event::WeakFlush {
                thread,
                line: offset / 64,
            }),
            Step::Clflush { offset } => self.events.push(Event::Clflush { line: offset / 64 }),
            Step::Fence { thread } => self.events.push(Event::Fence { thread }),
            Step::Ack => self.events.push(Event::Ack(digest)),
            Step::SkipIfOdd => {}
            Step::Cas {
                thread,
                offset,
                old,
            } => {
                let swaps = memory[offset..offset + 8] == [old; 8];
                if swaps {
                    self.events.push(Event::Fence { thread });
                    self.store(thread, offset, &SWAPPED_IN, true);
                }
                return vec![swaps.into()];
            }
            Step::Load { offset, len } => return memory[offset..offset + len].to_vec(),
            Step::Equals { offset, ref data } => {
                return vec![memory[offset..].starts_with(data).into()];
            }
            Step::FindTag { offset, tag } => {
                let hit = (offset..offset + TAG_SPAN)
                    .step_by(8)
                    .find(|at| memory[at + 4..at + 8] == [tag; 4]);
                return Vec::from_iter(hit.map(|hit| hit as u8));
            }
        }
        Vec::new()
    }
}
