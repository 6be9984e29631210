//! Every read of a customer's purchases lists all the packs that they ever bought. Only the news among them is kept.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::{API_LAG, Observed, Reading, Time, is_default};

/// The API lists this many purchases in one call.
const ONE_PAGE: usize = 100;

/// Stands for all the unrefunded packs that one read listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PackList {
    /// When the newest was bought.
    through: Time,
    count: usize,
    /// Another release may hash otherwise. A list is then only stored whole once more.
    hash: u64,
    /// When they were last stored whole.
    listed_at: Time,
}

/// What is known of one customer's packs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Packs {
    /// The latest, and when it was asked for.
    #[serde(skip_serializing_if = "is_default")]
    list: Option<(Time, PackList)>,
    #[serde(skip_serializing_if = "is_default")]
    last_refund_at: Option<Time>,
}

impl Packs {
    /// Returns whether that was news.
    pub fn record_read(&mut self, reading: &Reading) -> bool {
        self.merge(Self { list: reading.packs.map(|list| (reading.asked_at, list)), last_refund_at: None })
    }

    /// Returns whether that was news.
    pub fn record_refund(&mut self, at: Time) -> bool {
        self.merge(Self { list: None, last_refund_at: Some(at) })
    }

    /// Whether listing them takes several calls, which is too many to spend on each new one.
    pub fn are_many(&self) -> bool {
        self.list.is_some_and(|(_, list)| list.count >= ONE_PAGE)
    }

    /// Takes the packs that stored reads already tell of out of a read that was made at `read_at`.
    pub fn leave_out_known(&self, reading: &mut Reading, read_at: Time) {
        let packs = || reading.observed.iter().filter(|observed| observed.is_owned_pack());
        let known = self.list.map(|(_, list)| list).filter(|known| {
            let earlier = PackList::of(packs().filter(|pack| pack.terms.start <= known.through), known.listed_at);
            // Only a listing after a refund can show that it has been reversed.
            earlier == Some(*known) && self.last_refund_at.is_none_or(|at| at + API_LAG < known.listed_at)
        });
        reading.packs = PackList::of(packs(), known.map_or(read_at, |known| known.listed_at));
        if let Some(known) = known {
            reading.observed.retain(|observed| !observed.is_owned_pack() || observed.terms.start > known.through);
        }
    }

    pub(crate) fn merge(&mut self, other: Self) -> bool {
        let both =
            Self { list: self.list.max(other.list), last_refund_at: self.last_refund_at.max(other.last_refund_at) };
        std::mem::replace(self, both) != *self
    }
}

impl PackList {
    fn of<'a>(packs: impl Iterator<Item = &'a Observed>, listed_at: Time) -> Option<Self> {
        let lists = packs.map(|pack| {
            let mut hasher = DefaultHasher::new();
            (&pack.id, &pack.terms.product, pack.quantity, &pack.buyer, pack.revenue_usd_micros).hash(&mut hasher);
            Self { through: pack.terms.start, count: 1, hash: hasher.finish(), listed_at }
        });
        lists.reduce(|all, one| Self {
            through: all.through.max(one.through),
            count: all.count + 1,
            hash: all.hash.wrapping_add(one.hash),
            listed_at,
        })
    }
}

impl Observed {
    /// What is refunded lists no entitlements, so it may be more than a consumable.
    pub fn is_owned_pack(&self) -> bool {
        self.one_time && self.terms.is_consumable() && self.ending.is_none()
    }
}
