//! What one event, or the reads of one period, say about a payment.

use serde::{Deserialize, Serialize};

use super::likeness::{ONE_TIME_DOUBT, Sale};
use crate::store::BILLING_RETRY_WINDOW;
use crate::{
    Change, Ending, Environment, EventId, FactKind, Heard, Observed, PeriodKind, PurchaseEvent, PurchaseKey, Renaming,
    StoreTransaction, Terms, Time, Transfer, UserId, is_default,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub purchase: PurchaseKey,
    pub terms: Terms,
    #[serde(default, skip_serializing_if = "is_default")]
    pub one_time: bool,
    /// Whom the event names, or who was read.
    pub user: UserId,
    /// The event or, of the reads, the first.
    pub source: EventId,
    pub at: Time,
    /// When it arrived, if it came as a webhook.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delivered_at: Option<Time>,
    /// Whether it was applied under format 1, whose grants stand.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: bool,
    pub(crate) says: Says,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Says {
    Bought {
        #[serde(default, skip_serializing_if = "is_default")]
        renewal: bool,
        price_usd_micros: Option<i64>,
        #[serde(default, skip_serializing_if = "is_default")]
        quantity: Option<u32>,
    },
    Refunded {
        price_usd_micros: Option<i64>,
    },
    RefundReversed,
    /// The period had begun, and its own invoice failed.
    InvoiceFailed,
    /// Play could not charge for the next period.
    RenewalFailed,
    Extended,
    ProductChanged,
    Terminated,
    Seen(Box<Seen>),
}

/// The sum of the reads of one period.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// When its subscription began.
    pub first_start: Time,
    /// Whether it is from the subscription's list of transactions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quantity: Option<u32>,
    /// Who first bought it, if it has changed hands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub buyer: Option<UserId>,
    /// The latest read that showed it paid for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paid_at: Option<Time>,
    /// The most that any read showed it to have earned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub price_usd_micros: Option<i64>,
    /// The latest read that showed it not to be refunded, and the latest that showed its money gone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_at: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gone_at: Option<Time>,
    pub latest: Glimpse,
}

/// How a period stood at one read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Glimpse {
    pub at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: Option<Time>,
    pub money: Money,
    /// What its whole subscription had earned.
    #[serde(default, skip_serializing_if = "is_default")]
    pub total_usd_micros: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Money {
    Unstated,
    /// It is not refunded.
    Kept,
    /// It is over, and none of its money is left.
    Gone,
    /// Its invoice is open.
    Owed,
}

impl Report {
    /// All that a fact says about payments.
    pub fn all_in(heard: &Heard<'_>) -> Vec<Self> {
        match &heard.fact.kind {
            FactKind::Purchase(event) => Self::of_event(heard, event).into_iter().collect(),
            FactKind::Read(reading) => reading.observed.iter().flat_map(|it| Self::of_observed(heard, it)).collect(),
            _ => Vec::new(),
        }
    }

    /// Adds it to a sorted list, whose order and contents then depend on no order of arrival. Returns if it was news.
    pub fn add_to(self, reports: &mut Vec<Self>) -> bool {
        match reports.binary_search_by(|known| known.identity().cmp(&self.identity())) {
            Ok(index) => reports[index].absorb(self),
            Err(index) => {
                reports.insert(index, self);
                true
            }
        }
    }

    /// Everyone whose wallet it may concern.
    pub fn users(&self) -> impl Iterator<Item = &UserId> {
        std::iter::once(&self.user).chain(self.seen().and_then(|seen| seen.buyer.as_ref()))
    }

