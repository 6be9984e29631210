//! Removing personal data, and remembering whose it was without their ids.

use crate::driver::{Dialect, row, values};
use crate::{Compressed, CustomerId, Db, Lock, Result, Seq};

row! {
    pub struct ErasureRow {
        pub key: String,
        pub alias: String,
        pub erased_at: i64,
        pub returned_at: Option<i64>,
    }
}

/// Each takes the old alias and the new.
const RENAMES: [&str; 4] = [
    "UPDATE steadycat.cases SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.withheld SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.erasures SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.audit SET subject = $2 WHERE subject = $1",
];

impl Db {
    /// Runs `work` in a write of state that also keeps facts from being appended. SQLite overwrites what it deletes.
    pub fn erasing<T, E: From<crate::Error>>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E> {
        if self.driver().dialect() == Dialect::Postgres {
            self.driver().also_lock(Lock::Log)?;
            return work(self);
        }
        self.driver().script("PRAGMA secure_delete = ON")?;
        let result = work(self);
        self.driver().script("PRAGMA secure_delete = OFF")?;
        result
    }

    pub fn erasures<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> Result<Vec<ErasureRow>> {
        self.query_keys("SELECT key, alias, erased_at, returned_at FROM steadycat.erasures WHERE key {keys}", keys)
    }

    pub fn save_erasures(&mut self, rows: &[ErasureRow]) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.erasures (key, alias, erased_at, returned_at) {rows} ON CONFLICT (key)
             DO UPDATE SET alias = excluded.alias, erased_at = excluded.erased_at, returned_at = excluded.returned_at",
            rows.iter().map(|e| values![&e.key, &e.alias, e.erased_at, e.returned_at]),
        )
    }

    /// Records and the ids that lead to them are the caller's to rewrite.
    pub fn rename_alias(&mut self, old: &str, new: &str) -> Result<()> {
        RENAMES.into_iter().try_for_each(|sql| self.execute(sql, &values![old, new]))
    }

    /// Clears each entry's detail, which may be someone's free text, and each reference that starts with `prefix`.
    pub fn redact_ledger(&mut self, customer: CustomerId, prefix: &str) -> Result<()> {
        self.execute(
            "UPDATE steadycat.ledger
             SET detail = NULL, reference = CASE WHEN substr(reference, 1, length($2)) <> $2 THEN reference END
             WHERE customer = $1",
            &values![customer, prefix],
        )
    }

    pub fn set_result(&mut self, seq: Seq, result: &Compressed) -> Result<()> {
        self.execute("UPDATE steadycat.outcomes SET result = $2 WHERE seq = $1", &values![seq, result])
    }

    pub fn delete_contacts<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let aliases: Vec<_> = aliases.into_iter().collect();
        self.delete_keys("UPDATE steadycat.suppressions SET alias = NULL WHERE alias {keys}", aliases.iter().copied())?;
        self.delete_keys("DELETE FROM steadycat.emails WHERE alias {keys}", aliases.iter().copied())?;
        self.delete_keys("DELETE FROM steadycat.contacts WHERE alias {keys}", aliases)
    }

    pub fn add_ids_in_bodies(&mut self, hashes: impl IntoIterator<Item = (i64, Seq)>) -> Result<()> {
        self.insert(
            "INSERT INTO steadycat.ids_in_bodies (hash, seq) {rows} ON CONFLICT DO NOTHING",
            hashes.into_iter().map(|(hash, seq)| values![hash, seq]),
        )
    }

    /// Forgets which bodies have these ids, and returns them.
    pub fn take_bodies_with_ids(&mut self, hashes: impl IntoIterator<Item = i64>) -> Result<Vec<Seq>> {
        self.query_keys("DELETE FROM steadycat.ids_in_bodies WHERE hash {keys} RETURNING seq", hashes)
    }
}
