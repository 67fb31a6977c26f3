//! The tiers of the search: sets of crash states, from the likeliest to show a fault to the least.
//!
//! Real faults need few stores out of order. So a tier starts from a *prefix* of the pending stores,
//! and lets a few stores, lines or words be *strays*: lost from the prefix, or surviving after it.
//! The strays are counted over all the crashes of a history together.

/// How much one stray takes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Grain {
    Store,
    Line,
    Word,
}

/// The states with exactly `strays` strays, of which the finest has this `grain`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tier {
    pub strays: usize,
    pub grain: Grain,
    /// Whether strays go only with the prefixes that keep none or all of the stores.
    pub at_ends: bool,
}

impl Tier {
    const fn new(strays: usize, grain: Grain, at_ends: bool) -> Self {
        Self {
            strays,
            grain,
            at_ends,
        }
    }

    /// Every tier, roughly by size: there are about as many prefixes as stores to choose a stray from.
    pub fn all() -> impl Iterator<Item = Self> {
        let first = [
            Self::new(0, Grain::Store, false),
            Self::new(1, Grain::Store, true),
        ];
        first.into_iter().chain((1..).flat_map(|strays| {
            [
                Self::new(strays, Grain::Line, true),
                Self::new(strays, Grain::Word, true),
                Self::new(strays, Grain::Store, false),
                Self::new(strays + 1, Grain::Store, true),
                Self::new(strays, Grain::Line, false),
                Self::new(strays, Grain::Word, false),
            ]
        }))
    }

    /// The tiers up to the last that has `max_strays`.
    pub fn up_to(max_strays: usize) -> impl Iterator<Item = Self> {
        Self::all().take_while(move |&tier| tier != Self::new(max_strays + 1, Grain::Line, true))
    }

    /// What this tier lets stray, and if wanted the finer tier of one stray less.
    fn strays_text(self, with_smaller: bool) -> String {
        let up_to = |strays: usize, grain: Grain| match strays {
            1 => ["1 store", "1 store or line", "1 store, line or word"][grain as usize].to_owned(),
            _ => {
                let units = ["stores", "stores or lines", "stores, lines or words"];
                format!("{strays} {}", units[grain as usize])
            }
        };
        let largest = up_to(self.strays, self.grain);
        match with_smaller && self.strays > 1 && self.grain != Grain::Word {
            true => format!("{largest}, or {},", up_to(self.strays - 1, Grain::Word)),
            false => largest,
        }
    }
}

/// What the first `finished` tiers cover, in words.
pub(crate) fn describe(finished: usize) -> String {
    let largest = |at_ends| {
        let tiers = Tier::all().take(finished);
        tiers.filter(|tier| tier.at_ends == at_ends).max()
    };
    let Some(anywhere) = largest(false) else {
        return "no tier".into();
    };
    let mut text = String::from("every prefix of the pending stores");
    if anywhere.strays > 0 {
        let strays = anywhere.strays_text(true);
        text += &format!("; beside each, {strays} lost or surviving alone");
    }
    let adds = |ends: &Tier| (ends.strays, ends.grain) > (anywhere.strays, anywhere.grain);
    if let Some(ends) = largest(true).filter(adds) {
        let is_said = (anywhere.strays + 1, anywhere.grain) >= (ends.strays, Grain::Word);
        let strays = ends.strays_text(!is_said);
        text += &format!("; beside none and all, {strays} lost or surviving alone");
    }
    text
}