    /// Reports that share one of these must be judged together, whoever they name.
    pub fn store_ids(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.purchase.original_transaction.as_str()).chain(self.terms.transaction.as_deref())
    }

    /// A customer's reports must be judged together if they share one of these: zero for subscriptions, and for
    /// one-time purchases the day. So the cost of a credit pack does not grow with all those bought before it.
    pub fn days(&self) -> std::ops::RangeInclusive<u16> {
        let start = self.terms.start;
        if self.one_time { (start - ONE_TIME_DOUBT).day()..=(start + ONE_TIME_DOUBT).day() } else { 0..=0 }
    }

    /// Whether its subscription may go on under another id, which only its dates tie to this one.
    pub fn foretells_new_id(&self) -> bool {
        let store = &self.purchase.store;
        self.says == Says::ProductChanged && (store.is_play() || store.is_unknown())
    }

    /// Whether the transfer may have moved its subscription between this report and the next payment.
    pub fn may_be_moved_by(&self, transfer: &Transfer) -> bool {
        let last_retry = self.terms.end.unwrap_or(self.at) + BILLING_RETRY_WINDOW;
        transfer.fits(Some(&self.purchase.store), Some(self.purchase.environment))
            && (self.at..last_retry).contains(&transfer.at)
    }

    pub fn rename(&mut self, renaming: &Renaming) {
        renaming.apply([&mut self.user]);
        if let Says::Seen(seen) = &mut self.says {
            renaming.apply(&mut seen.buyer);
        }
    }

    pub(crate) fn seen(&self) -> Option<&Seen> {
        if let Says::Seen(seen) = &self.says { Some(seen) } else { None }
    }

    pub(crate) fn sale(&self) -> Sale<'_> {
        let from_read = self.seen().is_some();
        Sale { store: &self.purchase.store, terms: &self.terms, one_time: self.one_time, from_read }
    }

    /// Each event is a report of its own. Reads that describe a period alike share one.
    fn identity(&self) -> impl Ord {
        let source = self.seen().map(|seen| seen.listed).ok_or(&self.source);
        (&self.purchase, self.terms.start, &self.terms.product, &self.terms.transaction, source)
    }

    fn absorb(&mut self, other: Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.seen(), other.seen()) else { return false };
        let other_is_first = (other.at, &other.source) < (self.at, &self.source);
        let (first, first_seen) = if other_is_first { (&other, theirs) } else { (&*self, ours) };
        let seen = Seen {
            paid_at: ours.paid_at.max(theirs.paid_at),
            price_usd_micros: ours.price_usd_micros.max(theirs.price_usd_micros),
            kept_at: ours.kept_at.max(theirs.kept_at),
            gone_at: ours.gone_at.max(theirs.gone_at),
            latest: ours.latest.max(theirs.latest),
            ..first_seen.clone()
        };
        let both = Self { says: Says::Seen(Box::new(seen)), ..first.clone() };
        std::mem::replace(self, both) != *self
    }

    fn of_event(heard: &Heard<'_>, event: &PurchaseEvent) -> Option<Self> {
        let PurchaseEvent { key, terms, price_usd_micros, quantity, .. } = event;
        let (at, price_usd_micros) = (heard.fact.time().min(heard.received_at), *price_usd_micros);
        let says = match event.change {
            Change::Subscribed | Change::Renewed | Change::BoughtOnce => {
                Says::Bought { renewal: event.change == Change::Renewed, price_usd_micros, quantity: *quantity }
            }
            Change::Refunded => Says::Refunded { price_usd_micros },
            Change::RefundReversed => Says::RefundReversed,
            Change::Extended => Says::Extended,
            Change::ProductChanged => Says::ProductChanged,
            Change::Expired if event.reason.as_deref() == Some("DEVELOPER_INITIATED") => Says::Terminated,
            // Other stores begin a period only once it is paid for, and a failure is that of the next.
            Change::BillingIssue | Change::CancelledUnpaid if key.store.is_stripe() && terms.is_young_at(at) => {
                Says::InvoiceFailed
            }
            Change::BillingIssue | Change::CancelledUnpaid if key.store.is_play() || key.store.is_unknown() => {
                Says::RenewalFailed
            }
            _ => return None,
        };
        // Whichever event of a refund is stamped later decides, even if both are stamped ahead of our clock.
        let at = if matches!(says, Says::Bought { .. }) { at } else { heard.fact.time() };
        Some(Self {
            purchase: key.clone(),
            terms: terms.clone(),
            one_time: terms.end.is_none() || (event.change == Change::BoughtOnce && !key.store.is_promotional()),
            user: heard.fact.users.first()?.clone(),
            source: heard.id.clone(),
            at,
            delivered_at: (!heard.imported).then_some(heard.received_at),
            inherited: false,
            says,
        })
    }

    /// The running period, the next if it is paid for already, and each transaction if those were listed.
    fn of_observed(heard: &Heard<'_>, observed: &Observed) -> Vec<Self> {
        let at = heard.fact.time();
        let total_usd_micros = stated_revenue(observed, observed.revenue_usd_micros).filter(|_| !observed.one_time);
        let report = |terms: Terms, listed, (paid, price_usd_micros, money): Evidence| {
            let seen = Seen {
                first_start: observed.first_start,
                listed,
                quantity: observed.quantity,
                buyer: observed.buyer.clone(),
                paid_at: paid.then_some(at),
                price_usd_micros,
                kept_at: (money == Money::Kept).then_some(at),
                gone_at: (money == Money::Gone).then_some(at),
                latest: Glimpse { at, end: terms.end, money, total_usd_micros },
            };
            Self {
                purchase: observed.key(),
                terms,
                one_time: observed.one_time,
                user: heard.fact.users[0].clone(),
                source: heard.id.clone(),
                at,
                delivered_at: None,
                inherited: false,
                says: Says::Seen(Box::new(seen)),
            }
        };
        let running = report(observed.terms.clone(), false, running_evidence(observed, at));
        let next = observed.renewed_period().map(|terms| report(terms, false, (true, None, Money::Unstated)));
        let listed = observed.transactions.iter().map(|transaction| {
            report(listed_terms(observed, transaction), true, listed_evidence(observed, transaction, at))
        });
        std::iter::once(running).chain(next).chain(listed).collect()
    }
}

