//! Whether two accounts of a sale are of the same payment. Access, wallets and cases all decide that here.

use std::time::Duration;

use crate::{Store, Terms, Time};

/// The API and the webhook may state one period's start or end a moment apart.
const SAME_PERIOD: Duration = Duration::from_mins(1);
/// Packs can be bought, and plans changed, in quick succession. So a pack's times, or two events', must agree closely.
pub(crate) const SAME_MOMENT: Duration = Duration::from_secs(2);
/// Two one-time purchases that are further apart are certainly two.
pub(crate) const ONE_TIME_DOUBT: Duration = Duration::from_mins(10);

/// A billing period or a one-time purchase, as an event or a read describes it.
#[derive(Clone, Copy)]
pub(crate) struct Sale<'a> {
    pub store: &'a Store,
    pub terms: &'a Terms,
    pub one_time: bool,
    pub from_read: bool,
}

/// From the least alike to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Likeness {
    Different,
    /// The same product at about the same time, and nothing settles it.
    Doubtful,
    SameStart,
    SameTransaction,
}

impl Likeness {
    pub fn is_same(self) -> bool {
        self >= Self::SameStart
    }
}

impl Sale<'_> {
    /// Both must be of one environment.
    pub fn likeness(self, other: Self) -> Likeness {
        let (ours, theirs) = (self.terms, other.terms);
        let same_store = self.store == other.store || self.store.is_unknown() || other.store.is_unknown();
        if !same_store || ours.family_shared != theirs.family_shared {
            return Likeness::Different;
        }
        let store = if self.store.is_unknown() { other.store } else { self.store };
        let one_time = self.one_time || other.one_time;
        let same_id = ours.transaction.as_ref().zip(theirs.transaction.as_ref()).map(|(ours, theirs)| ours == theirs);
        let same_product = is_same_product(ours, theirs);

        // A read may show another period's id, or one that no webhook uses. Between events, a unique id is final.
        let both_events = !self.from_read && !other.from_read;
        let ids_decide = both_events && (one_time || store.has_unique_transaction_ids());
        let tolerance = if one_time || both_events { SAME_MOMENT } else { SAME_PERIOD };
        let same_start = ours.start.is_within(tolerance, theirs.start);
        let same_end = ours.end.zip(theirs.end).is_some_and(|(ours, theirs)| ours.is_within(tolerance, theirs));
        match same_id {
            Some(true) if ids_decide || one_time => Likeness::SameTransaction,
            Some(false) if ids_decide => Likeness::Different,
            Some(true) if (same_start || same_end) && (same_product || store.has_unique_transaction_ids()) => {
                Likeness::SameTransaction
            }
            _ if !same_product => Likeness::Different,
            _ if same_start => Likeness::SameStart,
            _ if one_time && ours.start.is_within(ONE_TIME_DOUBT, theirs.start) => Likeness::Doubtful,
            _ if !one_time && mostly_overlap(ours, theirs) => Likeness::Doubtful,
            _ => Likeness::Different,
        }
    }
}

/// One that is not named could be any.
pub(crate) fn is_same_product(ours: &Terms, theirs: &Terms) -> bool {
    ours.product.as_deref().zip(theirs.product.as_deref()).is_none_or(|(ours, theirs)| is_same_name(ours, theirs))
}

/// One side may leave out the plan that follows a colon.
pub(super) fn is_same_name(ours: &str, theirs: &str) -> bool {
    let is_plan_of = |plan: &str, product: &str| plan.split_once(':').is_some_and(|(base, _)| base == product);
    ours == theirs || is_plan_of(ours, theirs) || is_plan_of(theirs, ours)
}

pub(crate) fn is_same_end(ours: Option<Time>, theirs: Option<Time>) -> bool {
    ours.zip(theirs).is_some_and(|(ours, theirs)| ours.is_within(SAME_PERIOD, theirs))
}

fn mostly_overlap(ours: &Terms, theirs: &Terms) -> bool {
    let (Some(our_end), Some(their_end)) = (ours.end, theirs.end) else { return false };
    let shared = our_end.min(their_end).since(ours.start.max(theirs.start));
    shared * 2 > our_end.since(ours.start).min(their_end.since(theirs.start))
}
