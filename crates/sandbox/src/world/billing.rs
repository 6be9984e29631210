//! The billing cycle: what a store does when a period, a grace period or a pause runs out.

use std::sync::Arc;

use jiff::Timestamp;

use super::account::{Account, Held};
use super::period::{Period, Transaction};
use super::purchase::{Failure, Next, Standing};
use crate::event::{Notice, Reason};
use crate::{Interval, Product, Store};

impl Account<'_> {
    pub fn reach_deadline(&mut self, held: Held) {
        let now = self.now;
        let purchase = self.purchase(held);
        let end = purchase.period_end();
        match purchase.standing {
            Standing::Active => self.end_period(held),
            Standing::Upcoming => purchase.standing = Standing::Active,
            Standing::HandingOver => purchase.standing = Standing::Replaced,
            Standing::AwaitingRenewal { .. } | Standing::PastDue | Standing::Refunded => _ = self.renew_from(held, end),
            Standing::Paused { .. } | Standing::Unpaid { .. } => _ = self.renew_from(held, now),
            Standing::FailedEarly => self.start_grace(held),
            Standing::InGrace => self.lapse_unpaid(held),
            Standing::InBillingRetry { .. } => purchase.standing = Standing::Ended,
            Standing::Incomplete { .. } => {
                self.end_now(held);
                self.announce(held, Notice::Expiration(Reason::BillingError));
            }
            Standing::Ended | Standing::Replaced => {}
        }
    }

    /// On the App Store, this can be hours before the end.
    fn end_period(&mut self, held: Held) {
        let now = self.now;
        let purchase = self.purchase(held);
        let (end, delay) = (purchase.period_end(), purchase.latest().transaction.renewal_delay);
        match (&purchase.next, purchase.failure) {
            (&Next::Lapse { reason, .. }, _) => {
                purchase.standing = Standing::Ended;
                self.announce(held, Notice::Expiration(reason));
            }
            (Next::AwaitConsent, _) => {
                purchase.standing = Standing::Ended;
                self.announce(held, Notice::Cancellation(Reason::PriceIncrease));
                self.announce(held, Notice::Expiration(Reason::PriceIncrease));
            }
            (&Next::Pause(length), _) => {
                purchase.standing = Standing::Paused { until: end + length };
                self.announce(held, Notice::Expiration(Reason::SubscriptionPaused));
            }
            (_, None) if delay > Interval::ZERO => purchase.standing = Standing::AwaitingRenewal { until: end + delay },
            (_, None) => _ = self.renew_from(held, end),
            (_, Some(Failure::Lapse { grace })) => self.fail_charge(held, grace),
            (_, Some(Failure::Unpaid)) => self.fail_charge(held, Interval::ZERO),
            (_, Some(Failure::PastDue)) => {
                let held = self.renew_from(held, end);
                self.purchase(held).billing_issue_at = Some(now);
                self.announce(held, Notice::BillingIssue { grace_until: None });
            }
        }
    }

    /// Starts the next period, of the next product if a change is waiting. Returns the purchase that goes on.
    pub fn renew_from(&mut self, held: Held, starts_at: Timestamp) -> Held {
        let now = self.now;
        let purchase = self.purchase(held);
        let (product, changes) = match std::mem::replace(&mut purchase.next, Next::Renew) {
            Next::ChangeTo(product) => (product, true),
            _ => (purchase.product().clone(), false),
        };
        let standing = match purchase.failure {
            Some(Failure::PastDue) => Standing::PastDue,
            Some(Failure::Unpaid) => Standing::Unpaid { cycle_starts_at: starts_at },
            _ if changes && starts_at > now => Standing::Upcoming,
            _ => Standing::Active,
        };
        let is_purchase =
            changes && purchase.store() == Store::PlayStore && purchase.readings().play_deferred_change_is_purchase;
        let notice = if is_purchase { Notice::InitialPurchase } else { self.renewal_notice(held) };

        let ends_at = starts_at + product.period();
        let mut transaction = self.next_transaction(held, product, starts_at);
        let withheld = matches!(standing, Standing::Unpaid { .. });
        if withheld || standing == Standing::PastDue {
            transaction.price_cents = 0;
        }
        let continued = self.continue_with(held, Period { withheld, ..Period::new(transaction, Some(ends_at)) });
        if standing == Standing::Upcoming {
            self.purchase(held).standing = Standing::HandingOver;
        }
        self.purchase(continued).standing = standing;
        self.announce_charge(continued, notice);
        continued
    }

    pub fn renewal_notice(&mut self, held: Held) -> Notice {
        Notice::Renewal { converts_trial: self.purchase(held).latest().transaction.is_trial() }
    }

    /// The transaction that follows the purchase's latest, at the full price.
    pub fn next_transaction(&mut self, held: Held, product: Arc<Product>, starts_at: Timestamp) -> Transaction {
        let last = self.purchase(held).latest().transaction.clone();
        let mut next = Transaction { starts_at, ..self.first_transaction(product, last.store, last.environment) };
        if last.product == next.product {
            next.price_cents = self.purchase(held).renewal_price_cents;
            next.id = last.store.renewal_id(&last, starts_at).unwrap_or(next.id);
        } else if last.store == Store::PlayStore {
            // Play gives another product another order.
            return next;
        }
        if last.family_shared {
            next.family_shared = true;
            next.price_cents = 0;
        }
        Transaction { original_id: last.original_id.clone(), renewal_number: last.renewal_number + 1, ..next }
    }

    /// Adds the period to the purchase or, if it is of another product, to a new purchase that replaces it.
    pub fn continue_with(&mut self, held: Held, period: Period) -> Held {
        if *self.purchase(held).product() == period.transaction.product {
            self.purchase(held).periods.push(period);
            return held;
        }
        let successor = self.open(period);
        let [old, new] = self.customer.purchases.get_disjoint_mut([held, successor]).expect("the successor is new");
        old.standing = Standing::Replaced;
        old.successor = Some(new.id);
        new.failure = old.failure;
        new.changed_hands = old.changed_hands;
        successor
    }
}
