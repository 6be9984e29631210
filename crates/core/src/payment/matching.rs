//! Sorts reports into groups, one for each payment.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::likeness::{Likeness, SAME_MOMENT, is_same_end, is_same_product};
use super::report::{Report, Says};
use crate::{API_LAG, PurchaseKey};

/// The reports of one payment. Each list is in event time.
#[derive(Default)]
pub(super) struct Group<'a> {
    /// The events that announced it.
    pub announced: Vec<&'a Report>,
    pub seen: Vec<&'a Report>,
    /// Refunds, product changes and the like.
    pub later: Vec<&'a Report>,
    /// Only reads have told of it, and they may be describing a payment that an event announced.
    pub doubtful: bool,
}

impl<'a> Group<'a> {
    /// The report that describes the period best.
    pub fn lead(&self) -> &'a Report {
        let paid = || self.seen.iter().find(|report| report.seen().is_some_and(|seen| seen.paid_at.is_some()));
        self.announced.first().or_else(paid).unwrap_or_else(|| &self.seen[0])
    }

    fn likeness(&self, report: &Report) -> Likeness {
        let known = self.announced.iter().chain(&self.seen);
        known.map(|known| known.sale().likeness(report.sale())).max().unwrap_or(Likeness::Different)
    }

    fn likeness_to(&self, other: &Self) -> Likeness {
        other.seen.iter().map(|report| self.likeness(report)).max().unwrap_or(Likeness::Different)
    }
}

/// Groups, found by any store's id in them, so that a long history is not compared with itself.
#[derive(Default)]
struct Groups<'a> {
    all: Vec<Group<'a>>,
    by_id: BTreeMap<&'a str, BTreeSet<usize>>,
}

/// `reports` are of one environment.
pub(super) fn group(mut reports: Vec<&Report>) -> Vec<Group<'_>> {
    reports.sort_by_key(|report| (report.at, report.terms.start, &report.source));
    let (mut announced, mut seen, mut later) = (Groups::default(), Groups::default(), Vec::new());
    for report in reports {
        match report.says {
            Says::Bought { .. } => announced.place(report, announced.repeated_by(report)).announced.push(report),
            Says::Seen(_) => seen.place(report, seen.seen_again_in(report)).seen.push(report),
            _ => later.push(report),
        }
    }
    let mut groups = pair(announced, join_foreseen(seen.all));
    for report in later {
        if let Some(index) = subject_of(&groups, report) {
            groups[index].later.push(report);
        }
    }
    groups
}

