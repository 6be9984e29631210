//! The change feed. A change only says whose state changed; readers get that state as it is now, with its version.

mod outbox;
mod outgoing;
mod republish;
mod timers;
mod views;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use itertools::Itertools;
use steadycat_core::Environment;
use steadycat_store::{CustomerId, Db, Lock};

pub use self::outbox::{Attempted, DeadLetter, EndpointStatus, Parcel, Replay};
pub(crate) use self::outgoing::{Outgoing, Weight};
pub(crate) use self::republish::request_republishing;
use crate::{CustomerView, Engine, Result};

const PRUNED_THROUGH: &str = "changes_pruned_through";
const PRUNE_PAGE: usize = 5000;
/// A page whose changes are all too minor to publish is followed by the next, up to this many.
const MAX_PAGES_SKIPPED: usize = 50;

/// A reader's place in the feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    position: i64,
    /// Set while the reader is first being given every customer, which stands in for the changes up to `position`.
    walked_to: Option<CustomerId>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FeedPage {
    pub items: Vec<CustomerView>,
    pub next: Cursor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadCursor {
    #[error("the cursor is not one that this feed gave out")]
    Unknown,
    #[error("changes after this cursor have been pruned; start again without one, which lists every customer")]
    Pruned,
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.position)?;
        self.walked_to.map_or(Ok(()), |customer| write!(f, ".{}", customer.0))
    }
}

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let number = |text: &str| text.parse().ok().filter(|number: &i64| *number >= 0).ok_or(BadCursor::Unknown);
        match text.split_once('.') {
            None => Ok(Self { position: number(text)?, walked_to: None }),
            Some((position, customer)) => {
                Ok(Self { position: number(position)?, walked_to: Some(CustomerId(number(customer)?)) })
            }
        }
    }
}

impl Engine {
    /// Without a cursor it starts from the beginning. The reader has caught up when the cursor stays put.
    pub fn changes(&self, after: Option<Cursor>, limit: usize) -> Result<Result<FeedPage, BadCursor>> {
        self.store.snapshot(|db| {
            let mut cursor = match after {
                Some(cursor) if cursor.position > db.last_change()? => return Ok(Err(BadCursor::Unknown)),
                Some(cursor) if cursor.position < db.cursor(PRUNED_THROUGH)? => return Ok(Err(BadCursor::Pruned)),
                Some(cursor) => cursor,
                None => beginning(db)?,
            };
            for _ in 0..MAX_PAGES_SKIPPED {
                let before = cursor;
                let items = self.page(db, &mut cursor, limit)?;
                if !items.is_empty() || cursor == before {
                    return Ok(Ok(FeedPage { items: items.into_iter().map(|(_, view)| view).collect(), next: cursor }));
                }
            }
            Ok(Ok(FeedPage { items: Vec::new(), next: cursor }))
        })
    }

    /// Deletes a page of the changes that are older than `retention`. Returns whether there may be more.
    pub fn prune_changes(&self, retention: Duration) -> Result<bool> {
        let cutoff = (self.now() - retention).millis();
        if self.store.read(|db| db.changes_after(0, 2))?.get(1).is_none_or(|second| second.at >= cutoff) {
            return Ok(false);
        }
        self.store.write(Lock::State, |db| {
            // The newest stays, since the next position follows from it.
            let last = db.last_change()?;
            let old =
                db.changes_after(0, PRUNE_PAGE)?.into_iter().take_while(|row| row.at < cutoff && row.position < last);
            let Some(through) = old.last() else { return Ok(false) };
            db.delete_changes_through(through.position)?;
            db.set_cursor(PRUNED_THROUGH, through.position)?;
            Ok(true)
        })
    }

    /// Moves the cursor past the next changes, and returns the states that they name, each once.
    fn page(&self, db: &mut Db, cursor: &mut Cursor, limit: usize) -> Result<Vec<(CustomerId, CustomerView)>> {
        let changed: Vec<(CustomerId, Environment, bool)> = match cursor.walked_to {
            Some(after) => {
                let customers = db.customers_after(after, limit.div_ceil(2))?;
                cursor.walked_to = customers.last().map(|last| last.id);
                customers
                    .iter()
                    .flat_map(|row| [(row.id, Environment::Production, false), (row.id, Environment::Sandbox, true)])
                    .collect()
            }
            None => {
                let rows = db.changes_after(cursor.position, limit)?;
                cursor.position = rows.last().map_or(cursor.position, |last| last.position);
                rows.iter().map(|row| (row.customer, row.environment.parse().unwrap_or_default(), row.minor)).collect()
            }
        };
        let major: foldhash::HashSet<_> =
            changed.iter().filter(|&&(.., minor)| !minor).map(|&(id, environment, _)| (id, environment)).collect();
        let wanted = changed.iter().map(|&(id, environment, _)| (id, environment)).unique().collect_vec();
        let views = wanted.iter().zip(self.views_by_id(db, &wanted)?).filter_map(|(key, view)| Some((key, view?)));
        Ok(views
            .filter(|(key, view)| major.contains(key) || !view.is_empty())
            .map(|(&(id, _), view)| (id, view))
            .collect())
    }
}

/// The first change if none has been pruned, and otherwise a walk over every customer.
fn beginning(db: &mut Db) -> Result<Cursor> {
    if db.cursor(PRUNED_THROUGH)? == 0 { Ok(Cursor { position: 0, walked_to: None }) } else { everyone(db) }
}

fn everyone(db: &mut Db) -> Result<Cursor> {
    Ok(Cursor { position: db.last_change()?, walked_to: Some(CustomerId(0)) })
}

/// The place of a reader inside the server. One that has fallen behind the pruning starts again from every customer.
fn stored_cursor(db: &mut Db, name: &str) -> Result<Cursor> {
    match db.note(name)?.and_then(|text| text.parse::<Cursor>().ok()) {
        Some(cursor) if cursor.position < db.cursor(PRUNED_THROUGH)? => everyone(db),
        Some(cursor) => Ok(cursor),
        None => beginning(db),
    }
}

fn is_behind(db: &mut Db, name: &str) -> steadycat_store::Result<bool> {
    Ok(db.note(name)?.unwrap_or_else(|| "0".into()) != db.last_change()?.to_string())
}
