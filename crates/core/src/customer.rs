use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ownership::StoreUse;
use crate::temporary::TemporaryGrants;
use crate::{Custody, Identity, Lists, Packs, PurchaseKey, ReadStamp, Time, Transfer, UserId, is_default};

/// Who a customer is, and the transfers they took part in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Customer {
    pub identity: Identity,
    /// Whether any fact of theirs could open a recovery case.
    #[serde(default, skip_serializing_if = "is_default")]
    pub troubled: bool,
    /// In event order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) transfers: BTreeSet<Transfer>,
    /// When each id first had a purchase in each store. It settles a transfer that does not name its store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) stores: BTreeSet<StoreUse>,
    /// The latest reading of each list, by the id that was asked for.
    #[serde(default, skip_serializing_if = "is_default")]
    subscription_reads: BTreeMap<UserId, ReadStamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    one_time_reads: BTreeMap<UserId, ReadStamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub temporary: TemporaryGrants,
    #[serde(default, skip_serializing_if = "is_default")]
    pub packs: Packs,
}

impl Customer {
    /// Returns whether that was news.
    pub fn record_transfer(&mut self, transfer: &Transfer) -> bool {
        self.transfers.insert(transfer.clone())
    }

    /// Notes that the customer had a transferable purchase. Returns whether that was news.
    pub fn record_purchase(&mut self, key: &PurchaseKey, custody: &Custody) -> bool {
        !key.store.is_unknown()
            && self.use_store(StoreUse {
                environment: key.environment,
                store: key.store.clone(),
                user: custody.user.clone(),
                since: custody.since,
            })
    }

    /// Returns whether that was news.
    pub fn record_read(&mut self, user: &UserId, lists: Lists, stamp: &ReadStamp) -> bool {
        let mut changed = false;
        for (read, latest) in
            [(lists.subscriptions, &mut self.subscription_reads), (lists.one_time, &mut self.one_time_reads)]
        {
            if read && latest.get(user).is_none_or(|known| known < stamp) {
                latest.insert(user.clone(), stamp.clone());
                changed = true;
            }
        }
        changed
    }

    /// When a read that is stored `now` counts as asked: after any stored one that a wrong clock has dated ahead.
    pub fn date_read(&self, asked_at: Time, now: Time) -> Time {
        let latest = self.subscription_reads.values().chain(self.one_time_reads.values()).map(|it| it.asked_at).max();
        latest.filter(|&latest| latest > now).map_or(asked_at, |latest| latest + Duration::from_millis(1))
    }

    /// The readings that would have listed a purchase of `holder`'s: those of ids known by then to be the same customer.
    pub fn reads_of<'a>(&'a self, holder: &'a UserId, one_time: bool) -> impl Iterator<Item = &'a ReadStamp> {
        let reads = if one_time { &self.one_time_reads } else { &self.subscription_reads };
        let covers = move |&(user, read): &(&UserId, &ReadStamp)| {
            user == holder || self.identity.known_as(user, read.at).contains(holder)
        };
        reads.iter().filter(covers).map(|(_, read)| read)
    }

    pub fn merge(&mut self, other: Self) {
        self.subscription_reads.extend(other.subscription_reads);
        self.one_time_reads.extend(other.one_time_reads);
        self.identity.merge(other.identity);
        self.temporary.merge(other.temporary);
        self.packs.merge(other.packs);
        self.troubled |= other.troubled;
        self.transfers.extend(other.transfers);
        for used in other.stores {
            self.use_store(used);
        }
    }

    pub fn rename(&mut self, renaming: &crate::Renaming) {
        let transfer = |mut transfer: Transfer| {
            renaming.apply(transfer.from.iter_mut().chain([&mut transfer.to]));
            transfer
        };
        self.identity.rename(renaming);
        self.transfers = self.transfers.iter().cloned().map(transfer).collect();
        self.stores =
            self.stores.iter().cloned().map(|used| StoreUse { user: renaming.of(used.user), ..used }).collect();
        renaming.keys(&mut self.subscription_reads);
        renaming.keys(&mut self.one_time_reads);
    }

    /// The transfers away from this customer at `time` or later.
    pub fn outgoing_since(&self, time: Time) -> impl Iterator<Item = &Transfer> {
        let recent = self.transfers.iter().rev().take_while(move |transfer| transfer.at >= time);
        recent.filter(|transfer| transfer.from.iter().any(|id| self.identity.aliases().contains(id)))
    }

    /// Everyone whose purchases may have been handed to this customer.
    pub fn senders(&self) -> impl Iterator<Item = &UserId> {
        let incoming = self.transfers.iter().filter(|transfer| self.identity.aliases().contains(&transfer.to));
        incoming.flat_map(|transfer| &transfer.from)
    }

    /// Whether a transfer away from them moves nothing, because it lacks a store or an environment and several fit.
    pub fn doubts(&self, transfer: &Transfer) -> bool {
        transfer.is_doubtful(self)
    }

    pub fn count_transfers(&self) -> usize {
        self.transfers.len()
    }

    fn use_store(&mut self, used: StoreUse) -> bool {
        let same = |known: &StoreUse| {
            (known.environment, &known.store, &known.user) == (used.environment, &used.store, &used.user)
        };
        if self.stores.iter().any(|known| same(known) && known.since <= used.since) {
            return false;
        }
        self.stores.retain(|known| !same(known));
        self.stores.insert(used)
    }
}
