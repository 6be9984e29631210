//! Removing personal data, and remembering whose it was without their ids.

use crate::driver::{Dialect, row, values};
use crate::{Db, Lock, Result, Seq};

row! {
    pub struct ErasureRow {
        pub key: String,
        pub alias: String,
        pub erased_at: i64,
        pub returned_at: Option<i64>,
    }
}

/// Each takes the old alias and the new.
const RENAMES: [&str; 9] = [
    "UPDATE steadycat.aliases SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.balances SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.transactions SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.cases SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.withheld SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.erasures SET alias = $2 WHERE alias = $1",
    "UPDATE steadycat.audit SET subject = $2 WHERE subject = $1",
    // A detail may be someone's free text, and the key of an opening balance has the id in it.
    "UPDATE steadycat.ledger SET alias = $2, detail = NULL,
         reference = CASE WHEN reference LIKE 'opening/%' THEN NULL ELSE reference END WHERE alias = $1",
    "UPDATE steadycat.lots SET alias = $2,
         key = CASE WHEN key = 'opening/' || environment || '/' || $1 THEN 'opening/' || environment || '/' || $2 ELSE key END
     WHERE alias = $1",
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

    pub fn has_erasures(&mut self) -> Result<bool> {
        Ok(!self.query::<String>("SELECT key FROM steadycat.erasures LIMIT 1", &[])?.is_empty())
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

    /// In every column that holds an alias or, beside it, its hash. Stored JSON is the caller's to rewrite.
    pub fn rename_alias(&mut self, (old, old_hash): (&str, i64), (new, new_hash): (&str, i64)) -> Result<()> {
        RENAMES.into_iter().try_for_each(|sql| self.execute(sql, &values![old, new]))?;
        self.execute("UPDATE steadycat.mentions SET user_hash = $2 WHERE user_hash = $1", &values![old_hash, new_hash])
    }

    pub fn set_result(&mut self, seq: Seq, result: &str) -> Result<()> {
        self.execute("UPDATE steadycat.outcomes SET result = $2 WHERE seq = $1", &values![seq, result])
    }

    pub fn delete_contacts<'a>(&mut self, aliases: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.contacts WHERE alias {keys}", aliases)
    }

    pub fn delete_messages<'a>(&mut self, case_keys: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.messages WHERE case_key {keys}", case_keys)
    }

    /// With those of the facts' repeated deliveries.
    pub fn delete_bodies(&mut self, seqs: &[Seq]) -> Result<()> {
        self.delete_keys("DELETE FROM steadycat.bodies WHERE seq {keys}", seqs.iter().copied())?;
        self.delete_keys(
            "UPDATE steadycat.redeliveries SET differing_body = NULL WHERE seq {keys}",
            seqs.iter().copied(),
        )
    }
}
