//! Sorts a customer's facts into what bears on cases: the signs of each billing period, payments and transfers.

use std::collections::{BTreeMap, BTreeSet};

use super::CaseKind;
use crate::payment::Sale;
use crate::{
    API_LAG, Change, Custody, Environment, Fact, FactKind, Funding, Heard, Holdings, Observed, Payment, PeriodKind,
    PriceConsent, Purchase, PurchaseEvent, PurchaseKey, Renewal, Report, Standing, Store, Terms, Time, UserId,
    payments,
};

/// Whether a fact could open a case. A customer who has had none needs no look at their history.
pub fn is_trouble(fact: &Fact) -> bool {
    match &fact.kind {
        FactKind::Purchase(event) => matches!(sign_of(event, fact.at), Some(Sign::Trouble(_) | Sign::Aftermath(_))),
        FactKind::PriceConsent(_) => true,
        FactKind::Read(reading) => {
            reading.observed.iter().any(|observed| matches!(sign_seen(observed), Some(Sign::Trouble(_))))
        }
        _ => false,
    }
}

/// Signs of one moment count in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sign {
    Paid,
    ProductChanged,
    Trouble(CaseKind),
    /// An expiration that names its cause. It opens a case only if nothing else explains it.
    Aftermath(CaseKind),
    Uncancelled,
    ConsentGiven,
    InGoodStanding,
    Paused,
    Refunded,
}

pub(super) struct Signal<'a> {
    pub at: Time,
    pub sign: Sign,
    pub heard: Heard<'a>,
}

/// One billing period of one purchase.
pub(super) struct Period<'a> {
    pub events: Vec<(Heard<'a>, &'a PurchaseEvent)>,
    pub signals: Vec<Signal<'a>>,
}

#[derive(Default)]
pub(super) struct Evidence<'a> {
    /// The keys that name a store, for events that do not.
    named: BTreeSet<&'a PurchaseKey>,
    pub periods: BTreeMap<(&'a PurchaseKey, Time), Period<'a>>,
    /// Those that a customer made with money. Both lists are in event time.
    pub payments: Vec<Payment<'a>>,
    pub transfers_away: Vec<(Heard<'a>, Option<&'a Store>)>,
}

