//! Keeps what arrives for an erased customer from bringing their data back.

use std::borrow::Cow;

use itertools::Itertools;
use steadycat_core::{Fact, FactKind, Renaming, UserId};
use steadycat_store::{Db, ErasureRow};

use super::Delivery;
use crate::Result;
use crate::storage::erasures::erasures;
use crate::storage::json;

/// A fact that names an erased id is stored under its pseudonym, with no body. Needs the log lock.
pub(super) fn screen<'a>(
    db: &mut Db,
    deliveries: &'a [Delivery],
    is_new: impl Fn(&Delivery) -> bool,
) -> Result<Cow<'a, [Delivery]>> {
    let mut screened = Cow::Borrowed(deliveries);
    if !db.has_erasures()? {
        return Ok(screened);
    }
    let mut facts: Vec<Fact> = deliveries.iter().map(|delivery| json::decompress(&delivery.row.fact)).try_collect()?;
    let mut erased = erasures(db, facts.iter_mut().flat_map(Fact::ids_mut).map(|id| &*id))?;
    if erased.is_empty() {
        return Ok(screened);
    }
    for (index, mut fact) in facts.into_iter().enumerate().filter(|&(index, _)| is_new(&deliveries[index])) {
        let (time, before) = (fact.time().millis(), fact.clone());
        for user in &before.users {
            if let Some(erasure) =
                erased.get_mut(user).filter(|erasure| is_return(&before, deliveries[index].body.is_none(), erasure))
            {
                // The pseudonym becomes their alias, which gives them back all that they had paid for.
                erasure.returned_at = Some(time);
                fact.users.extend(UserId::new(&erasure.alias));
                db.save_erasures(std::slice::from_ref(erasure))?;
            }
        }
        let hidden = fact.ids_mut().into_iter().filter_map(|user| {
            let erasure = erased.get(user).filter(|erasure| erasure.returned_at.is_none_or(|at| time < at))?;
            Some((user.clone(), UserId::new(&erasure.alias)?))
        });
        let renaming = Renaming(hidden.collect());
        renaming.apply(fact.ids_mut());
        if fact != before {
            let delivery = &mut screened.to_mut()[index];
            delivery.row.fact = json::compress(&fact);
            delivery.body = delivery.body.take().filter(|_| renaming.0.is_empty());
        }
    }
    Ok(screened)
}

/// Whether they have become a customer again since the erasure, by a payment, a restore or a grant of credits.
/// A fact of `ours` that only names someone opens their wallet.
fn is_return(fact: &Fact, ours: bool, erasure: &ErasureRow) -> bool {
    let gains = match &fact.kind {
        FactKind::Purchase(event) => event.change.opens_period(),
        FactKind::Transfer(_) => true,
        FactKind::Identity => ours,
        _ => false,
    };
    let is_later = |at: steadycat_core::Time| ours || at.millis() > erasure.erased_at;
    gains && fact.at.is_some_and(is_later) && erasure.returned_at.is_none_or(|at| fact.time().millis() < at)
}
