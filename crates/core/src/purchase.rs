//! The bounded summary of one purchase's events.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::payment::ProductChange;
use crate::sighting::Sighting;
use crate::{
    API_LAG, Change, Custody, Ending, Environment, EventId, Observed, PurchaseEvent, ReadStamp, Standing, Store, Terms,
    Time, UserId, is_default,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PurchaseKey {
    pub environment: Environment,
    pub store: Store,
    pub original_transaction: String,
}

impl PurchaseKey {
    pub fn in_store(&self, store: Store) -> Self {
        Self { store, ..self.clone() }
    }

    /// An event may leave its store out. It is still about the purchase with its original transaction.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.environment, &self.original_transaction) == (other.environment, &other.original_transaction)
            && (self.store == other.store || self.store.is_unknown() || other.store.is_unknown())
    }
}

impl fmt::Display for PurchaseKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.environment, self.store.as_str(), self.original_transaction)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Purchase {
    pub key: PurchaseKey,
    /// Whom the latest event names. Transfers may have moved the purchase on since.
    claim: Custody,
    /// Where they have left it, if they moved it.
    #[serde(default, skip_serializing_if = "is_default")]
    transferred: Option<Custody>,
    /// The latest update of each kind in the latest period, sorted by kind.
    #[serde(default, skip_serializing_if = "is_default")]
    current: Vec<Update>,
    /// The last update of the period before. Apple renews early, so that period may still be running.
    #[serde(default, skip_serializing_if = "is_default")]
    previous: Option<Update>,
    /// Kept apart because it describes the outgoing product and must never displace the new one.
    #[serde(default, skip_serializing_if = "is_default")]
    product_change: Option<Update>,
    /// When a Play purchase began. That is when it replaced another, however often it has renewed since.
    #[serde(default, skip_serializing_if = "is_default")]
    first_start: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    invoices: Invoices,
    #[serde(default, skip_serializing_if = "is_default")]
    consumable: bool,
    /// Its events name no store, and count in the purchase that has their original transaction and does name one.
    #[serde(default, skip_serializing_if = "is_default")]
    absorbed: bool,
    /// A purchase has either updates or this: see [`Observed::key`].
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) sighting: Option<Box<Sighting>>,
}

/// One event's word on a purchase.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Update {
    pub at: Option<Time>,
    pub change: Change,
    pub event: EventId,
    pub terms: Terms,
}

/// Stripe goes on renewing an unpaid subscription at a price of zero. These are the starts of the last period that
/// was paid for and of the last that expired unpaid.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Invoices {
    paid: Option<Time>,
    unpaid: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recorded {
    /// The event is the newest word on the purchase, or changes where it stands.
    Fresh,
    /// Later events had already settled what this one says.
    Stale,
}

impl Purchase {
    /// Any event may be the first one seen.
    pub fn first_seen(id: &EventId, at: Option<Time>, claim: Custody, event: &PurchaseEvent) -> Self {
        let mut purchase = Self { consumable: true, ..Self::blank(event.key.clone(), claim) };
        purchase.keep(id, at, event);
        purchase
    }

    pub fn rename(&mut self, renaming: &crate::Renaming) {
        renaming.apply(self.transferred.iter_mut().chain([&mut self.claim]).map(|custody| &mut custody.user));
        renaming.apply(self.sighting.iter_mut().flat_map(|sighting| &mut sighting.observed.buyer));
    }

    pub fn sighted(holder: &UserId, stamp: &ReadStamp, observed: &Observed) -> Self {
        // The API may not show a recent transfer yet, so that one still moves it.
        let claim = Custody { since: stamp.at - API_LAG, event: stamp.id.clone(), user: holder.clone() };
        let sighting = Some(Box::new(Sighting { stamp: stamp.clone(), observed: observed.clone() }));
        Self { sighting, ..Self::blank(observed.key(), claim) }
    }

    fn blank(key: PurchaseKey, claim: Custody) -> Self {
        Self {
            key,
            claim,
            transferred: None,
            current: Vec::new(),
            previous: None,
            product_change: None,
            first_start: None,
            invoices: Invoices::default(),
            consumable: false,
            absorbed: false,
            sighting: None,
        }
    }

    /// Takes in another read of it. What has ended lists no entitlements, so those of any other read are kept.
    pub fn record_sighting(&mut self, mut other: Self) {
        let stamp = |purchase: &Self| purchase.sighting.as_ref().map(|sighting| sighting.stamp.clone());
        if stamp(&other) > stamp(self) {
            std::mem::swap(self, &mut other);
        }
        if let (Some(latest), Some(earlier)) = (&mut self.sighting, other.sighting)
            && latest.observed.ending.is_some()
            && latest.observed.terms.entitlements.is_empty()
        {
            latest.observed.terms.entitlements = earlier.observed.terms.entitlements;
        }
    }

    pub fn record(&mut self, id: &EventId, at: Option<Time>, claim: Custody, event: &PurchaseEvent) -> Recorded {
        let before = self.standing();
        let newest = self.current.iter().all(|known| (known.terms.start, known.at) <= (event.terms.start, at));
        if claim > self.claim {
            self.claim = claim;
        }
        self.keep(id, at, event);
        if newest || self.standing() != before { Recorded::Fresh } else { Recorded::Stale }
    }

    pub fn claim(&self) -> &Custody {
        &self.claim
    }

