//! The change feed. A change only says whose state changed; readers get that state as it is now, with its version.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use steadycat_core::Environment;
use steadycat_store::{ChangeRow, CustomerId, Db};

use super::customers::views;
use crate::records::WorkingSet;
use crate::storage::counter::LAST_VERSION;
use crate::storage::hashes::short_hash;
use crate::storage::json;
use crate::storage::restores::{CURSOR_KEY, RESTORED_VERSION};
use crate::{CustomerView, Queries, Result};

pub(crate) const PRUNED_THROUGH: &str = "changes_pruned_through";
/// A page whose changes are all too minor to publish is followed by the next, up to this many.
const MAX_PAGES_SKIPPED: usize = 50;

/// What a reader who polls is given to come back with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    place: Position,
    /// The latest version when it was given out, which tells if a restore has come since. Zero in those of format 1.
    version: i64,
    /// Only a cursor that this database gave out may have it taken for restored.
    seal: u64,
}

/// A place in the feed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Position {
    pub(crate) position: i64,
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
    #[error(
        "the database has been restored since, or the cursor is another's; start again without a cursor, which lists every customer"
    )]
    Restored {
        /// The cursor's version, if the cursor is the first sign of that restore.
        unnoticed: Option<i64>,
    },
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.place)?;
        if self.version > 0 { write!(f, "_{}_{}", self.version, self.seal) } else { Ok(()) }
    }
}

impl FromStr for Cursor {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        let Some((place, version, seal)) = text.split('_').collect_tuple() else {
            return Ok(Self { place: text.parse()?, version: 0, seal: 0 });
        };
        Ok(Self {
            place: place.parse()?,
            version: number(version).ok().filter(|&version| version > 0).ok_or(BadCursor::Unknown)?,
            seal: seal.parse().map_err(|_| BadCursor::Unknown)?,
        })
    }
}

fn number(text: &str) -> Result<i64, BadCursor> {
    text.parse().ok().filter(|number| *number >= 0).ok_or(BadCursor::Unknown)
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.position)?;
        self.walked_to.map_or(Ok(()), |customer| write!(f, ".{}", customer.0))
    }
}

impl FromStr for Position {
    type Err = BadCursor;

    fn from_str(text: &str) -> Result<Self, BadCursor> {
        match text.split_once('.') {
            None => Ok(Self { position: number(text)?, walked_to: None }),
            Some((position, customer)) => {
                Ok(Self { position: number(position)?, walked_to: Some(CustomerId(number(customer)?)) })
            }
        }
    }
}

impl Queries<'_> {
    /// Without a cursor it starts from the beginning. The reader has caught up when the cursor stays put.
    pub fn changes(&self, after: Option<Cursor>, limit: usize) -> Result<Result<FeedPage, BadCursor>> {
        self.inspect(|state| {
            if let Some(fault) = after.map(|cursor| cursor.fault(state.db)).transpose()?.flatten() {
                return Ok(Err(fault));
            }
            let mut place = after.map_or_else(|| Position::beginning(state.db), |cursor| Ok(cursor.place))?;
            let mut items = Vec::new();
            for _ in 0..MAX_PAGES_SKIPPED {
                let before = place;
                let subjects = place.advance(state.db, limit)?;
                items = states(state, &subjects)?;
                if !items.is_empty() || place == before {
                    break;
                }
            }
            let version = state.db.cursor(LAST_VERSION)?;
            let moved = Cursor::sealed(state.db, place, version)?;
            let next = after.filter(|cursor| cursor.place == place).unwrap_or(moved);
            Ok(Ok(FeedPage { items: items.into_iter().map(|(_, view)| view).collect(), next }))
        })
    }
}

impl Cursor {
    fn sealed(db: &mut Db, place: Position, version: i64) -> Result<Self> {
        let seal = short_hash(&format!("{} {place} {version}", db.cursor(CURSOR_KEY)?)).cast_unsigned();
        Ok(Self { place, version, seal: if version == 0 { 0 } else { seal } })
    }