impl<'a> Groups<'a> {
    /// The group at `index`, or a new one.
    fn place(&mut self, report: &'a Report, index: Option<usize>) -> &mut Group<'a> {
        let index = index.unwrap_or_else(|| {
            self.all.push(Group::default());
            self.all.len() - 1
        });
        report.store_ids().for_each(|id| _ = self.by_id.entry(id).or_default().insert(index));
        &mut self.all[index]
    }

    /// Those that share an id with the report, newest first.
    fn related_to(&self, report: &Report) -> Vec<usize> {
        let mut related: Vec<usize> =
            report.store_ids().filter_map(|id| self.by_id.get(id)).flatten().copied().collect();
        related.sort_by_key(|&index| Reverse(index));
        related.dedup();
        related
    }

    fn repeated_by(&self, report: &Report) -> Option<usize> {
        for index in self.related_to(report) {
            let (group, lead) = (&self.all[index], self.all[index].lead());
            if group.likeness(report).is_same() {
                return Some(index);
            }
            // Stripe may keep the id and the dates through a change of plan, and again through the change back.
            if is_web_period(lead) && !is_same_product(&lead.terms, &report.terms) && lead.terms.end == report.terms.end
            {
                return None;
            }
        }
        None
    }

    fn seen_again_in(&self, report: &Report) -> Option<usize> {
        let is_same = |known: &&Report| {
            let likeness = known.sale().likeness(report.sale());
            if known.purchase == report.purchase {
                likeness.is_same() || (likeness == Likeness::Doubtful && is_same_end(known.terms.end, report.terms.end))
            } else {
                likeness == Likeness::SameTransaction && !is_web_period(known)
            }
        };
        self.related_to(report).into_iter().find(|&index| self.all[index].seen.iter().any(is_same))
    }
}

/// A read shows a period that is paid for in advance under the old subscription, though it may run under a new one.
fn join_foreseen(mut seen: Vec<Group<'_>>) -> Vec<Group<'_>> {
    for index in 0..seen.len() {
        let (earlier, [foreseen, later @ ..]) = seen.split_at_mut(index) else { unreachable!("the index is in range") };
        if foreseen.seen.iter().all(|report| report.at < report.terms.start)
            && let Some(running) = later.iter_mut().chain(earlier).find(|other| other.likeness_to(foreseen).is_same())
        {
            running.seen.splice(..0, foreseen.seen.drain(..));
        }
    }
    seen.retain(|group| !group.seen.is_empty());
    seen
}

/// Gives each announced payment the one sighting that is most like it. The sightings that are left are payments of
/// their own, unless they resemble an announced one that nothing else accounts for.
fn pair<'a>(announced: Groups<'a>, mut seen: Vec<Group<'a>>) -> Vec<Group<'a>> {
    let mut likenesses = Vec::new();
    for (sighting_index, sighting) in seen.iter().enumerate() {
        let rank = |index: usize| {
            let (payment, likeness) = (&announced.all[index], announced.all[index].likeness_to(sighting));
            let apart = payment.lead().terms.start.distance(sighting.lead().terms.start);
            let fits = likeness != Likeness::Different && !is_another_stint(&announced.all, index, sighting);
            fits.then_some((Reverse(likeness), apart, sighting_index, index))
        };
        let by_id: Vec<_> = announced.related_to(sighting.lead()).into_iter().filter_map(rank).collect();
        if by_id.iter().any(|&(Reverse(likeness), ..)| likeness == Likeness::SameTransaction) {
            likenesses.extend(by_id);
        } else {
            likenesses.extend((0..announced.all.len()).filter_map(rank));
        }
    }
    likenesses.sort_unstable();
    let purchases = |&(_, _, sighting, payment): &(_, _, usize, usize)| {
        (&seen[sighting].lead().purchase, &announced.all[payment].lead().purchase)
    };
    let certain = likenesses.iter().take_while(|(Reverse(likeness), ..)| *likeness == Likeness::SameTransaction);
    let identified = Identified::of(certain.map(purchases));
    likenesses.retain(|pairing| !identified.are_separate(purchases(pairing)));
    let mut groups = announced.all;
    for (Reverse(likeness), _, sighting, payment) in likenesses {
        let (sighting, payment) = (&mut seen[sighting], &mut groups[payment]);
        // A store sells a period once, however many subscriptions the API lists it under.
        let is_free = payment.seen.is_empty() || likeness == Likeness::SameTransaction;
        if is_free && likeness.is_same() {
            payment.seen.append(&mut sighting.seen);
        } else if is_free {
            sighting.doubtful = true;
        }
    }
    groups.extend(seen.into_iter().filter(|group| !group.seen.is_empty()));
    groups
}

/// The subscriptions in the API and the purchases in events that a shared transaction shows to be one.
struct Identified<'a> {
    pairs: BTreeSet<(&'a PurchaseKey, &'a PurchaseKey)>,
    either_side: BTreeSet<&'a PurchaseKey>,
}

impl<'a> Identified<'a> {
    fn of(pairs: impl Iterator<Item = (&'a PurchaseKey, &'a PurchaseKey)>) -> Self {
        let pairs: BTreeSet<_> = pairs.collect();
        Self { either_side: pairs.iter().flat_map(|&(seen, announced)| [seen, announced]).collect(), pairs }
    }

    /// Whether each is known to be something else, as when a customer has one product twice.
    fn are_separate(&self, (seen, announced): (&'a PurchaseKey, &'a PurchaseKey)) -> bool {
        self.either_side.contains(seen)
            && self.either_side.contains(announced)
            && !self.pairs.contains(&(seen, announced))
    }
}

fn is_web_period(report: &Report) -> bool {
    !report.one_time && !report.purchase.store.has_unique_transaction_ids()
}

/// A plan can run twice within one Stripe period. A sighting of it is of the stint in which it was last seen running.
fn is_another_stint(announced: &[Group<'_>], index: usize, sighting: &Group<'_>) -> bool {
    let lead = announced[index].lead();
    let latest = sighting.seen.iter().filter_map(|report| Some(report.seen()?.latest)).max();
    let Some(latest) = latest.filter(|_| is_web_period(lead)) else { return false };
    let same_period = |other: &&Report| {
        other.purchase == lead.purchase && is_same_end(other.terms.end, lead.terms.end) && other.source != lead.source
    };
    let (earlier, later) = announced.split_at(index);
    let has_earlier_stint = earlier.iter().map(Group::lead).any(|other| same_period(&other));
    let next_stint = later.iter().map(Group::lead).find(same_period);
    let ended_before = has_earlier_stint && latest.end.is_some_and(|end| end <= lead.at);
    let ran_after = next_stint
        .is_some_and(|next| latest.at > next.at + API_LAG && latest.end.is_some_and(|end| end > next.at + SAME_MOMENT));
    ended_before || ran_after
}

/// The payment that a refund or the like is about. Among equals, it is the last that began before it.
fn subject_of(groups: &[Group<'_>], report: &Report) -> Option<usize> {
    let candidates = groups.iter().enumerate().filter_map(|(index, group)| {
        let (lead, likeness) = (group.lead(), group.likeness(report));
        let same_purchase = lead.purchase.original_transaction == report.purchase.original_transaction;
        let fits = match likeness {
            Likeness::SameTransaction => true,
            Likeness::SameStart => same_purchase || group.announced.is_empty(),
            Likeness::Doubtful => same_purchase,
            Likeness::Different => false,
        };
        let began_before = lead.at <= report.at || group.announced.is_empty();
        fits.then_some(((likeness, began_before, began_before.then_some(lead.at)), index))
    });
    candidates.max().map(|(_, index)| index)
}
