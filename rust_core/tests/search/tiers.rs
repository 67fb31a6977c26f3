//! The tiers against the brute-force reference, on seeded random programs.

use std::collections::BTreeSet;

use pmwal::explore::{Check, Failure};
use pmwal::internal::only_tiers;
use pmwal::{Medium, Model, Region};

use crate::agreement::{Sightings, brute_force, program, recovery, whole};
use crate::reference::{Bytes, Event, Reference, SIZE};
use crate::script::{Memory, SeededRng, Step};

/// The images of the tiers of one stray, and of two stores beside none and all,
/// worked out from the list of events.
fn first_tiers(then: &Reference, stores: &[BTreeSet<usize>]) -> BTreeSet<Bytes> {
    let pending = BTreeSet::from_iter((0..then.events.len()).filter(|&i| !then.must_land(i)));
    let offset = |index: usize| match then.events[index] {
        Event::Store { word, .. } => word,
        _ => unreachable!("only stores are pending"),
    };
    let such = |test: &dyn Fn(usize) -> bool| -> BTreeSet<usize> {
        pending.iter().copied().filter(|&i| test(i)).collect()
    };
    let mut strays = stores.to_vec();
    strays.push(BTreeSet::new());
    strays.extend([0, 1].map(|line| such(&|i| offset(i) / 64 == line)));
    let mut images = BTreeSet::new();
    for (a, b) in stores
        .iter()
        .flat_map(|a| stores.iter().map(move |b| (a, b)))
    {
        let is_in_pair = |i| a.contains(&i) || b.contains(&i);
        images.insert(then.image(|i| !pending.contains(&i) || is_in_pair(i)));
        images.insert(then.image(|i| !pending.contains(&i) || !is_in_pair(i)));
    }
    let ends = stores.iter().filter_map(|store| store.first().copied());
    for end in ends.chain([usize::MAX]) {
        let prefix = such(&|i| i < end);
        let mut sets = Vec::new();
        for stray in &strays {
            sets.extend([&prefix - stray, &prefix | stray]);
        }
        for &word in &pending {
            sets.push(&prefix - &such(&|i| offset(i) == offset(word) && i >= word));
            sets.push(&prefix | &BTreeSet::from([word]));
            sets.push(such(&|i| i < word));
        }
        for set in sets {
            images.insert(then.image(|i| !pending.contains(&i) || set.contains(&i)));
        }
    }
    images
}

#[test]
fn the_first_tiers_hold_each_prefix_with_one_stray_and_nothing_else() {
    for seed in 0..500 {
        let script = program(&mut SeededRng::new(seed), 9);
        let (mut reference, mut stores) = (Reference::new(Model::Word, [0; SIZE]), Vec::new());
        for step in &script {
            let before = reference.events.len();
            reference.step(step, 0);
            let is_store = |&i: &usize| matches!(reference.events[i], Event::Store { .. });
            stores.push(BTreeSet::from_iter(
                (before..reference.events.len()).filter(is_store),
            ));
        }
        // A last acknowledgement sets the crash at the end apart from the others.
        let (mut seen, acks) = (BTreeSet::new(), reference.acks(0).count());
        let report = only_tiers(Check::new(SIZE), 1).run(
            |mem| Ok(_ = mem.clone().run(&[&script[..], &[Step::Ack]].concat())),
            |mem, acked| Ok(seen.extend(Some(whole(mem)).filter(|_| acked.len() > acks))),
        );
        assert_eq!(
            report.unwrap().bound,
            "every prefix of the pending stores; beside each, 1 store, line or word lost or \
             surviving alone; beside none and all, 2 stores lost or \
             surviving alone"
        );
        assert_eq!(
            seen,
            first_tiers(&reference, &stores),
            "seed {seed}: {script:?}"
        );
    }
}

#[test]
fn all_the_tiers_together_show_recovery_what_brute_force_shows_it() {
    for seed in 0..300 {
        let mut rng = SeededRng::new(seed);
        let crashes = 1 + seed as usize % 2;
        let (script, recovery) = (program(&mut rng, 5 - crashes), recovery(&mut rng, 4));
        let process_crashes = crashes > 1 && seed % 4 == 1;
        for &model in Model::ALL {
            let context = format!("seed {seed} under {model}: {script:?}, then {recovery:?}");
            let check = Check::new(SIZE).model(model).crashes(crashes);
            let check = only_tiers(check.process_crashes(process_crashes), 4);
            let run = |mem: &Region| Ok(_ = mem.clone().run(&script));
            let mut seen = Sightings::new();
            let report = check.run(run, |mem, acked| {
                Ok(_ = seen.insert((acked.to_vec(), mem.clone().run(&recovery))))
            });
            report.unwrap();
            let expected = brute_force(model, &script, &recovery, crashes, process_crashes);
            assert_eq!(seen, expected, "{context}");

            let wrong = seen.iter().nth(rng.below(seen.len())).unwrap();
            let verdict = check.run(run, |mem, acked| {
                match (acked, mem.clone().run(&recovery)) == (&wrong.0, wrong.1) {
                    true => Err("wrong".into()),
                    false => Ok(()),
                }
            });
            let is_found = matches!(verdict, Err(Failure::Violation(_)));
            assert!(is_found, "{context}: {verdict:?}");
        }
    }
}

#[test]
fn one_wrong_state_among_2_to_the_512_is_found_with_any_seed() {
    let mut wrong = [1; 4096];
    wrong[1000..1008].fill(0);
    for seed in 0..4 {
        let check = Check::new(4096).seed(seed).max_runs(3000);
        let verdict = check.run(
            |mem| Ok(mem.store(0, &[1; 4096])),
            |mem, _| {
                let mut image = [0; 4096];
                mem.load(0, &mut image);
                if image == wrong {
                    Err("wrong".into())
                } else {
                    Ok(())
                }
            },
        );
        let Err(Failure::Violation(violation)) = verdict else {
            panic!("{verdict:?}");
        };
        assert_eq!(violation.lost_words(), [1000]);
    }
}
