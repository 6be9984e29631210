use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use rusqlite::types::Value;
use steadycat_store::{Compressed, Dictionary};
use tempfile::TempDir;

use crate::cluster::{Cluster, program, psql, run};

/// One cluster serves all the tests of a process, each with a database of its own.
static SHARED: LazyLock<Cluster> = LazyLock::new(|| Cluster::start("max_connections = 300"));
static DATABASES_MADE: AtomicU32 = AtomicU32::new(0);

/// An empty database.
pub struct TestDatabase {
    pub url: String,
    /// Holds the SQLite file, and is free for other files.
    pub folder: TempDir,
}

impl TestDatabase {
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { url: format!("sqlite://{}", folder.path().join("test.db").display()), folder }
    }

    pub fn postgres() -> Self {
        Self::in_cluster(&SHARED)
    }

    pub fn in_cluster(cluster: &Cluster) -> Self {
        let url = cluster.create_database(&format!("test_{}", DATABASES_MADE.fetch_add(1, Ordering::Relaxed)));
        Self { url, folder: tempfile::tempdir().unwrap() }
    }

    /// Another empty database of the same kind.
    pub fn sibling(&self) -> Self {
        if self.is_sqlite() { Self::sqlite() } else { Self::postgres() }
    }

    pub fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite://")
    }

    /// As a plain copy of the file, whose server must have stopped, or by `pg_dump`.
    pub fn back_up(&self) -> PathBuf {
        let backup = self.folder.path().join("backup");
        match self.url.strip_prefix("sqlite://") {
            Some(path) => _ = std::fs::copy(path, &backup).unwrap(),
            None => _ = run(Command::new(program("pg_dump")).args(["-Fc", &self.url, "-f"]).arg(&backup), ""),
        }
        backup
    }

    /// In place.
    pub fn restore(&self, backup: &Path) {
        match self.url.strip_prefix("sqlite://") {
            Some(path) => _ = std::fs::copy(backup, path).unwrap(),
            None => _ = run(Command::new(program("pg_restore")).args(["--clean", "-d", &self.url]).arg(backup), ""),
        }
    }

    /// Keeps every other process from writing to a SQLite file, until what it returns is dropped.
    pub fn lock_file(&self) -> impl Sized + use<> {
        let connection = rusqlite::Connection::open(self.url.strip_prefix("sqlite://").unwrap()).unwrap();
        connection.execute_batch("BEGIN IMMEDIATE").unwrap();
        connection
    }

    /// For PostgreSQL only.
    pub fn vacuum(&self) {
        psql(&self.url, "VACUUM");
    }

    pub fn bytes(&self) -> u64 {
        let size = match self.is_sqlite() {
            true => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
            false => "SELECT pg_database_size(current_database())",
        };
        self.sql(size).parse().unwrap()
    }

    /// Every value in every table, decompressed.
    pub fn dump(&self) -> String {
        let tables = match self.is_sqlite() {
            true => "SELECT name FROM sqlite_schema WHERE type = 'table'",
            false => "SELECT tablename FROM pg_tables WHERE schemaname = 'steadycat'",
        };
        let rows: Vec<_> = self.sql(tables).lines().map(|table| self.sql(&format!("SELECT * FROM {table}"))).collect();
        rows.join("\n").split(['|', '\n']).map(|cell| format!("|{}", readable(cell))).collect()
    }

    /// `text` compressed, as a literal of SQL.
    pub fn compressed(&self, text: &str) -> String {
        let digits = hex::encode(Compressed::new(Dictionary::Record, text.as_bytes()).0);
        if self.is_sqlite() { format!("X'{digits}'") } else { format!("'\\x{digits}'") }
    }

    /// Changes the JSON in a compressed column of each row.
    pub fn edit(&self, table: &str, column: &str, edit: impl Fn(&mut serde_json::Value)) {
        for row in self.sql(&format!("SELECT id, {column} FROM {table} WHERE {column} IS NOT NULL")).lines() {
            let (id, cell) = row.split_once('|').unwrap();
            let mut value = serde_json::from_str(&readable(cell)).unwrap();
            edit(&mut value);
            self.sql(&format!("UPDATE {table} SET {column} = {} WHERE id = {id}", self.compressed(&value.to_string())));
        }
    }

    pub fn lose_purchases(&self) {
        self.edit("customers", "state", |state| state["purchases"] = serde_json::json!([]));
        self.sql("UPDATE customers SET answer = replace(answer, 'true', 'false')");
    }

    /// Runs one statement behind the product's back. Rows come back as lines, with `|` between columns.
    pub fn sql(&self, sql: &str) -> String {
        let Some(path) = self.url.strip_prefix("sqlite://") else {
            // Behind a pooler, a second transaction may get another connection.
            return psql(&self.url, &format!("BEGIN; SET LOCAL search_path = steadycat; {sql}; COMMIT"));
        };
        let connection = rusqlite::Connection::open(path).unwrap();
        let mut statement = connection.prepare(sql).unwrap();
        let columns = statement.column_count();
        let cell = |value| match value {
            Value::Null => String::new(),
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => text,
            Value::Blob(bytes) => format!("\\x{}", hex::encode(bytes)),
            Value::Real(number) => number.to_string(),
        };
        let lines = statement.query_map([], |row| {
            Ok((0..columns).map(|column| cell(row.get_unwrap(column))).collect::<Vec<_>>().join("|"))
        });
        lines.unwrap().map(Result::unwrap).collect::<Vec<_>>().join("\n")
    }
}

fn readable(cell: &str) -> String {
    let Some(Ok(bytes)) = cell.strip_prefix("\\x").map(hex::decode) else { return cell.into() };
    String::from_utf8_lossy(&Compressed(bytes.clone()).decompress().unwrap_or(bytes)).into()
}
