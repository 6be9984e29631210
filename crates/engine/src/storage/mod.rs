//! How values are kept in the store. Everything else in the engine builds on this, and it imports none of that.

pub(crate) mod counter;
pub(crate) mod erasures;
pub(crate) mod event_counts;
pub(crate) mod hashes;
pub(crate) mod json;
pub(crate) mod key_values;
pub(crate) mod log;
pub(crate) mod outcome;
pub(crate) mod prices;
pub(crate) mod queue;
pub(crate) mod restores;
pub(crate) mod series;
pub(crate) mod sold_once;
