//! Erasures, as the feed tells of them: the ids that were erased, under a number that no customer has.

use foldhash::HashMap;
use itertools::Itertools;
use steadycat_core::{Environment, UserId};
use steadycat_store::{CustomerId, TombstoneRow};

use super::WorkingSet;
use crate::Result;
use crate::storage::json;

pub(crate) struct Tombstone {
    pub version: i64,
    pub aliases: Vec<UserId>,
}

impl WorkingSet<'_> {
    pub fn publish_erasure(&mut self, aliases: Vec<&UserId>) -> Result<()> {
        let id = self.writes.counters.next_customer_id(self.db)?;
        let version = self.writes.counters.next_version(self.db, self.now)?;
        self.writes.tombstones.push(TombstoneRow {
            id,
            version,
            at: self.now.millis(),
            aliases: json::encode(&aliases),
        });
        self.writes.changes.extend(Environment::ALL.map(|environment| (id, environment, version)));
        Ok(())
    }

    /// An id that names a customer again is left out, and so is a tombstone that then has none.
    pub fn tombstones(&mut self, ids: Vec<CustomerId>) -> Result<HashMap<CustomerId, Tombstone>> {
        let mut tombstones = HashMap::default();
        for TombstoneRow { id, version, aliases, .. } in self.db.tombstones(ids.into_iter().unique())? {
            let mut aliases: Vec<UserId> = json::decode(&aliases)?;
            self.load_users(&aliases)?;
            aliases.retain(|alias| self.aliases[alias].is_none());
            tombstones.extend((!aliases.is_empty()).then_some((id, Tombstone { version, aliases })));
        }
        Ok(tombstones)
    }
}
