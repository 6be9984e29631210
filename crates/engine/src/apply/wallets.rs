//! What a batch of facts does to wallets.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use steadycat_core::{Drift, FactKind};
use steadycat_store::{CustomerId, PartId};

use super::Applied;
use crate::ledger::{BalanceRead, Crediting, Ledger, Occasion, currency_event_key};
use crate::records::{Circle, WorkingSet};
use crate::{Result, Resulting};

pub(super) fn follow(state: &mut WorkingSet<'_>, batch: &mut [Applied<'_>]) -> Result<()> {
    state.with_ledger(|ledger| {
        let mirrored_keys = batch.iter().filter_map(|applied| currency_event_key(applied.logged)).collect_vec();
        ledger.load_archived_lots(mirrored_keys.iter())?;
        let mut merged = Vec::new();
        for applied in batch.iter_mut() {
            mirror(ledger, applied)?;
            if applied.effect.merged {
                for user in &applied.effect.parties {
                    let id = ledger.state.customer_of(user)?;
                    ledger.follow_merge(id, &applied.logged.id.0)?;
                    merged.push(id);
                }
            }
        }
        if ledger.state.settings.keeps_reports() { credit_payments(ledger, batch, &merged) } else { Ok(()) }
    })
}

fn mirror(ledger: &mut Ledger<'_, '_>, applied: &mut Applied<'_>) -> Result<()> {
    let logged = applied.logged;
    match (&logged.fact.kind, logged.fact.users.first()) {
        (FactKind::Currency(event), Some(user)) => ledger.mirror_event(logged, user, event),
        (FactKind::Read(reading), Some(user)) => {
            let Some(balances) = &reading.balances else { return Ok(()) };
            let read = BalanceRead { user, balances, asked_at: reading.asked_at, may_lag: true, detail: &logged.id.0 };
            let mirrored = ledger.mirror_read(&read)?;
            applied.effect.doubted = mirrored.doubted;
            note_drift(applied, mirrored.corrected);
            Ok(())
        }
        _ => Ok(()),
    }
}

fn credit_payments(ledger: &mut Ledger<'_, '_>, batch: &mut [Applied<'_>], merged: &[CustomerId]) -> Result<()> {
    let mut told = ledger.state.file_reports(batch.iter().map(|applied| applied.logged))?;
    add_transferred(ledger, batch, &mut told)?;
    let mut facts_by_part: HashMap<PartId, Vec<usize>> = HashMap::default();
    for (fact, parts) in told.into_iter().enumerate() {
        parts.into_iter().for_each(|part| facts_by_part.entry(part).or_default().push(fact));
    }
    let mut seeds = facts_by_part.keys().copied().sorted_unstable().collect_vec();
    seeds.extend(ledger.state.parts_with_reports(merged)?);
    let circles = ledger.state.circles(seeds)?;

    let facts_of =
        |circle: &Circle| circle.iter().filter_map(|id| facts_by_part.get(id)).flatten().copied().collect_vec();
    let facts = circles.iter().map(facts_of).collect_vec();
    let occasions = circles.iter().zip(&facts).map(|(circle, facts)| Occasion {
        circle,
        cause: facts.iter().max().map(|&last| &batch[last].logged.id),
        // If an event came with the read, the change may be the event's.
        is_by_reads: facts.iter().all(|&fact| batch[fact].logged.is_read()),
    });
    let late = batch.iter().filter(|applied| applied.again).map(|applied| applied.logged.id.clone()).collect();
    let repaired = ledger.credit(occasions, &Crediting { late, ..Crediting::default() })?;

    for (facts, repaired) in facts.iter().zip(repaired) {
        if let Some(&last) = facts.iter().max() {
            note_drift(&mut batch[last], repaired);
        }
    }
    Ok(())
}

/// Adds to each fact's parts those with payments whose way through transfers it may have changed. Of the facts that
/// name one customer, the last stands for all.
fn add_transferred(ledger: &mut Ledger<'_, '_>, batch: &[Applied<'_>], told: &mut [Vec<PartId>]) -> Result<()> {
    let mut seen = HashSet::default();
    for (applied, parts) in batch.iter().zip(told).rev() {
        let mut parties = Vec::new();
        for user in &applied.effect.parties {
            let id = ledger.state.customer_of(user)?;
            if ledger.state.customer(id)?.count_transfers() > 0 && !seen.contains(&id) {
                parties.push(user.clone());
            }
        }
        let payers = ledger.state.with_senders(parties)?.into_iter().filter(|&id| seen.insert(id)).collect_vec();
        for id in payers {
            // The archive matters only if it has a purchase that lasts.
            let record = ledger.state.holder(id)?;
            let days = record.parts().filter(|(day, part)| *day == 0 || part.state().has_lasting_report());
            parts.extend(days.map(|(day, _)| PartId::new(id, day)));
        }
    }
    Ok(())
}

fn note_drift(applied: &mut Applied<'_>, repaired: Vec<Drift>) {
    if let Some(Resulting::Read { drift, .. }) = &mut applied.effect.resulting {
        drift.extend(repaired);
    }
}