    fn fault(self, db: &mut Db) -> Result<Option<BadCursor>> {
        let (Self { place, version, .. }, last_version) = (self, db.cursor(LAST_VERSION)?);
        if version < db.cursor(RESTORED_VERSION)? || self != Self::sealed(db, place, version)? {
            return Ok(Some(BadCursor::Restored { unnoticed: None }));
        }
        if place.is_pruned(db)? {
            return Ok(Some(BadCursor::Pruned));
        }
        // After a restore its position is missing, and later on it is that of a newer change.
        let change = db.changes_after(place.position - 1, 1)?.pop().filter(|row| row.position == place.position);
        let is_lost = version > last_version
            || place.position > db.last_change()?
            || change.is_some_and(|change| change.version > Some(version));
        Ok(is_lost.then_some(BadCursor::Restored { unnoticed: Some(version).filter(|&version| version > 0) }))
    }
}

impl Position {
    /// The first change if none has been pruned, and otherwise a walk over every customer.
    pub(crate) fn beginning(db: &mut Db) -> Result<Self> {
        if db.cursor(PRUNED_THROUGH)? == 0 { Ok(Self::at(0)) } else { Self::everyone(db) }
    }

    pub(crate) fn everyone(db: &mut Db) -> Result<Self> {
        Ok(Self { position: db.last_change()?, walked_to: Some(CustomerId(0)) })
    }

    pub(crate) fn at(position: i64) -> Self {
        Self { position, walked_to: None }
    }

    pub(crate) fn is_pruned(self, db: &mut Db) -> Result<bool> {
        Ok(self.position < db.cursor(PRUNED_THROUGH)?)
    }

    /// Moves past the next changes, and returns them. In a walk, each customer stands for one in each environment.
    pub(crate) fn advance(&mut self, db: &mut Db, limit: usize) -> Result<Vec<ChangeRow>> {
        let Some(after) = self.walked_to else {
            let rows = db.changes_after(self.position, limit)?;
            self.position = rows.last().map_or(self.position, |last| last.position);
            return Ok(rows);
        };
        let customers = db.feed_subjects_after(after, limit.div_ceil(2))?;
        self.walked_to = customers.last().copied();
        let change = |(customer, environment): (CustomerId, Environment)| {
            let (minor, environment) = (environment == Environment::Sandbox, environment.to_string());
            ChangeRow { position: self.position, customer, environment, minor, at: 0, version: None }
        };
        Ok(customers.into_iter().cartesian_product(Environment::ALL).map(change).collect())
    }
}

/// The states that these changes name, each once. A minor change counts only if the customer has something there.
pub(crate) fn states(state: &mut WorkingSet<'_>, changes: &[ChangeRow]) -> Result<Vec<(CustomerId, CustomerView)>> {
    let subject =
        |row: &ChangeRow| json::parse(&row.environment).map(|environment: Environment| (row.customer, environment));
    let major: foldhash::HashSet<_> = changes.iter().filter(|row| !row.minor).map(subject).try_collect()?;
    let wanted: Vec<_> = changes.iter().map(subject).process_results(|all| all.unique().collect())?;
    let views = wanted.iter().zip(views(state, &wanted)?).filter_map(|(key, view)| Some((key, view?)));
    Ok(views.filter(|(key, view)| major.contains(key) || !view.is_empty()).map(|(&(id, _), view)| (id, view)).collect())
}

#[cfg(test)]
#[test]
fn a_cursor_has_a_seal_only_with_a_version() {
    for given_out in ["5", "5.2", "5_7_55"] {
        assert_eq!(given_out.parse::<Cursor>().unwrap().to_string(), given_out);
    }
    assert_eq!("5_0_55".parse::<Cursor>(), Err(BadCursor::Unknown));
}
