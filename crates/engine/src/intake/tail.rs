//! Events enter the index of ids in sorted batches, as they are applied. Until then they are recognised here.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use steadycat_store::{Db, EventKey, Seq};

use crate::Result;
use crate::storage::hashes::event_key;
use crate::storage::log::applied_through;

/// A copy of the ids at the end of the log, which any process may have appended.
#[derive(Default)]
pub(crate) struct Tail {
    /// The fact before the first in `order`.
    after: Seq,
    /// Each with when this process first saw it.
    order: VecDeque<(EventKey, Instant)>,
    places: HashMap<EventKey, Seq>,
}

impl Tail {
    /// Needs the log lock. Whatever is not here afterwards is in the index.
    pub fn catch_up(&mut self, db: &mut Db) -> Result<()> {
        let applied = applied_through(db)?;
        while self.after < applied
            && let Some((key, _)) = self.order.pop_front()
        {
            self.places.remove(&key);
            self.after.0 += 1;
        }
        let mut newer = Vec::new();
        if self.after == applied && !self.order.is_empty() {
            newer = db.event_ids_after(Seq(self.last().0 - 1))?;
        }
        // The last one known is read again, since a restore or a failover may have put another log in its place.
        let continues =
            newer.first().is_some_and(|(_, id)| self.order.back().is_some_and(|(last, _)| *last == event_key(id)));
        if !continues {
            *self = Self { after: applied, ..Self::default() };
            newer = db.event_ids_after(applied)?;
        }
        newer.iter().skip(continues.into()).for_each(|(_, id)| _ = self.push(event_key(id)));
        Ok(())
    }

    pub fn find(&self, key: &EventKey) -> Option<Seq> {
        self.places.get(key).copied()
    }

    /// Gives an event the next place in the log.
    pub fn push(&mut self, key: EventKey) -> Seq {
        self.order.push_back((key, Instant::now()));
        self.places.insert(key, self.last());
        self.last()
    }

    pub fn age(&self) -> Duration {
        self.order.front().map_or(Duration::ZERO, |(_, seen_at)| seen_at.elapsed())
    }

    fn last(&self) -> Seq {
        Seq(self.after.0 + self.order.len() as i64)
    }
}
