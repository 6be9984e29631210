//! Finds customers and events for an operator, at a cost that does not grow with the log.

use itertools::Itertools;
use steadycat_core::{Environment, FactKind, UserId};
use steadycat_store::{Db, EventFilter, FailureRow, Seq};

use super::customers::views;
use super::events::records;
use crate::storage::hashes::short_hash;
use crate::storage::log::{LoggedFact, indexed_through};
use crate::storage::series::{BLOCK, type_label};
use crate::{CustomerView, EventRecord, Queries, Result, Series, storable};

const MATCHES_BY_EMAIL: usize = 50;
/// A page that has looked at this many blocks ends there, however short it is.
const BLOCKS_PER_PAGE: usize = 50;
const FAILURES_GROUPED: usize = 10_000;

pub type FailureGroup = FailureRow;

#[derive(Debug, Clone)]
pub struct EventSearch {
    pub among: EventFilter,
    /// An event that names no environment is in both.
    pub environment: Option<Environment>,
    pub type_name: Option<String>,
    pub outcome: Option<String>,
}

pub struct EventPage {
    pub records: Vec<EventRecord>,
    /// Where the search goes on. A page can be short, or empty, and still have one.
    pub next: Option<Seq>,
}

impl Queries<'_> {
    /// Each customer with that alias, email address or store transaction id.
    pub fn find_customers(&self, text: &str, environment: Environment) -> Result<Vec<CustomerView>> {
        let Some(wanted) = UserId::new(text.trim()) else { return Ok(Vec::new()) };
        self.inspect(|state| {
            let mut aliases = state.db.aliases_with_email(&wanted.as_str().to_lowercase(), MATCHES_BY_EMAIL)?;
            aliases.extend([wanted.to_string(), text.to_owned()]);
            let mut ids = Vec::new();
            let transaction = storable(wanted.as_str());
            let row = state.db.fact_of_transaction(short_hash(&transaction))?;
            if let Some(LoggedFact { fact, .. }) = row.as_ref().map(LoggedFact::decode).transpose()?
                && fact.transaction_ids().contains(&&transaction)
            {
                // Both the buyer and, if it has been transferred, whoever holds it now.
                aliases.extend(fact.users.first().map(UserId::to_string));
                if let FactKind::Purchase(event) = fact.kind {
                    ids.extend(state.find_purchase(&event.key)?.map(|(holder, _)| holder));
                }
            }
            ids.extend(
                state.db.customer_ids(aliases.iter().map(String::as_str).unique())?.into_iter().map(|(_, id)| id),
            );
            let views = views(state, &ids.into_iter().unique().map(|id| (id, environment)).collect_vec())?;
            Ok(views.into_iter().flatten().filter(|view| !view.customer.identity.is_erased()).collect())
        })
    }

    /// Newest first.
    pub fn search_events(&self, search: &EventSearch, before: Option<Seq>, limit: usize) -> Result<EventPage> {
        let among = if search.outcome.as_deref() == Some("failed") { EventFilter::Failed } else { search.among };
        if among == EventFilter::All {
            return self.database.snapshot(|db| search.in_blocks(db, before, limit));
        }
        let mut records = self.events(among, before, limit)?;
        let next = records.get(limit - 1).map(|last| last.seq);
        records.retain(|record| search.admits(record));
        Ok(EventPage { records, next })
    }

    /// The commonest cause first.
    pub fn failures_by_cause(&self) -> Result<Vec<FailureGroup>> {
        Ok(self.database.read(|db| db.failures_by_cause(FAILURES_GROUPED))?)
    }
}

impl EventSearch {
    fn admits(&self, record: &EventRecord) -> bool {
        self.environment.zip(record.fact.environment()).is_none_or(|(wanted, named)| wanted == named)
            && self.type_name.as_ref().is_none_or(|wanted| *wanted == record.type_name)
            && self.outcome.as_ref().is_none_or(|wanted| wanted == record.outcome.name())
    }

    /// Looks in the blocks that are not yet indexed, and then in those that the indexer saw a match in.
    fn in_blocks(&self, db: &mut Db, before: Option<Seq>, limit: usize) -> Result<EventPage> {
        let before = before.map_or(i64::MAX, |seq| seq.0).clamp(1, db.last_seq()?.0 + 1);
        let (newest, unindexed) = ((before - 1) / BLOCK, indexed_through(db)?.0 / BLOCK);
        let environment = self.environment.map(<&str>::from);
        let [type_name, outcome] = [&self.type_name, &self.outcome].map(|text| text.as_deref().map(storable));
        // An event that failed at first may have any outcome by now.
        let labels =
            [outcome.as_deref(), Some("failed")].map(|it| [environment, type_name.as_deref().map(type_label), it]);
        let indexed = db.slots_with(&Series::Blocks.to_string(), newest.min(unindexed - 1), labels, BLOCKS_PER_PAGE)?;

        let filters = [environment, type_name.as_deref(), outcome.as_deref()].map(Option::unwrap_or_default);
        let (mut rows, mut next) = (Vec::new(), None);
        for (looked_at, block) in (1..=BLOCKS_PER_PAGE).zip((unindexed..=newest).rev().chain(indexed)) {
            rows.extend(db.events_among(
                block * BLOCK..before.min((block + 1) * BLOCK),
                filters,
                limit - rows.len(),
            )?);
            if let Some(last) = rows.get(limit - 1) {
                next = Some(last.seq);
                break;
            }
            next = (looked_at == BLOCKS_PER_PAGE && block > 0).then_some(Seq(block * BLOCK));
        }
        Ok(EventPage { records: records(db, rows)?, next })
    }
}
