//! The lazy search, `crash_images` and the brute-force reference, on seeded random programs.

use std::collections::BTreeSet;

use pmwal::explore::{Check, Failure};
use pmwal::{Medium, Model, Region, checksum};

use crate::reference::{Bytes, Event, Reference, SIZE};
use crate::script::{Memory, SeededRng, Step};

/// What was acknowledged before a crash, and a digest of what recovery then read.
pub type Sightings = BTreeSet<(Vec<u64>, u64)>;

pub fn program(rng: &mut SeededRng, max_steps: usize) -> Vec<Step> {
    let first = Step::Store {
        thread: 0,
        offset: 56,
        data: vec![1; 8],
        cached: true,
    };
    let steps = 1 + rng.below(max_steps);
    [first]
        .into_iter()
        .chain((0..steps).map(|_| rng.write()))
        .collect()
}

pub fn whole(mem: &Region) -> Bytes {
    let mut image = [0; SIZE];
    mem.load(0, &mut image);
    image
}

#[test]
fn the_search_the_iterator_and_brute_force_find_the_same_images() {
    for seed in 0..2000 {
        let script = program(&mut SeededRng::new(seed), 9);
        for &model in Model::ALL {
            let (mut region, mut reference) =
                (Region::new(SIZE, model), Reference::new(model, [0; SIZE]));
            for step in &script {
                assert_eq!(region.step(step, 0), reference.step(step, 0));
                let expected = reference.crash_images();
                let mut images = Vec::from_iter(region.crash_images());
                images.sort();
                assert!(
                    images.iter().eq(&expected),
                    "seed {seed} under {model}: {script:?}"
                );
                assert!(expected.contains(&whole(&region.crash(seed))));
            }

            let mut expected = BTreeSet::new();
            for events in 0..=reference.events.len() {
                let then = reference.until(events);
                expected.extend(
                    then.crash_images()
                        .into_iter()
                        .map(|image| (then.acks(0).count(), image)),
                );
            }
            let mut searched = BTreeSet::new();
            let report = Check::new(SIZE).model(model).run(
                |mem| Ok(_ = mem.clone().run(&script)),
                |mem, acked| Ok(_ = searched.insert((acked.len(), whole(mem)))),
            );
            let report = report.unwrap();
            assert_eq!(searched, expected, "seed {seed} under {model}: {script:?}");
            let images = report.images.to_u128().unwrap();
            assert!(
                report.exhaustive
                    && (expected.len() as u128..=report.runs.into()).contains(&images)
            );
        }
    }
}

struct BruteForce<'a> {
    recovery: &'a [Step],
    process_crashes: bool,
    seen: Sightings,
    visited: BTreeSet<(Vec<u64>, Bytes, usize)>,
}

impl BruteForce<'_> {
    /// Crashes after every event from `first` on, in every way.
    fn crash(&mut self, memory: &Reference, first: usize, acked: &[u64], crashes: usize) {
        for events in first..=memory.events.len() {
            let mut then = memory.until(events);
            let acked = Vec::from_iter(acked.iter().copied().chain(then.acks(first)));
            for image in then.crash_images() {
                if self.visited.insert((acked.clone(), image, crashes)) {
                    self.recover(Reference::new(memory.model, image), &acked, crashes - 1);
                }
            }
            if self.process_crashes {
                then.events.push(Event::Restart);
                self.recover(then, &acked, crashes - 1);
            }
        }
    }

    fn recover(&mut self, mut memory: Reference, acked: &[u64], crashes: usize) {
        let first = memory.events.len();
        self.seen
            .insert((acked.to_vec(), memory.run(self.recovery)));
        if crashes > 0 {
            self.crash(&memory, first, acked, crashes);
        }
    }
}

pub fn recovery(rng: &mut SeededRng, steps: usize) -> Vec<Step> {
    let step = |_| {
        if rng.below(2) == 0 {
            rng.read()
        } else {
            rng.write()
        }
    };
    (0..steps).map(step).collect()
}

