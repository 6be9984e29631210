//! Charges that fail, and their recovery.

use super::account::{Account, Held};
use super::purchase::{Failure, Next, Standing};
use crate::event::{Notice, Reason};
use crate::{ActionError, Decline, Interval, Store};

/// How long Stripe waits for a first invoice to be paid.
const INCOMPLETE_FOR: Interval = Interval::hours(23);

impl Account<'_> {
    pub fn decline_card(&mut self, held: Held, decline: &Decline) -> Result<(), ActionError> {
        let purchase = self.purchase(held);
        purchase.require_renewing()?;
        let on_stripe = |failure, feature| purchase.require_store(&[Store::Stripe], feature).map(|()| failure);
        let failure = match (decline.grace, decline.past_due, decline.unpaid) {
            (grace, false, false) => Failure::Lapse { grace: grace.unwrap_or_default() },
            (None, true, false) => on_stripe(Failure::PastDue, "staying past due")?,
            (None, false, true) => on_stripe(Failure::Unpaid, "staying unpaid")?,
            _ => return Err(ActionError::SeveralDeclines),
        };
        purchase.failure = Some(failure);
        Ok(())
    }

    pub fn recover(&mut self, held: Held) -> Result<(), ActionError> {
        let now = self.now;
        let purchase = self.purchase(held);
        let end = purchase.period_end();
        let keeps_cycle = purchase.store() == Store::RcBilling || !purchase.readings().recovery_restarts_cycle;
        let starts_at = match purchase.standing {
            Standing::Active if purchase.failure.take().is_some() => return Ok(()),
            Standing::FailedEarly => {
                purchase.latest_mut().grace_until = None;
                end
            }
            // Paying within grace keeps the cycle, so the period is backdated.
            Standing::InGrace if keeps_cycle && end + purchase.product().period() > now => end,
            Standing::InGrace | Standing::InBillingRetry { .. } => now,
            Standing::PastDue | Standing::Incomplete { .. } => purchase.latest().transaction.starts_at,
            Standing::Unpaid { cycle_starts_at } => cycle_starts_at,
            _ => return Err(purchase.wrong_standing()),
        };
        purchase.failure = None;
        purchase.billing_issue_at = None;
        self.renew_from(held, starts_at);
        Ok(())
    }

    pub fn fail_charge(&mut self, held: Held, grace: Interval) {
        let now = self.now;
        let purchase = self.purchase(held);
        let end = purchase.period_end();
        purchase.standing = Standing::FailedEarly;
        purchase.latest_mut().grace_until = (grace > Interval::ZERO).then(|| end + grace);
        self.announce_failure(held);
        if now >= end {
            self.start_grace(held);
        }
    }

    pub fn fail_first_invoice(&mut self, held: Held) {
        let now = self.now;
        let purchase = self.purchase(held);
        purchase.standing = Standing::Incomplete { until: purchase.period_end().min(now + INCOMPLETE_FOR) };
        purchase.latest_mut().withheld = true;
        self.announce_failure(held);
    }

    pub fn start_grace(&mut self, held: Held) {
        let purchase = self.purchase(held);
        match purchase.latest().grace_until {
            Some(_) => purchase.standing = Standing::InGrace,
            None => self.lapse_unpaid(held),
        }
    }

    pub fn lapse_unpaid(&mut self, held: Held) {
        let purchase = self.purchase(held);
        let end = purchase.period_end();
        if purchase.failure == Some(Failure::Unpaid) {
            // The cycles to come are those of the product that was not paid for.
            purchase.next = Next::Renew;
            purchase.standing = Standing::Unpaid { cycle_starts_at: end };
        } else {
            let window = purchase.store().retry_window(purchase.readings());
            purchase.standing = Standing::InBillingRetry { until: end + window };
        }
        self.announce(held, Notice::Expiration(Reason::BillingError));
    }

    fn announce_failure(&mut self, held: Held) {
        let now = self.now;
        let purchase = self.purchase(held);
        purchase.billing_issue_at = Some(now);
        let grace_until = purchase.latest().reported_grace();
        self.announce(held, Notice::BillingIssue { grace_until });
        self.announce(held, Notice::Cancellation(Reason::BillingError));
    }
}
