//! Price increases that the customer must agree to.

use super::account::{Account, Held};
use super::purchase::Next;
use crate::event::Notice;
use crate::{ActionError, Store};

const INCREASE_PERCENT: u64 = 20;

impl Account<'_> {
    pub fn raise_price(&mut self, held: Held) -> Result<(), ActionError> {
        let purchase = self.purchase(held);
        purchase.require_store(&[Store::AppStore, Store::PlayStore], "consent to a price increase")?;
        purchase.require_active()?;
        if purchase.next != Next::Renew {
            return Err(ActionError::NotRenewing);
        }
        purchase.next = Next::AwaitConsent;
        self.announce(held, Notice::ConsentRequired);
        Ok(())
    }

    pub fn consent(&mut self, held: Held) -> Result<(), ActionError> {
        let purchase = self.purchase(held);
        purchase.require_active()?;
        if purchase.next != Next::AwaitConsent {
            return Err(ActionError::NoPriceIncrease);
        }
        purchase.next = Next::Renew;
        let increase = purchase.renewal_price_cents.saturating_mul(INCREASE_PERCENT).div_ceil(100);
        purchase.renewal_price_cents = (purchase.renewal_price_cents + increase).min(u32::MAX.into());
        self.announce(held, Notice::ConsentApproved);
        Ok(())
    }
}
