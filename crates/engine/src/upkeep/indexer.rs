//! Follows the log at a distance, to keep what only operators need: counts, search indexes, prices and contacts. Applying an
//! event pays for none of it. A body is pruned only once it has been indexed.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Change, Drift, DriftKind, Environment, Fact, FactKind, PeriodKind, Time};
use steadycat_store::{Compressed, Db, Lock, OutcomeRow, Page, Seq};

use crate::recovery::Attributes;
use crate::storage::hashes::short_hash;
use crate::storage::log::{INDEXED, LoggedFact, applied_after, applied_through, indexed_through};
use crate::storage::prices::{Price, note_price};
use crate::storage::series::{BLOCK, type_label};
use crate::storage::{json, queue};
use crate::{Counts, LATENCY_BOUNDS_MS, Outcome, Result, Resulting, Series, Source, Upkeep};

const DRIFT_OF_ACCESS: [DriftKind; 3] = [DriftKind::MissingAccess, DriftKind::ExcessAccess, DriftKind::WrongExpiry];
const PAGE: usize = 2000;

/// What one page of the log adds.
#[derive(Default)]
struct Entries {
    /// Where the index stood, and how many facts had been rewritten, when the page was read.
    basis: (Seq, i64),
    through: Seq,
    is_full_page: bool,
    counts: Counts,
    transactions: BTreeMap<i64, Seq>,
    attributes: Attributes,
    prices: BTreeMap<String, Price>,
}

impl Upkeep<'_> {
    /// Indexes a page of the applied facts. Returns whether more may be waiting.
    pub fn index_events(&self) -> Result<bool> {
        if self.database.read(|db| Ok(indexed_through(db)? >= applied_through(db)?))? {
            return Ok(false);
        }
        let entries = self.database.snapshot(next_entries)?;
        self.database.write(Lock::State, |db| {
            // Another replica has indexed the page, or an erasure may have changed it.
            if entries.basis != (indexed_through(db)?, db.rewrites()?) {
                return Ok(true);
            }
            db.set_cursor(INDEXED, entries.through.0)?;
            entries.attributes.save(db)?;
            let are_new: Vec<_> =
                entries.prices.iter().map(|(product, &price)| note_price(db, product, price)).try_collect()?;
            if are_new.contains(&true) {
                // Open cases may lack an estimate of what is at risk.
                db.hasten_jobs(queue::REVIEW, i64::MAX, self.now().millis())?;
            }
            db.add_transaction_ids(entries.transactions)?;
            entries.counts.save(db).map(|()| entries.is_full_page)
        })
    }
}

fn next_entries(db: &mut Db) -> Result<Entries> {
    let indexed = indexed_through(db)?;
    let Page { rows, is_full } = applied_after(db, indexed, PAGE)?;
    let seqs = || rows.iter().map(|row| row.seq);
    let outcomes: HashMap<_, _> = db.outcomes(seqs())?.into_iter().map(|row| (row.seq, row)).collect();
    let bodies: HashMap<_, _> = db.bodies(seqs())?.into_iter().collect();
    // A damaged fact is left to `rebuild`.
    let facts = rows.iter().flat_map(LoggedFact::decode).collect_vec();

    let (basis, through) = ((indexed, db.rewrites()?), seqs().next_back().unwrap_or(indexed));
    let mut entries = Entries { basis, through, is_full_page: is_full, ..Entries::default() };
    for (logged, outcome) in facts.iter().filter_map(|logged| Some((logged, outcomes.get(&logged.seq)?))) {
        if logged.source != Source::Internal {
            count_event(&mut entries.counts, logged, outcome);
        }
        entries.transactions.extend(logged.fact.transaction_ids().into_iter().map(|id| (short_hash(id), logged.seq)));
        let result = outcome.result.as_ref().filter(|_| logged.is_read()).and_then(|it| json::decompress(it).ok());
        if result.map(Resulting::into_drift).is_some_and(|drift| is_fault(&drift)) {
            entries.counts.count(Series::Drift, logged.received_at, "");
        }
    }
    let prices = facts.iter().filter_map(|logged| full_price(&logged.fact)).into_grouping_map().max();
    entries.prices = prices.into_iter().map(|(product, price)| (product.clone(), price)).collect();
    for LoggedFact { seq, fact, .. } in &facts {
        if let (Some(user), Some(Ok(body))) = (fact.users.first(), bodies.get(seq).map(Compressed::decompress)) {
            entries.attributes.take(user, &body, fact.at.unwrap_or(Time::EPOCH));
        }
    }
    Ok(entries)
}

/// The product and its price, if the fact is a real payment for an ordinary period.
fn full_price(fact: &Fact) -> Option<(&String, Price)> {
    let FactKind::Purchase(event) = &fact.kind else { return None };
    let is_ordinary =
        event.change.opens_period() && event.terms.kind == PeriodKind::Normal && event.terms.end.is_some();
    let usd_micros = event
        .price_usd_micros
        .filter(|&price| price > 0 && is_ordinary && event.key.environment == Environment::Production)?;
    Some((event.terms.product.as_ref()?, Price { is_of_renewal: event.change == Change::Renewed, usd_micros }))
}

/// Logins and spends send no webhook, and a first sweep finds customers from before the first one.
fn is_fault(drift: &[Drift]) -> bool {
    drift.iter().any(|it| DRIFT_OF_ACCESS.contains(&it.kind))
        && drift.iter().all(|it| it.kind != DriftKind::UnknownCustomer)
}

fn count_event(counts: &mut Counts, logged: &LoggedFact, outcome: &OutcomeRow) {
    let (fact, at, live) = (&logged.fact, logged.received_at, logged.source == Source::Webhook);
    let failed = matches!(Outcome::of(outcome), Outcome::Retried { .. } | Outcome::Failed { .. });
    let name = if failed { "failed" } else { &outcome.outcome };
    let latency = (outcome.applied_at - at.millis()).max(0);
    let bucket = LATENCY_BOUNDS_MS.partition_point(|&bound| bound < latency).to_string();
    // An event that names no environment is shown in both, or nobody would see it.
    for environment in Environment::ALL.into_iter().filter(|&it| fact.environment().is_none_or(|named| named == it)) {
        let label = format!("{environment}/{}/{name}", type_label(&logged.type_name));
        counts.add_to_slot(Series::Blocks, logged.seq.0 / BLOCK, &label, 1);
        if live {
            counts.count(Series::Outcomes(environment), at, name);
            counts.count(Series::Latency(environment), at, &bucket);
            counts.count(Series::Arrivals(environment), at, "");
        }
    }
    if live {
        counts.add(Series::AllLatency, &bucket, 1);
        counts.add(Series::AllLatency, "sum", latency);
    }
    if failed {
        counts.count(Series::Failures, at, "");
    }
}
