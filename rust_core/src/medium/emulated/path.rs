//! The decisions of one run, and the way from one run to the next.

use std::sync::Arc;

use crate::rng::SeededRng;

#[derive(Clone, Copy, Debug)]
struct Decision {
    taken: usize,
    options: usize,
    /// A digest of all that the run had done before it. A deterministic run repeats it.
    fingerprint: u64,
}

/// How a sampled run chooses. Most bugs need nearly all stores to survive, or nearly none, which
/// fair coins would never give. So each run is biased one way, by a random amount.
#[derive(Clone, Debug)]
pub(crate) struct Bias {
    rng: SeededRng,
    to_oldest: bool,
    stray_one_in: usize,
}

impl Bias {
    pub fn new(seed: u64) -> Self {
        let mut rng = SeededRng::new(seed);
        Self {
            to_oldest: rng.below(3) == 0,
            stray_one_in: [1, 1, 1, 1, 4, 16, 64, 512][rng.below(8)],
            rng,
        }
    }

    /// One of `options`, of which the first is the newest.
    pub fn choose(&mut self, options: usize) -> usize {
        if self.rng.below(self.stray_one_in) == 0 {
            self.rng.below(options)
        } else if self.to_oldest {
            options - 1
        } else {
            0
        }
    }
}

/// A depth-first walk of a tree that is known only by running the program again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Path {
    decisions: Vec<Decision>,
    position: usize,
    fingerprint: u64,
    diverged: bool,
    bias: Option<Box<Bias>>,
    /// The valid contents that each `load_checked` found, with the number of decisions before it.
    findings: Vec<(usize, Arc<Vec<Vec<u8>>>)>,
    recalled: usize,
}

impl Path {
    pub fn random(seed: u64) -> Self {
        Self {
            bias: Some(Box::new(Bias::new(seed))),
            ..Self::default()
        }
    }

    /// Adds something that the run did to its fingerprint.
    pub fn note(&mut self, fact: u64) {
        self.fingerprint = mix(self.fingerprint, fact);
    }

    /// What an earlier run [remembered](Self::remember) at this point, if one came by it.
    pub fn recall(&mut self) -> Option<Arc<Vec<Vec<u8>>>> {
        let (position, contents) = self.findings.get(self.recalled)?;
        self.diverged |= *position != self.position;
        self.recalled += 1;
        Some(Arc::clone(contents))
    }

    /// Keeps what was dear to find, and might not be found the same way again.
    pub fn remember(&mut self, contents: Arc<Vec<Vec<u8>>>) {
        self.findings.push((self.position, contents));
        self.recalled += 1;
    }

    /// Notes that the run has contradicted itself.
    pub fn diverge(&mut self) {
        self.diverged = true;
    }

    /// How many decisions this run has made.
    pub fn position(&self) -> usize {
        self.position
    }

    pub fn choose(&mut self, options: usize) -> usize {
        if options == 1 {
            return 0;
        }
        if self.position == self.decisions.len() {
            self.decisions.push(Decision {
                taken: self.bias.as_mut().map_or(0, |l| l.choose(options)),
                options,
                fingerprint: self.fingerprint,
            });
        }
        let decision = self.decisions[self.position];
        self.position += 1;
        self.diverged |= decision.options != options || decision.fingerprint != self.fingerprint;
        decision.taken.min(options - 1)
    }

    /// Whether the finished run failed to repeat the steps of the one before it.
    pub fn diverged(&self) -> bool {
        self.diverged || self.position < self.decisions.len()
    }

    /// A digest of the choices, which tells two runs from one state apart.
    pub fn digest(&self) -> u64 {
        (self.decisions.iter()).fold(0, |digest, decision| mix(digest, decision.taken as u64))
    }

    /// Prepares the next run, or returns false if every branch has been taken.
    pub fn advance(&mut self) -> bool {
        (self.position, self.fingerprint, self.recalled) = (0, 0, 0);
        while let Some(last) = self.decisions.last_mut() {
            last.taken += 1;
            if last.taken < last.options {
                let kept = self.decisions.len();
                self.findings.retain(|&(position, _)| position < kept);
                return true;
            }
            self.decisions.pop();
        }
        false
    }
}

fn mix(digest: u64, value: u64) -> u64 {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    (digest.rotate_left(29) ^ value.wrapping_add(1)).wrapping_mul(GOLDEN_RATIO)
}