/// All that `recovery` can see after crashes of `script`.
pub fn brute_force(
    model: Model,
    script: &[Step],
    recovery: &[Step],
    crashes: usize,
    process_crashes: bool,
) -> Sightings {
    let mut reference = Reference::new(model, [0; SIZE]);
    reference.run(script);
    let (seen, visited) = Default::default();
    let mut search = BruteForce {
        recovery,
        process_crashes,
        seen,
        visited,
    };
    search.crash(&reference, 0, &[], crashes);
    search.seen
}

fn agree_through(crashes: usize, seeds: u64, max_steps: usize) {
    for seed in 0..seeds {
        let mut rng = SeededRng::new(seed);
        let script = program(&mut rng, max_steps);
        let recovery = recovery(&mut rng, max_steps);
        let process_crashes = crashes > 1 && seed % 2 == 0;
        for &model in Model::ALL {
            let context = format!("seed {seed} under {model}: {script:?}, then {recovery:?}");
            let expected = brute_force(model, &script, &recovery, crashes, process_crashes);
            let check = Check::new(SIZE)
                .model(model)
                .crashes(crashes)
                .process_crashes(process_crashes);
            let run = |mem: &Region| Ok(_ = mem.clone().run(&script));
            let mut seen = Sightings::new();
            let report = check.run(run, |mem, acked| {
                Ok(_ = seen.insert((acked.to_vec(), mem.clone().run(&recovery))))
            });
            assert!(report.unwrap().exhaustive);
            assert_eq!(seen, expected, "{context}");

            // Any one of these outcomes, if it were wrong, must be found and made concrete.
            let wrong = seen.iter().nth(rng.below(seen.len())).unwrap();
            let verdict = check.run(run, |mem, acked| {
                let digest = mem.clone().run(&recovery);
                if (acked, digest) == (&wrong.0, wrong.1) {
                    Err("wrong".into())
                } else {
                    Ok(())
                }
            });
            assert!(
                matches!(verdict, Err(Failure::Violation(_))),
                "{context}: {verdict:?}"
            );
        }
    }
}

#[test]
fn a_recovery_that_reads_little_sees_all_that_brute_force_shows_it() {
    agree_through(1, 1000, 7);
}

#[test]
fn undecided_words_stay_open_through_a_second_crash() {
    agree_through(2, 500, 5);
}

#[test]
fn undecided_words_stay_open_through_a_third_crash() {
    agree_through(3, 100, 4);
}

const BODY: usize = 40;
const BODY_BYTES: usize = 36;

/// Writes a body in pieces and its checksum, in any order, with flushes or without.
fn sealed_write(rng: &mut SeededRng) -> Vec<Step> {
    let body = Vec::from_iter(
        (0..5)
            .flat_map(|_| [rng.below(3) as u8; 8])
            .take(BODY_BYTES),
    );
    let (cut, cached) = (4 + 4 * rng.below(8), rng.below(2) == 0);
    let store = |offset, data: &[u8]| Step::Store {
        thread: 0,
        offset,
        data: data.to_vec(),
        cached,
    };
    let sum = checksum(&body, 7).to_le_bytes();
    let mut steps = vec![
        store(BODY, &body[..cut]),
        store(BODY + cut, &body[cut..]),
        store(0, &sum),
    ];
    steps.swap(0, rng.below(3));
    steps.swap(1, 1 + rng.below(2));
    if rng.below(2) == 0 {
        steps.extend([0, 64].map(|offset| Step::Clwb { thread: 0, offset }));
        steps.push(Step::Fence { thread: 0 });
    }
    steps.push(Step::Ack);
    steps
}

