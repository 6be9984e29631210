//! Gathers what decides a customer's access.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;
use steadycat_core::{Case, Environment, FactKind, PurchaseKey, UserId};

use super::customers::view;
use super::events::records;
use crate::ledger::{Account, entries};
use crate::recovery::CustomerCases;
use crate::{CaseRecord, CustomerView, EventRecord, LedgerEntry, Queries, Result};

const LEDGER_ENTRIES_SHOWN: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Explanation {
    pub production: CustomerView,
    pub sandbox: CustomerView,
    /// In event order. It includes what happened to a purchase before it was transferred here.
    pub timeline: Vec<EventRecord>,
    /// The latest entries in production, newest first.
    pub ledger: Vec<LedgerEntry>,
    /// Of both environments.
    pub cases: Vec<CaseRecord>,
}

impl Queries<'_> {
    pub fn explain(&self, user: &UserId) -> Result<Option<Explanation>> {
        self.inspect(|state| {
            let Some(id) = state.find(user)? else { return Ok(None) };
            let cases = CustomerCases::of(state, id)?.into_told(state.db)?;
            let (production, sandbox) =
                (view(state, id, Environment::Production)?, view(state, id, Environment::Sandbox)?);

            let held = [&production, &sandbox].into_iter().flat_map(|view| &view.holdings.subscriptions);
            let held: HashSet<&PurchaseKey> = held.map(|subscription| &subscription.key).collect();
            let own = production.customer.identity.aliases();
            let (customers, mut related) = (state.with_senders(vec![user.clone()])?, BTreeSet::new());
            for &other in &customers {
                related.extend(state.aliases(other)?);
            }
            let seqs = state.db.mentions(customers)?.into_iter().map(|(_, seq)| seq);
            let rows = state.db.facts(seqs.unique())?;

            let mut timeline = records(state.db, rows)?;
            timeline.retain(|EventRecord { fact, .. }| match &fact.kind {
                _ if fact.parties().flatten().any(|user| own.contains(user)) => true,
                FactKind::Purchase(event) => held.contains(&event.key),
                FactKind::Transfer(_) => related.contains(&fact.users[0]),
                _ => false,
            });
            timeline.sort_by_cached_key(|record| {
                let change = if let FactKind::Purchase(event) = &record.fact.kind { Some(event.change) } else { None };
                (record.fact.time(), change.is_none(), change, record.id.clone())
            });
            let ledger = entries(
                state.db,
                Account { customer: id, environment: Environment::Production },
                i64::MAX,
                LEDGER_ENTRIES_SHOWN,
            )?;
            Ok(Some(Explanation { production, sandbox, timeline, ledger, cases }))
        })
    }
}

/// What an event did for recovery.
pub fn recovery_note(cases: &[CaseRecord], event: &EventRecord) -> String {
    let moves =
        cases.iter().flat_map(|record| record.case.transitions.iter().map(move |transition| (record, transition)));
    let notes = moves.filter(|(_, transition)| transition.event.as_ref() == Some(&event.id));
    let notes =
        notes.map(|(record, transition)| format!("{} case: {}", record.case.kind, transition.reason)).join(", ");
    if !notes.is_empty() {
        return notes;
    }
    // One failed payment comes as several events, of which only the first opens the case.
    let is_about = |case: &&Case| {
        let at = event.fact.time();
        matches!(&event.fact.kind, FactKind::Purchase(told) if told.key.is_same(&case.purchase) && told.terms.start == case.period_start)
            && case.opened_at() <= at
            && case.closed_at().is_none_or(|end| at < end)
    };
    let open = cases.iter().map(|record| &record.case).find(is_about);
    open.map_or("no eligible recovery case".into(), |case| format!("{} case: already open", case.kind))
}
