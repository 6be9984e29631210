//! Whether one plan took another's place. Access, wallets and cases all decide that here.

use std::time::Duration;

use super::likeness::{Sale, is_same_name};
use crate::{Terms, Time};

/// A PRODUCT_CHANGE and the purchase of the new product are stamped within this long.
const ANNOUNCED_TOGETHER: Duration = Duration::from_mins(1);

/// What a PRODUCT_CHANGE says. Its terms are those of the outgoing plan.
#[derive(Clone, Copy)]
pub(crate) struct ProductChange<'a> {
    pub sent_at: Time,
    pub terms: &'a Terms,
}

impl ProductChange<'_> {
    /// Whether it is the change that began `new` at `at`. Play may still state the old end, so its own time counts too.
    pub fn began(self, new: &Terms, at: Time) -> bool {
        let mut moments = self.terms.end.into_iter().chain([self.sent_at]);
        moments.any(|moment| moment.is_within(ANNOUNCED_TOGETHER, at)) && may_be_announced(new, self.terms)
    }
}

impl Sale<'_> {
    /// `same_purchase` says whether the two share an original transaction.
    pub fn may_replace(self, old: Self, same_purchase: bool) -> bool {
        // Apple keeps the original transaction, so there another one is another subscription. A read gives none.
        let is_separate = old.store.is_apple() && !same_purchase && !self.from_read && !old.from_read;
        !self.one_time
            && !old.one_time
            && !is_separate
            && self.store.may_be(old.store)
            && self.terms.family_shared == old.terms.family_shared
    }
}

/// Whether `new` is the product that `old` is to change to, or none was named.
pub(crate) fn may_be_announced(new: &Terms, old: &Terms) -> bool {
    let is_new = |next: &str| new.product.as_deref().is_some_and(|product| is_same_name(next, product));
    old.next_product.as_deref().is_none_or(is_new)
}