/// Whether a period was paid for, at what price, and what has become of that money.
type Evidence = (bool, Option<i64>, Money);

fn running_evidence(observed: &Observed, read_at: Time) -> Evidence {
    let revenue = stated_revenue(observed, observed.revenue_usd_micros);
    if observed.one_time {
        let refunded = observed.ending == Some(Ending::Refunded);
        let price = revenue.filter(|_| !refunded);
        return (price != Some(0), price, if refunded { Money::Gone } else { Money::Kept });
    }
    // A subscription states only its total, which is a period's price while there has been no other.
    let is_first = observed.is_first(observed.terms.start);
    let price = revenue.filter(|&total| total == 0 || (is_first && observed.renewed_period().is_none()));
    let in_good_standing = observed.ending.is_none() && !observed.billing_issue;
    let paid = match price {
        Some(price) => price > 0,
        None if is_first && observed.earned => true,
        // Stripe begins a period whether or not its invoice is paid.
        None if observed.store.is_stripe() && revenue.is_some() => in_good_standing && observed.earned,
        None => in_good_standing,
    };
    let is_over = observed.ending.is_some() && observed.terms.end.is_some_and(|end| end <= read_at);
    let money = match price {
        Some(0) if observed.ending == Some(Ending::Unpaid) && observed.store.is_stripe() => Money::Owed,
        Some(0) if is_over => Money::Gone,
        // Only Apple reverses a refund. Elsewhere, access may go on in spite of one.
        None | Some(1..) if observed.ending.is_none() && observed.store.is_apple() => Money::Kept,
        _ => Money::Unstated,
    };
    (paid, price, money)
}

fn listed_evidence(observed: &Observed, transaction: &StoreTransaction, read_at: Time) -> Evidence {
    let price = stated_revenue(observed, transaction.revenue_usd_micros);
    // With no price, the first may have been a trial or a free change of plan. Each later one is a renewal.
    let paid = price.map_or(!observed.is_first(transaction.start), |price| price > 0);
    let is_over = transaction.end.is_some_and(|end| end <= read_at);
    (paid, price, if price == Some(0) && is_over { Money::Gone } else { Money::Unstated })
}

fn listed_terms(observed: &Observed, transaction: &StoreTransaction) -> Terms {
    let kind = if transaction.start == observed.terms.start { observed.terms.kind } else { PeriodKind::Normal };
    Terms {
        start: transaction.start,
        end: transaction.end,
        product: Some(transaction.product.clone()),
        next_product: None,
        transaction: Some(transaction.id.clone()),
        kind,
        ..observed.terms.clone()
    }
}

/// `None` where a revenue of zero would say nothing, since no money changes hands.
fn stated_revenue(observed: &Observed, revenue_usd_micros: Option<i64>) -> Option<i64> {
    let earns = observed.environment == Environment::Production
        && !observed.terms.family_shared
        && !observed.store.is_promotional();
    revenue_usd_micros.filter(|_| earns).map(|revenue| revenue.max(0))
}
