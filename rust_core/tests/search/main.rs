//! The search of crash states.
#![allow(
    clippy::unit_arg,
    reason = "`Ok(step)` keeps one-line programs on one line"
)]

mod agreement;
mod reference;
mod script;
mod tiers;
mod verdicts;
