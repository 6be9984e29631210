//! Reads one customer.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use steadycat_core::{Balances, Fact, FactKind, Lists, Reading, Time, Trigger, Urgency, UserId};
use steadycat_engine::{ManagementPage, ReadTask, storable};
use steadycat_revenuecat::api::{ApiError, Listing};
use steadycat_revenuecat::objects::{
    ActiveEntitlement, Balance, Holding, Named, Product, Purchase, Subscription, SubscriptionTransaction,
};

use crate::calls::Listed;
use crate::{Error, ReadBack, Result, observe};

/// The catalogue is read again for a product that is not in it, but no more often than this.
const CATALOGUE_PAUSE: Duration = Duration::from_mins(5);

/// The stores' ids of products, by RevenueCat's own.
#[derive(Default)]
pub(crate) struct Products {
    names: HashMap<String, String>,
    read_at: Option<Time>,
}

impl ReadBack {
    pub(crate) async fn read(&self, task: &ReadTask, urgency: Urgency) -> Result<Fact> {
        self.read_with_pages(task, urgency).await.map(|(fact, _)| fact)
    }

    /// The address of a page may name its customer, so it stays out of the fact.
    pub(crate) fn read_with_pages<'a>(
        &'a self,
        task: &'a ReadTask,
        urgency: Urgency,
    ) -> BoxFuture<'a, Result<(Fact, Vec<ManagementPage>)>> {
        // Boxed, or every crate that awaits it would compile all of it again.
        Box::pin(self.read_all_needed(task, urgency))
    }

    async fn read_all_needed(&self, task: &ReadTask, urgency: Urgency) -> Result<(Fact, Vec<ManagementPage>)> {
        let user = task.user.clone();
        let temporary = task.lists.temporary
            || task.trigger == Trigger::Sync
            || self.on_engine(move |engine| engine.may_have_temporary_grant(&user)).await?;
        // Only both lists of purchases can say that an active entitlement is a temporary grant.
        let for_temporary = Lists { subscriptions: temporary, one_time: temporary, temporary, ..Lists::NONE };
        let (fact, pages) = self.read_lists(task, task.lists.union(for_temporary), urgency).await?;
        Ok((self.add_transactions(fact, urgency).await?, pages))
    }

    /// Adds the transactions of each subscription that may have a payment which no event has told of.
    async fn add_transactions(&self, fact: Fact, urgency: Urgency) -> Result<Fact> {
        if self.engine.config().currencies.is_empty() {
            return Ok(fact);
        }
        let (in_doubt, mut fact) =
            self.on_engine(|engine| Ok((engine.wallets().subscriptions_in_doubt(&fact)?, fact))).await?;
        let FactKind::Read(reading) = &mut fact.kind else { return Ok(fact) };
        for observed in reading.observed.iter_mut().filter(|observed| in_doubt.contains(&observed.id)) {
            let listing = Listing::SubscriptionTransactions { subscription: &observed.id };
            let listed = if_offered(self.list::<SubscriptionTransaction>(listing, urgency).await.map(Some))?;
            observed.transactions = items(listed).map(observe::transaction).collect();
        }
        Ok(fact)
    }

    async fn read_lists(&self, task: &ReadTask, lists: Lists, urgency: Urgency) -> Result<(Fact, Vec<ManagementPage>)> {
        let (asked_at, customer) = (self.engine.now(), task.user.as_str());
        // These come before the purchases, so that one which is made meanwhile cannot pass for a temporary grant.
        let active =
            self.wanted::<ActiveEntitlement>(lists.temporary, Listing::ActiveEntitlements { customer }, urgency);
        let active = if_offered(active.await)?;
        // This list finds out whether the customer exists, before more calls are spent.
        let subscriptions =
            self.wanted::<Subscription>(lists.subscriptions, Listing::Subscriptions { customer }, urgency).await?;
        let (purchases, aliases, balances) = tokio::join!(
            self.wanted::<Purchase>(lists.one_time, Listing::Purchases { customer }, urgency),
            self.wanted::<Named>(lists.aliases, Listing::Aliases { customer }, urgency),
            self.wanted::<Balance>(lists.balances, Listing::Balances { customer }, urgency),
        );
        let (purchases, aliases, balances) = (purchases?, if_offered(aliases)?, if_offered(balances)?);
        let moments = [earliest(&subscriptions), earliest(&purchases), earliest(&balances)];
        let at = moments.into_iter().flatten().min().ok_or(ApiError::Missing)?;

        let mut ids: Vec<String> = items(aliases).map(|alias| alias.id).collect();
        let (mut observed, mut given, mut pages) = (Vec::new(), HashSet::new(), Vec::new());
        for mut subscription in items(subscriptions) {
            let id = subscription.holding.id.clone();
            let listing = Listing::SubscriptionEntitlements { subscription: &id };
            let product = self.complete(&mut subscription.holding, listing, urgency).await?;
            ids.extend(subscription.holding.customer_id.clone());
            given.extend(entitlement_ids(&subscription.holding).filter(|_| subscription.gives_access));
            let url = subscription.management_url.take();
            let seen = observe::subscription(subscription, product);
            pages.extend(seen.as_ref().zip(url).map(|(seen, url)| observe::page(seen, &url)));
            observed.extend(seen);
        }
        for mut purchase in items(purchases) {
            let id = purchase.holding.id.clone();
            let product =
                self.complete(&mut purchase.holding, Listing::PurchaseEntitlements { purchase: &id }, urgency).await?;
            ids.extend(purchase.holding.customer_id.clone());
            given.extend(entitlement_ids(&purchase.holding).filter(|_| purchase.holding.status == "owned"));
            observed.extend(observe::purchase(purchase, product));
        }
        let mut users = vec![task.user.clone()];
        for id in ids.into_iter().filter_map(UserId::new) {
            if !users.contains(&id) {
                users.push(id);
            }
        }
        let temporary = self.temporary_grants(items(active).collect(), &given, at).await?;
        let (trigger, balances) = (task.trigger.clone(), balances.map(into_balances));
        let reading = Reading { trigger, asked_at, lists, observed, balances, temporary, packs: None };
        Ok((Fact { at: Some(at), users, kind: FactKind::Read(Box::new(reading)) }, pages))
    }

    async fn wanted<T: DeserializeOwned>(
        &self,
        wanted: bool,
        listing: Listing<'_>,
        urgency: Urgency,
    ) -> Result<Option<Listed<T>>> {
        if wanted { self.list(listing, urgency).await.map(Some) } else { Ok(None) }
    }

    /// Fetches the rest of its entitlements, and returns the store's id of its product.
    async fn complete(
        &self,
        holding: &mut Holding,
        entitlements: Listing<'_>,
        urgency: Urgency,
    ) -> Result<Option<String>> {
        if holding.entitlements.next_page.is_some() {
            holding.entitlements.items = self.list(entitlements, urgency).await?.items;
        }
        let Some(id) = &holding.product_id else { return Ok(None) };
        let (mut products, now) = (self.products.lock().await, self.engine.now());
        if !products.names.contains_key(id) && products.read_at.is_none_or(|read_at| now > read_at + CATALOGUE_PAUSE) {
            let catalogue = if_offered(self.list::<Product>(Listing::Products, Urgency::Caller).await.map(Some));
            // Access does not depend on a product's name, so only the credits of a lost purchase wait for it.
            products.read_at = catalogue.is_ok().then_some(now);
            products.names.extend(
                items(catalogue.unwrap_or_default()).map(|product| (product.id, storable(&product.store_identifier))),
            );
        }
        Ok(products.names.get(id).cloned())
    }
}

pub(crate) fn into_balances(listed: Listed<Balance>) -> Balances {
    let amounts = listed.items.into_iter().map(|balance| (storable(&balance.currency_code), balance.balance));
    Balances { through: listed.latest, amounts: amounts.collect() }
}

/// For a list that access can do without, should the key or the project not offer it.
pub(crate) fn if_offered<T>(listed: Result<Option<T>>) -> Result<Option<T>> {
    match listed {
        Err(Error::Api(ApiError::Forbidden | ApiError::Missing | ApiError::Refused { .. })) => Ok(None),
        other => other,
    }
}

fn entitlement_ids(holding: &Holding) -> impl Iterator<Item = String> {
    holding.entitlements.items.iter().filter_map(|entitlement| entitlement.id.clone())
}

fn earliest<T>(listed: &Option<Listed<T>>) -> Option<Time> {
    listed.as_ref().map(|listed| listed.earliest)
}

fn items<T>(listed: Option<Listed<T>>) -> impl Iterator<Item = T> {
    listed.into_iter().flat_map(|listed| listed.items)
}
