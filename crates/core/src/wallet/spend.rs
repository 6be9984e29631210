//! Which allowance each spend drew on.
//!
//! A balance is a plain sum, so order cannot change it. Only expiry depends on order: an allowance expires less what
//! was drawn from it. So draws are derived in event time, and derived again when a late fact changes them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Lot, Time, is_default};

/// Adjustments that the app asked for, applied together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub adjustments: BTreeMap<String, i64>,
    pub at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reversed_at: Option<Time>,
    /// The lot, currency and amount of each draw on an allowance. The rest came from what never expires.
    #[serde(default, skip_serializing_if = "is_default")]
    draws: Vec<(String, String, i64)>,
}

/// The lots that one customer's spends may draw on, by key.
#[derive(Default)]
pub struct Allowances<'a> {
    pub own: BTreeMap<&'a str, &'a mut Lot>,
    /// Earlier plans of a subscription that has since changed hands. They only count against the customer's own.
    pub others: BTreeMap<&'a str, &'a Lot>,
}

impl Transaction {
    pub fn new(adjustments: BTreeMap<String, i64>, at: Time) -> Self {
        Self { adjustments, at, reversed_at: None, draws: Vec::new() }
    }

    /// Takes what it spends from the allowances that were open then, soonest-expiring first.
    pub fn draw(&mut self, allowances: &mut Allowances<'_>) {
        self.draws.clear();
        for (currency, &change) in self.adjustments.iter().filter(|&(_, &change)| change < 0) {
            let unrefunded =
                allowances.own.iter_mut().filter(|(_, lot)| lot.refunded_at().is_none_or(|at| self.at < at));
            let mut open: Vec<_> = (unrefunded.filter_map(|(&key, lot)| Some((key, lot.credits.get_mut(currency)?))))
                .filter(|(_, credit)| credit.starts_at <= self.at && credit.expires_at.is_some_and(|end| self.at < end))
                .collect();
            open.sort_by_key(|(_, credit)| credit.due_at());
            let mut owed = -change;
            for (key, credit) in open {
                let taken = owed.min(credit.unused());
                if taken > 0 {
                    (credit.drawn, owed) = (credit.drawn + taken, owed - taken);
                    self.draws.push((key.to_owned(), currency.clone(), taken));
                }
            }
        }
    }

    pub fn drawn_lots(&self) -> impl Iterator<Item = &str> {
        self.draws.iter().map(|(lot, ..)| lot.as_str())
    }

    /// Puts its draws back where they came from.
    pub fn give_back(&self, allowances: &mut Allowances<'_>) {
        self.shift(allowances, -1);
    }

    fn shift(&self, allowances: &mut Allowances<'_>, sign: i64) {
        for (key, currency, amount) in &self.draws {
            if let Some(credit) = allowances.own.get_mut(key.as_str()).and_then(|lot| lot.credits.get_mut(currency)) {
                credit.drawn += sign * amount;
            }
        }
    }
}

/// Takes off each allowance what was spent of the plans that it replaced. `allowances` must hold those too.
pub fn carry_over(allowances: &mut Allowances<'_>) {
    let lot_at = |key: &str| allowances.own.get(key).map(|lot| &**lot).or(allowances.others.get(key).copied());
    let mut spent = Vec::new();
    for (&key, lot) in &allowances.own {
        for (currency, credit) in lot.credits.iter().filter(|(_, credit)| !credit.follows.is_empty()) {
            let earlier = credit.follows.iter().map(|key| lot_at(key)?.credits.get(currency));
            // One whose predecessors are missing is here only as a predecessor itself, and stays as it is.
            let drawn: Option<i64> = earlier.map(|earlier| Some(earlier?.drawn)).sum();
            spent.extend(drawn.map(|drawn| (key, currency.clone(), drawn)));
        }
    }
    for (key, currency, drawn) in spent {
        if let Some(credit) = allowances.own.get_mut(key).and_then(|lot| lot.credits.get_mut(&currency)) {
            credit.spent_before = drawn;
        }
    }
}

/// Derives draws again from `since` on. `allowances` are all that end after it, with their predecessors, and
/// `transactions` all that were made or reversed from then on, in the order that they were made.
pub fn redraw(allowances: &mut Allowances<'_>, transactions: &mut [&mut Transaction], since: Time) {
    let mut timeline = Vec::new();
    for (index, transaction) in transactions.iter().enumerate() {
        // First the allowances go back to how they stood at `since`.
        match (transaction.at >= since, transaction.reversed_at) {
            (true, None) => transaction.shift(allowances, -1),
            (false, Some(_)) => transaction.shift(allowances, 1),
            _ => {}
        }
        timeline.extend((transaction.at >= since).then_some((transaction.at, index, false)));
        timeline.extend(transaction.reversed_at.map(|at| (at, index, true)));
    }
    let credits = allowances.own.values_mut().flat_map(|lot| lot.credits.values_mut());
    credits.filter(|credit| credit.starts_at >= since).for_each(|credit| credit.drawn = 0);

    timeline.sort_unstable();
    for (_, index, reversal) in timeline {
        carry_over(allowances);
        if reversal { transactions[index].give_back(allowances) } else { transactions[index].draw(allowances) }
    }
    carry_over(allowances);
}