#[test]
fn the_checksum_read_finds_every_valid_body_that_plain_loads_find() {
    let mut runs = [0, 0];
    for seed in 0..300 {
        let mut rng = SeededRng::new(seed);
        let (first, second) = (sealed_write(&mut rng), sealed_write(&mut rng));
        let model = Model::ALL[seed as usize % 3];
        let crashes = 1 + seed as usize % 2;
        let program = if crashes == 1 {
            [&first[..], &second].concat()
        } else {
            first
        };
        let [lazy, plain] = [0, 1].map(|loads| {
            let mut seen = BTreeSet::new();
            let recover = |mem: &Region, acked: &[u64]| {
                let body = || {
                    mem.clone().step(
                        &Step::Load {
                            offset: BODY,
                            len: BODY_BYTES,
                        },
                        0,
                    )
                };
                let sum = if loads == 1 {
                    checksum(&body(), 7)
                } else {
                    mem.checksum(BODY, BODY_BYTES, 7)
                };
                let valid = mem.equals(0, &sum.to_le_bytes()).then(body);
                // Half of the seeds go on to read from a torn body.
                let peek = Step::Load {
                    offset: BODY + seed as usize % 9 * 4,
                    len: 8,
                };
                let peeked = (seed % 4 < 2).then(|| mem.clone().step(&peek, 0));
                Ok(_ = seen.insert((acked.len(), valid, peeked)))
            };
            let report = Check::new(SIZE)
                .model(model)
                .crashes(crashes)
                .run_and_resume(
                    |mem| Ok(_ = mem.clone().run(&program)),
                    recover,
                    |mem, ()| Ok(_ = mem.clone().run(&second)),
                );
            let report = report.unwrap();
            assert!(report.all_states);
            runs[loads] += report.runs;
            seen
        });
        assert_eq!(lazy, plain, "seed {seed} under {model}");
    }
    assert!(runs[0] < runs[1], "{runs:?}");
}

#[test]
fn load_checked_over_several_ranges_shows_recovery_what_plain_loads_show_it() {
    for seed in 0..300 {
        let mut rng = SeededRng::new(seed);
        let (first, second) = (sealed_write(&mut rng), sealed_write(&mut rng));
        let model = Model::ALL[seed as usize % 3];
        // Out of order, and with a gap inside a word or none.
        let gap = rng.below(2) * 2;
        let ranges = [(BODY, 10), (BODY + 10 + gap, BODY_BYTES - 10 - gap), (0, 8)];
        // Besides the real sum, a weak one that some tears pass.
        let valid = |bytes: &[u8]| {
            let (body, sum) = bytes.split_at(bytes.len() - 8);
            checksum(body, 7).to_le_bytes() == sum || checksum(bytes, seed).is_multiple_of(16)
        };
        let [lazy, plain] = [true, false].map(|is_lazy| {
            let mut seen = BTreeSet::new();
            let recover = |mem: &Region, acked: &[u64]| {
                let load = |(offset, len)| mem.clone().step(&Step::Load { offset, len }, 0);
                let read = |valid: &dyn Fn(&[u8]) -> bool| match is_lazy {
                    true => mem.load_checked(&ranges, &mut |bytes| valid(bytes)),
                    false => Some(ranges.map(load).concat()).filter(|bytes| valid(bytes)),
                };
                let bytes = read(&valid);
                let again = (seed % 4 == 0).then(|| read(&|bytes| bytes[0] == bytes[20] + 1));
                let peeked = (seed % 4 == 1).then(|| load((BODY + seed as usize % 9 * 4, 8)));
                Ok(_ = seen.insert((acked.len(), bytes, again, peeked)))
            };
            let report = Check::new(SIZE).model(model).crashes(2).run_and_resume(
                |mem| Ok(_ = mem.clone().run(&first)),
                recover,
                |mem, ()| Ok(_ = mem.clone().run(&second)),
            );
            let report = report.unwrap();
            assert!(report.all_states);
            (seen, report.assumptions.is_empty())
        });
        let is_exact = lazy.1;
        assert!(lazy.0.is_subset(&plain.0), "seed {seed} under {model}");
        assert!(!is_exact || lazy.0 == plain.0, "seed {seed} under {model}");
    }
}
