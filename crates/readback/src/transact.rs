//! Passes a spend or a grant to RevenueCat, for a currency that it keeps.

use std::collections::BTreeMap;

use steadycat_core::{Balances, Urgency, UserId};
use steadycat_engine::{Refusal, Request, Transacted};
use steadycat_revenuecat::api::Domain;

use crate::read::into_balances;
use crate::{ReadBack, Result};

impl ReadBack {
    /// RevenueCat gets the caller's own key, so after a failure of unknown result the request is safe to repeat.
    pub async fn transact(&self, request: Request) -> Result<Result<Transacted, Refusal>> {
        let repeat = request.clone();
        if let Some(answer) = self.on_engine(move |engine| engine.wallets().earlier_answer(&repeat)).await? {
            return Ok(answer);
        }
        let asked_at = self.engine.now();
        let balances = self.adjust(&request.user, &request.adjustments, &request.idempotency_key).await?;
        self.on_engine(move |engine| engine.wallets().record_remote(&request, &balances, asked_at)).await
    }

    pub async fn reverse(&self, user: UserId, made: Transacted) -> Result<Result<Transacted, Refusal>> {
        let undone = made.adjustments.iter().map(|(currency, change)| (currency.clone(), -change)).collect();
        let asked_at = self.engine.now();
        let balances = self.adjust(&user, &undone, &format!("reverse-{}", made.id)).await?;
        self.on_engine(move |engine| engine.wallets().reverse(&user, &made.id, Some((&balances, asked_at)))).await
    }

    async fn adjust(&self, user: &UserId, adjustments: &BTreeMap<String, i64>, key: &str) -> Result<Balances> {
        let page = self
            .call(Domain::Currencies, Urgency::Caller, || self.client.transact(user.as_str(), adjustments, key))
            .await?;
        let listing = steadycat_revenuecat::api::Listing::Balances { customer: user.as_str() };
        // A balance that is left out counts as zero, so a list that goes on must be read whole.
        Ok(into_balances(if page.next.is_some() { self.list(listing, Urgency::Caller).await? } else { page.into() }))
    }
}
