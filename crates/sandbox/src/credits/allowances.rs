//! Credits that expire, and the spends that they cover.

use itertools::Itertools;
use jiff::Timestamp;

use super::charges::{Charge, Owner};

pub(super) struct Spend<'a> {
    pub owner: Owner<'a>,
    pub at: Timestamp,
    pub amount: i64,
}

/// A position in `Allowances`.
pub(super) type AllowanceKey = usize;

#[derive(Default)]
pub(super) struct Allowances<'a> {
    all: Vec<Allowance<'a>>,
}

struct Allowance<'a> {
    owner: Owner<'a>,
    amount: i64,
    opens_at: Timestamp,
    bought_until: Timestamp,
    /// Before `bought_until` if a switch or a refund ended it.
    closes_at: Timestamp,
    is_refunded: bool,
    /// The allowances whose spends count against this one too.
    shares_with: Vec<AllowanceKey>,
    spent: i64,
}

impl<'a> Allowances<'a> {
    /// `chain` are the earlier allowances of the same chain of switches.
    pub fn open(
        &mut self,
        charge: &Charge<'a>,
        amount: i64,
        opens_at: Timestamp,
        chain: &[AllowanceKey],
    ) -> AllowanceKey {
        let bought_until = charge.period.bought_until.unwrap_or(Timestamp::MAX);
        let refunded_at = charge.period.refunded_at;
        let overlaps = |&key: &AllowanceKey| self.all[key].bought_until > opens_at && !self.all[key].is_refunded;
        let shares_with = chain.iter().copied().filter(overlaps).collect();
        self.all.push(Allowance {
            owner: charge.owner,
            amount,
            opens_at,
            bought_until,
            closes_at: refunded_at.map_or(bought_until, |refunded_at| refunded_at.min(bought_until)),
            is_refunded: refunded_at.is_some(),
            shares_with,
            spent: 0,
        });
        self.all.len() - 1
    }

    pub fn close(&mut self, keys: &[AllowanceKey], at: Timestamp) {
        for &key in keys {
            self.all[key].closes_at = self.all[key].closes_at.min(at);
        }
    }

    /// Covers each spend from the allowances open at its time, soonest to expire first.
    pub fn draw(&mut self, spends: Vec<Spend>) {
        let mut unopened = (0..self.all.len()).sorted_by_key(|&key| self.all[key].opens_at).peekable();
        let mut open = Vec::new();
        for spend in spends.into_iter().sorted_by_key(|spend| spend.at) {
            open.extend(unopened.peeking_take_while(|&key| self.all[key].opens_at <= spend.at));
            open.retain(|&key| self.all[key].closes_at > spend.at);
            open.sort_by_key(|&key| self.all[key].bought_until);
            let mut wanted = spend.amount;
            for &key in &open {
                if self.all[key].owner == spend.owner {
                    let taken = wanted.min(self.left(key));
                    self.all[key].spent += taken;
                    wanted -= taken;
                }
            }
        }
    }

    /// What the owner's allowances have covered, and can still cover at `at`. A refunded one has covered nothing,
    /// which leaves what was spent from it as a debt.
    pub fn used_or_usable(&self, owner: Owner, at: Timestamp) -> i64 {
        let kept = self.all.iter().enumerate().filter(|(_, held)| held.owner == owner && !held.is_refunded);
        kept.map(|(key, held)| held.spent + if held.closes_at > at { self.left(key) } else { 0 }).sum()
    }

    fn left(&self, key: AllowanceKey) -> i64 {
        let allowance = &self.all[key];
        let spent_earlier: i64 = allowance.shares_with.iter().map(|&earlier| self.all[earlier].spent).sum();
        (allowance.amount - spent_earlier).max(0) - allowance.spent
    }
}
