//! The log of facts, with their raw bodies, repeated deliveries and the indexes that find them.

use crate::driver::{Columns, Dialect, FromRow, Value, integer_key, row, values};
use crate::{Compressed, CustomerId, Db, Error, Result};

const REWRITES: &str = "facts_rewritten";
/// A page of the log ends once its facts and their bodies are this large.
const PAGE_BYTES: i64 = 4 << 20;

integer_key! {
    /// A fact's place in the log, from 1. It is also the order of arrival.
    Seq
}

/// A hash of an event's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventKey(pub [u8; 16]);

impl<'a> From<&'a EventKey> for Value<'a> {
    fn from(key: &'a EventKey) -> Self {
        key.0.as_slice().into()
    }
}

impl FromRow for EventKey {
    fn read(columns: &mut Columns<'_>) -> Result<Self> {
        let bytes: Vec<u8> = columns.take()?;
        bytes.try_into().map(Self).map_err(|_| Error::Undecodable)
    }
}

row! {
    pub struct FactRow {
        pub seq: Seq,
        pub event_id: String,
        pub type_name: String,
        pub source: String,
        pub environment: Option<String>,
        pub received_at: i64,
        pub fact: Compressed,
    }
}

row! {
    /// The times of the latest read that said the same as a stored one.
    pub struct ConfirmationRow {
        pub seq: Seq,
        pub asked_at: i64,
        pub at: i64,
        pub through: Option<i64>,
    }
}

row! {
    pub struct Redelivery {
        pub seq: Seq,
        pub received_at: i64,
        /// Kept only if it is not the body that was stored first.
        pub differing_body: Option<Vec<u8>>,
    }
}

pub struct Page {
    pub rows: Vec<FactRow>,
    /// Whether it ended at a limit, so that more may follow.
    pub is_full: bool,
}

/// How many rows of these sizes go into a page. The first always does.
pub(crate) fn rows_that_fit(sizes: &[i64]) -> usize {
    let bytes_before = sizes.iter().scan(0, |sum, size| Some(std::mem::replace(sum, *sum + size)));
    bytes_before.take_while(|&bytes| bytes < PAGE_BYTES).count()
}

macro_rules! select_facts {
    ($rest:literal) => {
        concat!("SELECT seq, event_id, type, source, environment, received_at, fact FROM steadycat.log ", $rest)
    };
}
pub(crate) use select_facts;

impl Db {
    pub fn last_seq(&mut self) -> Result<Seq> {
        self.number("SELECT max(seq) FROM steadycat.log", &[]).map(Seq)
    }