impl<'a> Evidence<'a> {
    /// `reports` are those of the history.
    pub fn gather(
        history: &[Heard<'a>],
        reports: &'a [Report],
        holdings: &'a Holdings,
        own: &BTreeSet<UserId>,
        environment: Environment,
    ) -> Self {
        let mut history = history.to_vec();
        history.sort_by_key(|heard| (heard.fact.time(), heard.id));
        let told = history.iter().filter_map(|heard| match &heard.fact.kind {
            FactKind::Purchase(event) => Some(&event.key),
            _ => None,
        });
        let keys = told.chain(holdings.subscriptions.iter().map(|held| &held.key));
        let mut evidence = Self { named: keys.filter(|key| !key.store.is_unknown()).collect(), ..Self::default() };
        for &heard in &history {
            match &heard.fact.kind {
                FactKind::Purchase(event) if event.key.environment == environment && !event.terms.is_consumable() => {
                    evidence.add_event(heard, event)
                }
                FactKind::Transfer(transfer)
                    if transfer.environment.is_none_or(|of| of == environment)
                        && transfer.from.iter().any(|id| own.contains(id)) =>
                {
                    evidence.transfers_away.push((heard, transfer.store.as_ref()));
                }
                _ => {}
            }
        }
        // These two name no period of their own, so they wait until all periods are known.
        for &heard in &history {
            match &heard.fact.kind {
                FactKind::PriceConsent(consent) => evidence.add_consent(heard, consent),
                FactKind::Read(reading) => {
                    reading
                        .observed
                        .iter()
                        .filter(|observed| observed.environment == environment)
                        .for_each(|observed| evidence.add_observed(heard, observed));
                }
                _ => {}
            }
        }
        evidence.payments = payments(reports, environment);
        evidence.payments.retain(is_bought);
        evidence.payments.sort_by_key(Payment::known_at);
        evidence.periods.values_mut().for_each(|period| period.signals.sort_by_key(|signal| (signal.at, signal.sign)));
        evidence
    }

    pub fn periods_of(&self, key: &'a PurchaseKey) -> impl DoubleEndedIterator<Item = (Time, &Period<'a>)> {
        let key = self.with_store(key);
        self.periods.range((key, Time::EPOCH)..=(key, Time::MAX)).map(|(&(_, start), period)| (start, period))
    }

    fn with_store(&self, key: &'a PurchaseKey) -> &'a PurchaseKey {
        let named = || self.named.iter().copied().find(|named| named.is_same(key));
        key.store.is_unknown().then(named).flatten().unwrap_or(key)
    }

    fn add_event(&mut self, heard: Heard<'a>, event: &'a PurchaseEvent) {
        let key = self.with_store(&event.key);
        let period =
            self.periods.entry((key, event.terms.start)).or_insert(Period { events: Vec::new(), signals: Vec::new() });
        let at = heard.fact.time();
        period.events.push((heard, event));
        period.signals.extend(sign_of(event, heard.fact.at).map(|sign| Signal { at, sign, heard }));
    }

    /// The payment for a period of a purchase.
    pub fn payment_for(&self, key: &PurchaseKey, start: Time) -> Option<&Payment<'a>> {
        self.payments.iter().rfind(|payment| payment.is_of(key) && payment.terms().start == start)
    }

    fn add_consent(&mut self, heard: Heard<'a>, consent: &PriceConsent) {
        let at = heard.fact.time();
        let concerns = |key: &PurchaseKey| {
            Some(&key.original_transaction) == consent.original_transaction.as_ref()
                && consent.store.as_ref().is_none_or(|store| *store == key.store)
                && consent.environment.is_none_or(|environment| environment == key.environment)
        };
        let latest = self.periods.iter_mut().rfind(|((key, start), _)| concerns(key) && *start <= at);
        // Were a period that is over to take it, the case would change its key when the next period became known.
        if let Some((_, period)) = latest
            .filter(|(_, period)| consent.approved || period.events.iter().any(|(_, event)| event.terms.end > Some(at)))
        {
            let sign = if consent.approved { Sign::ConsentGiven } else { Sign::Trouble(CaseKind::PriceConsent) };
            period.signals.push(Signal { at, sign, heard });
        }
    }

    fn add_observed(&mut self, heard: Heard<'a>, observed: &'a Observed) {
        let is_shown = |key: &PurchaseKey, period: &Period<'_>| {
            let told = |terms| Sale { store: &key.store, terms, one_time: observed.one_time, from_read: false };
            period.events.iter().any(|(_, event)| observed.sale(&observed.terms).likeness(told(&event.terms)).is_same())
        };
        let period =
            self.periods.iter_mut().rfind(|((key, _), period)| is_shown(key, period)).map(|(_, period)| period);
        if let (Some(period), Some(sign)) = (period, sign_seen(observed)) {
            // What a sweep finds of a period that was only imported is old news.
            let heard =
                Heard { imported: heard.imported || period.events.iter().all(|(told, _)| told.imported), ..heard };
            // The API may lag, so it speaks for an earlier moment, and leaves trouble to any event that explains it.
            let announced = matches!(sign, Sign::Trouble(_))
                && period.events.iter().any(|(told, event)| {
                    let change = event.meaning(told.fact.at);
                    sign_of(event, told.fact.at) == Some(sign)
                        || !is_recoverable(&event.terms, &event.key.store)
                        || (!observed.has_failed_payment()
                            && matches!(change, Change::Cancelled | Change::ProductChanged | Change::Paused))
                });
            // Apple tries a day early, and only a new period ends that failure. The API may not show it until then.
            let may_hide_failure = sign == Sign::InGoodStanding
                && observed.store.is_apple()
                && period.events.iter().any(|(_, event)| event.change == Change::BillingIssue);
            let at = heard.fact.time() - API_LAG;
            period.signals.extend((!announced && !may_hide_failure).then_some(Signal { at, sign, heard }));
        }
    }
}