    /// Who holds it now.
    pub fn custody(&self) -> &Custody {
        self.transferred.as_ref().unwrap_or(&self.claim)
    }

    pub fn set_custody(&mut self, custody: Custody) {
        self.transferred = Some(custody).filter(|custody| *custody != self.claim);
    }

    /// Whether it can give no access.
    pub fn is_consumable(&self) -> bool {
        self.consumable || self.absorbed
    }

    pub fn is_transferable(&self) -> bool {
        !self.is_consumable() && !self.key.store.is_promotional()
    }

    /// Where the latest period stands.
    pub fn standing(&self) -> Standing {
        if let Some(sighting) = &self.sighting {
            return sighting.standing(None, None);
        }
        let mut standing = Standing::fold(self.updates());
        let Invoices { paid, unpaid } = self.invoices;
        if self.key.store.is_stripe() && unpaid >= paid && unpaid.is_some_and(|unpaid| unpaid < standing.terms.start) {
            standing.ended.get_or_insert((Ending::Unpaid, standing.terms.start));
        }
        standing
    }

    /// Its last PRODUCT_CHANGE.
    pub(crate) fn product_change(&self) -> Option<ProductChange<'_>> {
        let update = self.product_change.as_ref()?;
        Some(ProductChange { sent_at: update.at?, terms: &update.terms })
    }

    pub(crate) fn first_start(&self) -> Option<Time> {
        self.first_start
    }

    /// The store transactions that it is known by.
    pub(crate) fn transactions(&self) -> impl Iterator<Item = &str> {
        let updates = self.current.iter().chain(&self.previous).chain(&self.product_change);
        updates.filter_map(|update| update.terms.transaction.as_deref()).chain([self.key.original_transaction.as_str()])
    }

    /// Those of the latest period.
    pub(crate) fn updates(&self) -> Vec<&Update> {
        let mut updates: Vec<&Update> = self.current.iter().collect();
        if let Some(change) = &self.product_change {
            let known = self.current.iter().max().map(|update| &update.terms);
            let last_end = self.current.iter().filter_map(|update| update.terms.end).max();
            match known {
                Some(known) if change.terms.start == known.start && change.terms.product == known.product => {
                    updates.push(change);
                }
                Some(known) if change.terms.start <= known.start || change.terms.end <= last_end => {}
                // It is the only sign so far of a later period of the outgoing product.
                _ => updates = vec![change],
            }
        }
        updates
    }

    /// Where the period before the latest stood.
    pub(crate) fn previous_standing(&self) -> Option<Standing> {
        self.previous.as_ref().map(|update| Standing::fold(vec![update]))
    }

    fn keep(&mut self, id: &EventId, at: Option<Time>, event: &PurchaseEvent) {
        let update = Update { at, change: event.meaning(at), event: id.clone(), terms: event.terms.clone() };
        let start = update.terms.start;
        self.consumable &= update.terms.is_consumable();
        if self.key.store.is_stripe() || self.key.store.is_unknown() {
            if update.change == Change::ExpiredUnpaid {
                keep_greater(&mut self.invoices.unpaid, start);
            } else if update.change.opens_period() && event.price_usd_micros != Some(0) {
                keep_greater(&mut self.invoices.paid, start);
            }
        }
        self.keep_update(update);
    }

    /// Takes in the events that named no store.
    pub fn absorb(&mut self, stray: &Self) {
        self.claim = stray.claim.clone().max(self.claim.clone());
        self.consumable &= stray.consumable;
        if self.key.store.is_stripe() {
            self.invoices.paid = self.invoices.paid.max(stray.invoices.paid);
            self.invoices.unpaid = self.invoices.unpaid.max(stray.invoices.unpaid);
        }
        let updates = stray.current.iter().chain(&stray.previous).chain(&stray.product_change);
        updates.for_each(|update| self.keep_update(update.clone()));
    }

    pub fn mark_absorbed(&mut self) {
        self.absorbed = true;
    }

    fn keep_update(&mut self, update: Update) {
        let start = update.terms.start;
        if self.key.store.is_play() {
            self.first_start = Some(self.first_start.map_or(start, |known| known.min(start)));
        }
        if update.change == Change::ProductChanged {
            return keep_greater(&mut self.product_change, update);
        }
        match self.current.first().map_or(Ordering::Equal, |known| start.cmp(&known.terms.start)) {
            Ordering::Less => keep_greater(&mut self.previous, update),
            Ordering::Greater => self.previous = std::mem::replace(&mut self.current, vec![update]).into_iter().max(),
            Ordering::Equal => match self.current.binary_search_by_key(&update.change, |known| known.change) {
                Ok(index) if update > self.current[index] => self.current[index] = update,
                Ok(_) => {}
                Err(index) => self.current.insert(index, update),
            },
        }
    }
}

fn keep_greater<T: Ord>(kept: &mut Option<T>, candidate: T) {
    if kept.as_ref().is_none_or(|kept| candidate > *kept) {
        *kept = Some(candidate);
    }
}

impl Update {
    pub fn time(&self) -> Time {
        self.at.unwrap_or(self.terms.start)
    }
}

/// Period first, then time, then the precedence of types, then id.
impl Ord for Update {
    fn cmp(&self, other: &Self) -> Ordering {
        fn rank(update: &Update) -> impl Ord {
            (update.terms.start, update.at, update.change, &update.event, &update.terms)
        }
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Update {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
