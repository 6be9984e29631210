//! The access that RevenueCat lends while it cannot reach a store to validate a purchase.

use std::sync::Arc;

use jiff::Timestamp;

use super::account::Account;
use crate::event::Detail;
use crate::{ActionError, Interval, Order, Outage, Product, Store};

const GRANT_LENGTH: Interval = Interval::hours(24);

/// Always in production, since its event has no environment to say otherwise.
#[derive(Debug, Clone)]
pub(crate) struct TemporaryGrant {
    pub product: Arc<Product>,
    pub expires_at: Timestamp,
    store: Store,
    /// When the store will confirm the purchase, if ever.
    confirmed_at: Option<Timestamp>,
}

impl TemporaryGrant {
    pub(super) fn next_due(&self) -> Timestamp {
        self.confirmed_at.unwrap_or(self.expires_at)
    }

    fn order(&self) -> Order {
        Order { store: self.store, ..Order::of(&self.product.id) }
    }
}

impl Account<'_> {
    pub fn grant_temporarily(&mut self, outage: &Outage) -> Result<(), ActionError> {
        let grant = TemporaryGrant {
            product: self.catalogue_product(&outage.product)?,
            expires_at: self.now + GRANT_LENGTH,
            store: outage.store,
            confirmed_at: outage.confirmed_after.map(|wait| self.now + wait),
        };
        self.admit(&grant.order())?;
        if grant.product.entitlements.is_empty() {
            return Err(ActionError::NoEntitlement(outage.product.clone()));
        } else if outage.confirmed_after > Some(GRANT_LENGTH) {
            return Err(ActionError::OutageTooLong);
        }
        self.customer.temporary_grants.push(grant);
        self.emit(Detail::TemporaryGrant { store: outage.store });
        Ok(())
    }

    pub fn settle_temporary_grants(&mut self) {
        let now = self.now;
        let due: Vec<_> = self.customer.temporary_grants.extract_if(.., |grant| grant.next_due() <= now).collect();
        for grant in due {
            // The customer may have bought the same again meanwhile, and then the grant just runs out.
            let is_replaced = grant.confirmed_at.is_some() && self.buy(&grant.order()).is_ok();
            if !is_replaced && grant.expires_at > now {
                self.customer.temporary_grants.push(TemporaryGrant { confirmed_at: None, ..grant });
            }
        }
    }
}
