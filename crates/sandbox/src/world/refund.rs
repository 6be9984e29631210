//! Refunds, which concern only a purchase's latest period.

use super::account::Account;
use super::purchase::Standing;
use crate::event::{Notice, Reason};
use crate::{ActionError, Store, Target};

impl Account<'_> {
    pub fn refund(&mut self, target: &Target) -> Result<(), ActionError> {
        let (held, now) = (self.find(target, |_| true)?, self.now);
        let purchase = self.purchase(held);
        purchase.require_period_started(now)?;
        let ends_access = purchase.gives_access() && !purchase.is_one_time();
        let keeps_renewing = purchase.store() == Store::AppStore
            && purchase.readings().refund_keeps_renewal
            && purchase.require_renewing().is_ok()
            && purchase.failure.is_none();
        let period = purchase.latest_mut();
        if period.transaction.price_cents == 0 || period.refunded_at.is_some() {
            return Err(ActionError::NothingToRefund);
        }
        period.refunded_at = Some(now);
        period.grace_until = None;
        purchase.standing = if keeps_renewing { Standing::Refunded } else { Standing::Ended };

        self.announce(held, Notice::Cancellation(Reason::CustomerSupport));
        if ends_access && self.config.readings.expiration_after_refund {
            self.announce(held, Notice::Expiration(Reason::CustomerSupport));
        }
        self.claw_back_grants(held);
        Ok(())
    }

    pub fn reverse_refund(&mut self, target: &Target) -> Result<(), ActionError> {
        let refunded = self.find(target, |purchase| purchase.latest().refunded_at.is_some());
        let (held, now) = (refunded.map_err(|_| ActionError::NotRefunded)?, self.now);
        let purchase = self.purchase(held);
        purchase.require_store(&[Store::AppStore], "reversing a refund")?;
        purchase.latest_mut().refunded_at = None;
        if purchase.period_end() > now {
            purchase.standing = Standing::Active;
        }
        self.announce(held, Notice::RefundReversed);
        self.return_clawback(held);
        Ok(())
    }
}
