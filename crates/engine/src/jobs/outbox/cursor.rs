//! How far each endpoint has come in the feed.

use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Environment, Time};
use steadycat_store::{ChangeRow, Db, Lock};

use crate::queries::feed::Position;
use crate::records::Answer;
use crate::storage::hashes::short_hash;
use crate::storage::json;
use crate::{Error, Jobs, Result};

/// A change is left to a later one of the same customer, unless it has waited this long: they may never stop changing.
const COALESCE_FOR: Duration = Duration::from_mins(1);

impl Jobs<'_> {
    /// An endpoint that is new starts at the present, and is not sent the past.
    pub fn register_endpoint(&self, endpoint: &str) -> Result<()> {
        self.database.write(Lock::Outbox, |db| match db.value(&cursor_name(endpoint))? {
            Some(_) => Ok(()),
            None => {
                db.last_change().map_err(Error::from).and_then(|last| save_cursor(db, endpoint, Position::at(last)))
            }
        })
    }

    /// Starts with every customer, and does so again whenever its `purpose` is not what it was.
    pub fn register_copy(&self, endpoint: &str, purpose: &str) -> Result<()> {
        let (name, fingerprint) = (format!("endpoint_purpose:{endpoint}"), short_hash(purpose).to_string());
        self.database.write(Lock::Outbox, |db| {
            if db.value(&name)?.as_ref() == Some(&fingerprint) {
                return Ok(());
            }
            db.set_value(&name, &fingerprint)?;
            Position::everyone(db).and_then(|cursor| save_cursor(db, endpoint, cursor))
        })
    }
}

/// Moves the endpoint's cursor past up to `limit` changes that are worth sending, and returns those.
pub(super) fn take_changes(db: &mut Db, endpoint: &str, limit: usize, now: Time) -> Result<Vec<ChangeRow>> {
    const LOOK_AHEAD: usize = 8;
    let mut cursor = stored_cursor(db, endpoint)?;
    let is_walking = cursor != Position::at(cursor.position);
    let mut changes = cursor.advance(db, if is_walking { limit } else { limit * LOOK_AHEAD })?;
    if is_walking {
        return save_cursor(db, endpoint, cursor).map(|()| changes);
    }
    let mut last_published = HashMap::default();
    for row in db.versions(changes.iter().map(|row| row.customer).unique())? {
        // Where a customer has nothing, a new version may have no change in the feed.
        let Ok(answer) = json::decode::<Answer>(&row.answer) else { continue };
        let versions =
            Environment::ALL.into_iter().zip([row.production, row.sandbox]).filter(|&(it, _)| answer.lists_any(it));
        last_published.extend(versions.map(|(environment, version)| ((row.id, <&str>::from(environment)), version)));
    }
    changes.retain(|row| {
        let latest = last_published.get(&(row.customer, row.environment.as_str())).copied();
        let is_superseded = row.version.is_some() && row.version < latest;
        !is_superseded || Time::from_millis(row.at) + COALESCE_FOR < now
    });
    if changes.len() > limit {
        changes.truncate(limit);
        cursor = Position::at(changes[limit - 1].position);
    }
    save_cursor(db, endpoint, cursor).map(|()| changes)
}

/// Has every endpoint sent every customer.
pub(crate) fn restart_endpoints(db: &mut Db) -> Result<()> {
    let everyone = Position::everyone(db)?;
    Ok(db.set_values(&cursor_name(""), &everyone.to_string())?)
}

fn cursor_name(endpoint: &str) -> String {
    format!("endpoint_cursor:{endpoint}")
}

/// One that has fallen behind the pruning starts again from every customer.
pub(super) fn stored_cursor(db: &mut Db, endpoint: &str) -> Result<Position> {
    let name = cursor_name(endpoint);
    let Some(text) = db.value(&name)? else { return Position::beginning(db) };
    let cursor: Position = text.parse().map_err(|_| Error::DamagedValue { name })?;
    if cursor.is_pruned(db)? { Position::everyone(db) } else { Ok(cursor) }
}

pub(super) fn save_cursor(db: &mut Db, endpoint: &str, cursor: Position) -> Result<()> {
    Ok(db.set_value(&cursor_name(endpoint), &cursor.to_string())?)
}