    /// Each fact goes at the place that is given with it, with its body if it has one. Needs
    /// [`Lock::Log`](crate::Lock::Log).
    pub fn append_facts(&mut self, facts: &[(Seq, &FactRow, Option<&Compressed>)]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.log (seq, event_id, type, source, environment, received_at, bytes, fact) {rows}",
            facts.iter().map(|&(seq, f, body)| {
                let bytes: usize = body.into_iter().chain([&f.fact]).filter_map(Compressed::decompressed_bytes).sum();
                values![seq, &f.event_id, &f.type_name, &f.source, &f.environment, f.received_at, bytes, &f.fact]
            }),
        )?;
        self.insert(
            "INSERT INTO steadycat.bodies (seq, body) {rows}",
            facts.iter().filter_map(|&(seq, _, body)| Some(values![seq, body?])),
        )
    }

    /// How many times a stored fact has been rewritten.
    pub fn rewrites(&mut self) -> Result<i64> {
        self.cursor(REWRITES)
    }

    /// For an erasure, or a body that an earlier release could not read. Needs [`Lock::State`](crate::Lock::State).
    pub fn rewrite_fact(&mut self, seq: Seq, environment: Option<&str>, fact: &Compressed) -> Result<()> {
        let rewrites = self.rewrites()?;
        self.set_cursor(REWRITES, rewrites + 1)?;
        self.execute(
            "UPDATE steadycat.log SET environment = $2, fact = $3 WHERE seq = $1",
            &values![seq, environment, fact],
        )
    }

    pub fn facts_after(&mut self, after: Seq, limit: usize) -> Result<Page> {
        let sizes =
            self.query("SELECT bytes FROM steadycat.log WHERE seq > $1 ORDER BY seq LIMIT $2", &values![after, limit])?;
        let count = rows_that_fit(&sizes);
        let rows = self.query(select_facts!("WHERE seq > $1 ORDER BY seq LIMIT $2"), &values![after, count])?;
        Ok(Page { rows, is_full: count == limit || count < sizes.len() })
    }

    pub fn facts(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<Vec<FactRow>> {
        self.query_keys(select_facts!("WHERE seq {keys}"), seqs)
    }

    pub fn event_ids_after(&mut self, after: Seq) -> Result<Vec<(Seq, String)>> {
        self.query("SELECT seq, event_id FROM steadycat.log WHERE seq > $1 ORDER BY seq", &values![after])
    }

    /// Only facts that have been applied, or tried, are in this index.
    pub fn indexed_events<'a>(&mut self, keys: impl IntoIterator<Item = &'a EventKey>) -> Result<Vec<(EventKey, Seq)>> {
        self.query_keys("SELECT key, seq FROM steadycat.event_keys WHERE key {keys}", keys)
    }

    pub fn index_events(&mut self, events: &[(EventKey, Seq)]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.event_keys (key, seq) {rows} ON CONFLICT DO NOTHING",
            events.iter().map(|(key, seq)| values![key, *seq]),
        )
    }

    pub fn bodies(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<Vec<(Seq, Compressed)>> {
        self.query_keys("SELECT seq, body FROM steadycat.bodies WHERE seq {keys}", seqs)
    }

    /// With those of the facts' repeated deliveries.
    pub fn delete_bodies(&mut self, seqs: &[Seq]) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.bodies WHERE seq {keys}", seqs.iter().copied())?;
        self.delete_keys(
            "UPDATE steadycat.redeliveries SET differing_body = NULL WHERE seq {keys}",
            seqs.iter().copied(),
        )
    }

    pub fn confirmations(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<Vec<ConfirmationRow>> {
        self.query_keys("SELECT seq, asked_at, at, through FROM steadycat.confirmations WHERE seq {keys}", seqs)
    }

    pub fn confirmations_after(&mut self, after: Seq, limit: usize) -> Result<Vec<ConfirmationRow>> {
        self.query(
            "SELECT seq, asked_at, at, through FROM steadycat.confirmations WHERE seq > $1 ORDER BY seq LIMIT $2",
            &values![after, limit],
        )
    }

    pub fn save_confirmations(&mut self, rows: &[ConfirmationRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.confirmations (seq, asked_at, at, through) {rows} ON CONFLICT (seq)
             DO UPDATE SET asked_at = excluded.asked_at, at = excluded.at, through = excluded.through",
            rows.iter().map(|c| values![c.seq, c.asked_at, c.at, c.through]),
        )
    }

    pub fn add_redeliveries(&mut self, redeliveries: &[Redelivery]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.redeliveries (seq, received_at, differing_body) {rows}",
            redeliveries.iter().map(|r| values![r.seq, r.received_at, r.differing_body.as_deref()]),
        )
    }

    pub fn redeliveries(&mut self, seq: Seq, limit: usize) -> Result<Vec<Redelivery>> {
        self.query(
            "SELECT seq, received_at, differing_body FROM steadycat.redeliveries WHERE seq = $1 ORDER BY received_at LIMIT $2",
            &values![seq, limit],
        )
    }

    pub fn redelivery_counts(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<Vec<(Seq, i64)>> {
        self.query_keys("SELECT seq, count(*) FROM steadycat.redeliveries WHERE seq {keys} GROUP BY seq", seqs)
    }

    pub fn add_mentions(&mut self, mentions: impl IntoIterator<Item = (CustomerId, Seq)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.mentions (customer, seq) {rows} ON CONFLICT DO NOTHING",
            mentions.into_iter().map(|(customer, seq)| values![customer, seq]),
        )
    }

    pub fn mentions(&mut self, customers: impl IntoIterator<Item = CustomerId>) -> Result<Vec<(CustomerId, Seq)>> {
        self.query_keys("SELECT customer, seq FROM steadycat.mentions WHERE customer {keys}", customers)
    }

    /// Each customer's newest few.
    pub fn latest_mentions(
        &mut self,
        customers: impl IntoIterator<Item = CustomerId>,
    ) -> Result<Vec<(CustomerId, Seq)>> {
        let sql = match self.driver().dialect() {
            Dialect::Sqlite => {
                "SELECT customer, seq FROM steadycat.mentions WHERE customer = $1 ORDER BY seq DESC LIMIT 8"
            }
            Dialect::Postgres => {
                "SELECT id, seq FROM unnest($1) AS id,
                 LATERAL (SELECT seq FROM steadycat.mentions WHERE customer = id ORDER BY seq DESC LIMIT 8) latest"
            }
        };
        self.query_keys(sql, customers)
    }
}