impl Period<'_> {
    /// Where the period stands by its own events, under the rules of state.
    pub fn standing(&self) -> Standing {
        let claim = |heard: &Heard<'_>| Custody {
            since: heard.fact.time(),
            event: heard.id.clone(),
            user: heard.fact.users[0].clone(),
        };
        let (first, event) = &self.events[0];
        let mut purchase = Purchase::first_seen(first.id, first.fact.at, claim(first), event);
        for (heard, event) in &self.events[1..] {
            purchase.record(heard.id, heard.fact.at, claim(heard), event);
        }
        purchase.standing()
    }
}

impl<'a> Payment<'a> {
    /// When RevenueCat first told of it.
    pub(super) fn known_at(&self) -> Time {
        self.proof.at
    }

    /// `None` if only reads have told of it.
    pub(super) fn purchase(&self) -> Option<&'a PurchaseKey> {
        self.is_announced().then_some(&self.lead.purchase)
    }

    pub(super) fn is_of(&self, key: &PurchaseKey) -> bool {
        self.purchase().is_some_and(|own| own.is_same(key))
    }
}

fn is_bought(payment: &Payment<'_>) -> bool {
    let terms = payment.terms();
    payment.funding == Funding::Charged
        && (payment.is_announced() || payment.refunded_at().is_none())
        && !terms.family_shared
        && !terms.is_consumable()
        && matches!(terms.kind, PeriodKind::Normal | PeriodKind::Intro | PeriodKind::Prepaid)
}

fn cancelled(terms: &Terms) -> CaseKind {
    if terms.kind == PeriodKind::Trial { CaseKind::TrialCancelled } else { CaseKind::Cancelled }
}

/// Only a subscription that its holder pays for, and that would have renewed, can be recovered.
fn is_recoverable(terms: &Terms, store: &Store) -> bool {
    let renews =
        terms.end.is_some() && matches!(terms.kind, PeriodKind::Normal | PeriodKind::Intro | PeriodKind::Trial);
    renews && !terms.family_shared && !store.is_promotional()
}

fn sign_of(event: &PurchaseEvent, at: Option<Time>) -> Option<Sign> {
    let sign = match (event.meaning(at), event.reason.as_deref()) {
        (Change::BillingIssue | Change::CancelledUnpaid, _) => Sign::Trouble(CaseKind::BillingIssue),
        (Change::ExpiredUnpaid, _) => Sign::Aftermath(CaseKind::BillingIssue),
        (Change::Cancelled, Some("PRICE_INCREASE")) => Sign::Trouble(CaseKind::PriceConsent),
        (Change::Expired, Some("PRICE_INCREASE")) => Sign::Aftermath(CaseKind::PriceConsent),
        (Change::Cancelled, Some("SUBSCRIPTION_PAUSED")) | (Change::Paused | Change::ExpiredPaused, _) => Sign::Paused,
        (Change::Cancelled, None | Some("UNSUBSCRIBE" | "UNKNOWN")) => Sign::Trouble(cancelled(&event.terms)),
        (Change::Expired, Some("UNSUBSCRIBE")) => Sign::Aftermath(cancelled(&event.terms)),
        (Change::Uncancelled, _) => Sign::Uncancelled,
        (Change::ProductChanged, _) => Sign::ProductChanged,
        (Change::Refunded, _) | (Change::Expired, Some("CUSTOMER_SUPPORT")) => Sign::Refunded,
        (Change::Renewed, _) if event.price_usd_micros != Some(0) && event.terms.kind != PeriodKind::Trial => {
            Sign::Paid
        }
        _ => return None,
    };
    is_recoverable(&event.terms, &event.key.store).then_some(sign)
}

fn sign_seen(observed: &Observed) -> Option<Sign> {
    let sign = match (observed.has_failed_payment(), observed.ending, observed.renewal) {
        // The period that has trouble, if any, is the next one.
        _ if observed.renewed_period().is_some() => Sign::InGoodStanding,
        (true, ..) => Sign::Trouble(CaseKind::BillingIssue),
        (false, _, Renewal::Paused) => Sign::Paused,
        (false, None, Renewal::On | Renewal::Changing) => Sign::InGoodStanding,
        (false, None, Renewal::Off) => Sign::Trouble(cancelled(&observed.terms)),
        _ => return None,
    };
    is_recoverable(&observed.terms, &observed.store).then_some(sign)
}
