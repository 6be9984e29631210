//! Seeded randomness.

use std::str::FromStr;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::Interval;

/// A probability from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Chance(f64);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a probability from 0 to 1")]
pub struct InvalidChance(String);

impl Chance {
    pub const ALWAYS: Self = Self(1.0);

    /// Panics above 100.
    pub const fn percent(percent: u8) -> Self {
        assert!(percent <= 100);
        Self(percent as f64 / 100.0)
    }

    pub(crate) fn happens(self, dice: &mut Dice) -> bool {
        dice.random_bool(self.0)
    }
}

impl TryFrom<f64> for Chance {
    type Error = InvalidChance;

    fn try_from(value: f64) -> Result<Self, InvalidChance> {
        if (0.0..=1.0).contains(&value) { Ok(Self(value)) } else { Err(InvalidChance(value.to_string())) }
    }
}

impl FromStr for Chance {
    type Err = InvalidChance;

    fn from_str(text: &str) -> Result<Self, InvalidChance> {
        text.parse::<f64>().map_err(|_| InvalidChance(text.into()))?.try_into()
    }
}

/// A named algorithm, so that a seed means the same on every platform.
pub(crate) type Dice = Xoshiro256PlusPlus;

/// Each use of a seed draws from its own sequence, so that one never shifts or mirrors another.
pub(crate) enum Stream {
    Ids,
    Lifecycles,
    Deliveries,
    Faults,
    Readings,
}

impl Stream {
    pub fn dice(self, seed: u64) -> Dice {
        let mut parent = Dice::seed_from_u64(seed);
        std::iter::repeat_with(|| Dice::from_rng(&mut parent)).nth(self as usize).expect("the iterator is endless")
    }
}

pub(crate) fn interval_up_to(longest: Interval, dice: &mut Dice) -> Interval {
    Interval::millis(dice.random_range(0..=longest.as_millis()))
}
