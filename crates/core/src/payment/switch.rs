//! Finds the payments that began as an immediate change of plan, and the period that each cut short.

use std::collections::BTreeMap;
use std::time::Duration;

use super::likeness::SAME_MOMENT;
use super::report::{Report, Says};
use super::{Funding, Payment, ProductChange, Sale};
use crate::{PeriodKind, Time};

/// A new cycle that is paid for this close to the old one's end is its renewal. Short periods allow a twentieth.
const RENEWAL_WINDOW: Duration = Duration::from_hours(24);
/// No store runs more subscriptions for one customer side by side.
const MOST_COMPARED: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Switch {
    /// The place of the payment that it replaced, which is earlier in the list.
    pub from: usize,
    pub at: Time,
    /// Whether it ends when the old period would have, so that it is only the rest of one.
    pub keeps_cycle: bool,
}

/// Sorts payments by when they began, and links each change of plan to its predecessor.
pub(super) fn link(mut payments: Vec<Payment<'_>>) -> Vec<Payment<'_>> {
    payments.sort_by_key(|payment| payment.terms().start);
    let beginnings: Vec<Time> = (0..payments.len()).map(|index| beginning(&payments, index)).collect();
    let mut dated: Vec<_> = beginnings.into_iter().zip(payments).collect();
    dated.sort_by_key(|(began_at, payment)| (*began_at, payment.charged_at));
    let (beginnings, mut payments): (Vec<_>, Vec<_>) = dated.into_iter().unzip();

    let are_renewed = are_renewed(&payments);
    for (index, at) in beginnings.into_iter().enumerate() {
        let (earlier, [new, ..]) = payments.split_at_mut(index) else { unreachable!("the index is in range") };
        let signs = (0..index)
            .rev()
            .take(MOST_COMPARED)
            .filter_map(|old| Some((replaces(new, &earlier[old], at, are_renewed[old])?, old)));
        let Some((_, from)) = signs.max() else { continue };
        let old = &mut earlier[from];
        new.switch = Some(Switch { from, at, keeps_cycle: keeps_cycle(new, old) });
        old.replaced_at = Some(at);
        if !new.is_announced() {
            new.charged_at = at;
        }
    }
    payments
}

/// For each payment, whether events tell of a later period of the same purchase.
fn are_renewed(payments: &[Payment<'_>]) -> Vec<bool> {
    let announced = payments.iter().filter(|payment| payment.is_announced());
    let mut last_starts = BTreeMap::new();
    for payment in announced {
        let last = last_starts.entry(&payment.lead.purchase).or_insert(Time::EPOCH);
        *last = payment.terms().start.max(*last);
    }
    let is_renewed = |it: &Payment<'_>| last_starts.get(&it.lead.purchase).is_some_and(|&last| last > it.terms().start);
    payments.iter().map(is_renewed).collect()
}

/// Stripe may state the cycle's start for each plan that runs in it. Then only the time of the change tells them apart.
fn beginning(by_start: &[Payment<'_>], index: usize) -> Time {
    let payment = &by_start[index];
    let start = payment.terms().start;
    let first = by_start.partition_point(|other| other.terms().start < start - SAME_MOMENT);
    let near = (first..by_start.len()).take_while(|&other| by_start[other].terms().start <= start + SAME_MOMENT);
    let siblings: Vec<_> = (near.filter(|&other| other != index).map(|other| &by_start[other]))
        .filter(|other| other.store == payment.store && other.is_subscription())
        .collect();
    if !payment.is_subscription() || siblings.iter().all(|other| other.terms().product == payment.terms().product) {
        return start;
    }
    if payment.is_announced() {
        return payment.lead.at.max(start);
    }
    let own_end = payment.seen_end();
    let ends = siblings.iter().filter_map(|other| other.seen_end().or(other.changed_at()));
    let last_before = ends.filter(|&end| Some(end + SAME_MOMENT) < own_end).max();
    let outlived =
        siblings.iter().any(|other| other.seen_end().or(other.terms().end) > own_end.map(|it| it + SAME_MOMENT));
    last_before.unwrap_or(if outlived { start } else { payment.lead.at.max(start) })
}

/// What says that one payment replaced another, from the weakest sign to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    FreeOnPlay,
    SameCycle,
    ChangedThen,
    SamePurchase,
}

fn replaces(new: &Payment<'_>, old: &Payment<'_>, at: Time, old_is_renewed: bool) -> Option<Sign> {
    let old_end = old.paid_until().filter(|&end| at + SAME_MOMENT < end)?;
    let same_purchase = new.shares_purchase(old);
    let comparable =
        new.is_subscription() && old.is_subscription() && new.sale().may_replace(old.sale(), same_purchase);
    let was_running = old.replaced_at.is_none() && !old.ended_before(at);
    let charged = new.funding == Funding::Charged;
    let same_cycle = keeps_cycle(new, old);
    let is_renewal = charged && !same_cycle && old_end.since(at) <= RENEWAL_WINDOW.min(old.length() / 20);
    let same_plan = new.terms().product == old.terms().product;
    if !comparable || !was_running || is_renewal || (same_plan && charged) {
        return None;
    }
    // Play gives a new plan a new order, so one that went on renewing was not replaced.
    let free_on_play = new.funding == Funding::Free && new.store.is_play() && !old_is_renewed;
    let signs = [
        (same_purchase, Sign::SamePurchase),
        (old.was_changed_at(at, new), Sign::ChangedThen),
        (same_cycle, Sign::SameCycle),
        (free_on_play && old.seen_end().is_none_or(|end| end <= at), Sign::FreeOnPlay),
    ];
    signs.into_iter().find_map(|(holds, sign)| holds.then_some(sign))
}

fn keeps_cycle(new: &Payment<'_>, old: &Payment<'_>) -> bool {
    let same_start = new.terms().start.is_within(SAME_MOMENT, old.terms().start) && !new.is_announced();
    let same_end =
        new.terms().end.zip(old.paid_until()).is_some_and(|(ours, theirs)| ours.is_within(SAME_MOMENT, theirs));
    // Apple starts a full period, which only by chance ends when the old one would have.
    !new.store.is_apple() && (same_start || same_end)
}

impl Payment<'_> {
    /// The end that it was bought with, or a later one that an extension gave it.
    pub(crate) fn paid_until(&self) -> Option<Time> {
        // A read may first show a period when it has been cut short. An event about it may still state its end.
        let states_end = |report: &&&Report| {
            report.says == Says::Extended || (report.says == Says::ProductChanged && !self.is_announced())
        };
        self.reports.iter().filter(states_end).map(|report| report.terms.end).fold(self.terms().end, Ord::max)
    }

    /// When its allowances end. An extension that format 1 applied did not move that, and still does not.
    pub(crate) fn credited_until(&self) -> Option<Time> {
        self.terms().end.map(|end| self.extended_until().map_or(end, |later| later.max(end)))
    }

    pub(crate) fn extended_until(&self) -> Option<Time> {
        let extensions = self.reports.iter().filter(|report| report.says == Says::Extended && !report.inherited);
        extensions.filter_map(|report| report.terms.end).max()
    }

    pub(crate) fn shares_purchase(&self, other: &Self) -> bool {
        self.reports.iter().any(|ours| {
            let id = &ours.purchase.original_transaction;
            other.reports.iter().any(|theirs| theirs.purchase.original_transaction == *id)
        })
    }

    fn sale(&self) -> Sale<'_> {
        Sale { store: self.store, ..self.lead.sale() }
    }

    fn length(&self) -> Duration {
        self.terms().end.map_or(Duration::ZERO, |end| end.since(self.terms().start))
    }

    fn is_subscription(&self) -> bool {
        let renews = matches!(self.terms().kind, PeriodKind::Normal | PeriodKind::Trial | PeriodKind::Intro);
        renews && !self.lead.one_time && self.funding != Funding::MaybeDuplicate
    }

    /// Its end at the latest read.
    fn seen_end(&self) -> Option<Time> {
        self.sightings().map(|seen| seen.latest).max()?.end
    }

    /// When its last PRODUCT_CHANGE was sent.
    fn changed_at(&self) -> Option<Time> {
        self.changes().map(|report| report.at).max()
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = &Report> {
        self.reports.iter().copied().filter(|report| report.says == Says::ProductChanged)
    }

    pub(crate) fn failed_to_renew(&self) -> bool {
        self.reports.iter().any(|report| report.says == Says::RenewalFailed)
    }

    /// When it was ended early, if that was not by a refund or a change of plan.
    pub(crate) fn terminated_at(&self) -> Option<Time> {
        let seen_over = self.seen_over().filter(|_| self.refund.is_none());
        let is_early = |&at: &Time| self.replaced_at.is_none() && Some(at + SAME_MOMENT) < self.credited_until();
        self.terminations().chain(seen_over).min().filter(is_early)
    }

    pub(crate) fn ended_early_at(&self) -> Option<Time> {
        [self.replaced_at, self.refunded_at(), self.terminated_at()].into_iter().flatten().min()
    }

    fn ended_before(&self, at: Time) -> bool {
        self.terminations().chain(self.refunded_at()).chain(self.seen_over()).any(|end| end + SAME_MOMENT < at)
    }

    fn terminations(&self) -> impl Iterator<Item = Time> {
        self.reports.iter().filter(|report| report.says == Says::Terminated).map(|report| report.at)
    }

    /// Its end, if that had passed at the latest read.
    fn seen_over(&self) -> Option<Time> {
        let latest = self.sightings().map(|seen| seen.latest).max()?;
        latest.end.filter(|&end| end <= latest.at)
    }

    fn was_changed_at(&self, at: Time, new: &Self) -> bool {
        let announced = self
            .changes()
            .any(|change| ProductChange { sent_at: change.at, terms: &change.terms }.began(new.terms(), at));
        announced || self.seen_end().is_some_and(|end| end.is_within(SAME_MOMENT, at))
    }
}
