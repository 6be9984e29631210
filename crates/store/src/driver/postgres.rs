use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join3;
use tokio::runtime::Runtime;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

use super::{Dialect, Driver, EachRow, Row, Value};
use crate::location::{DEFAULT_SCHEMA, Server};
use crate::{Error, Lock, Result, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Every query has an index, but a plan made while a table was tiny would go on scanning it as it grows. These are
/// set per transaction, so that nothing leaks to other users of a pooled connection.
const PLANNING: &str =
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_generic_plan";

/// A commit must be on disk whatever the server's default, and a frozen replica must not keep a lock. A backend that waits
/// for one does not notice its client giving up.
const WRITING: &str = "SET LOCAL idle_in_transaction_session_timeout = '20s'; SET LOCAL lock_timeout = '28s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";

/// The first half of each advisory lock's key in the default schema: "scat".
const LOCK_SPACE: i32 = 0x7363_6174;

/// The connection is driven by the calling thread, on a runtime of its own, so a query costs no hop between threads.
pub(crate) struct Postgres {
    runtime: OwnRuntime,
    client: Client,
    prepared: HashMap<&'static str, Statement>,
    in_transaction: bool,
    schema: String,
}

struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    fn wait<T>(&self, limit: Duration, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        let runtime = self.0.as_ref().expect("the runtime is only taken on drop");
        match runtime.block_on(async { tokio::time::timeout(limit, work).await }) {
            Ok(result) => Ok(result?),
            Err(_) => Err(Error::Unavailable(format!("no answer within {limit:?}"))),
        }
    }
}

/// A plain drop would panic if the last owner of the store is async code.
impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Postgres {
    pub fn connect(server: &Server) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = OwnRuntime(Some(runtime.map_err(|error| Error::Unavailable(error.to_string()))?));
        let tls = tls::connector(&server.trust)?;
        let client = runtime.wait(CONNECT_TIMEOUT, async {
            let (client, connection) = server.config.connect(tls).await?;
            tokio::spawn(connection);
            Ok(client)
        })?;
        Ok(Self { runtime, client, prepared: HashMap::new(), in_transaction: false, schema: server.schema.clone() })
    }

    fn in_own_schema(&self, sql: &str) -> String {
        sql.replace("steadycat.", &format!("\"{}\".", self.schema)).replace("{schema}", &self.schema)
    }

    /// Each schema has locks of its own. Two that came to share them would only wait for each other.
    fn locking(&self, lock: Lock) -> String {
        let hash = |name: &str| name.bytes().fold(0_i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let space = (LOCK_SPACE ^ hash(&self.schema) ^ hash(DEFAULT_SCHEMA)) & i32::MAX;
        format!("SELECT pg_advisory_xact_lock({space}, {})", lock as i32)
    }

    fn query(
        &mut self,
        sql: &'static str,
        params: &[(Box<dyn ToSql + Sync + '_>, Type)],
        each: EachRow<'_>,
    ) -> Result<()> {
        if !self.prepared.contains_key(sql) {
            let arrays: Vec<String> = (1..=params.len()).map(|index| format!("${index}")).collect();
            let text =
                self.in_own_schema(sql).replace("{rows}", &format!("SELECT * FROM unnest({})", arrays.join(", ")));
            let text = text.replace("{keys}", "= ANY($1)");
            let types: Vec<Type> = params.iter().map(|(_, kind)| kind.clone()).collect();
            self.prepared.insert(sql, self.runtime.wait(STATEMENT_TIMEOUT, self.client.prepare_typed(&text, &types))?);
        }
        let params: Vec<&(dyn ToSql + Sync)> = params.iter().map(|(value, _)| &**value as _).collect();
        let query = self.client.query(&self.prepared[sql], &params);
        let rows = self.runtime.wait(STATEMENT_TIMEOUT, async {
            if self.in_transaction {
                return query.await;
            }
            // The three are sent together, in this order, so a lone read is still one round trip.
            let begin = format!("BEGIN READ ONLY; {PLANNING}");
            let (begun, rows, ended) =
                join3(self.client.batch_execute(&begin), query, self.client.batch_execute("COMMIT")).await;
            begun.and(ended).and(rows)
        })?;
        rows.iter().try_for_each(|row| each(row))
    }

    fn end(&mut self, command: &str) -> Result<()> {
        self.in_transaction = false;
        self.runtime.wait(STATEMENT_TIMEOUT, self.client.batch_execute(command))
    }
}

impl Driver for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn begin(&mut self, lock: Option<Lock>) -> Result<()> {
        self.in_transaction = true;
        // Under READ COMMITTED each statement sees all that the lock's last holder wrote.
        let begin = match lock {
            Some(lock) => {
                format!("BEGIN ISOLATION LEVEL READ COMMITTED; {PLANNING}; {WRITING}; {}", self.locking(lock))
            }
            None => format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {PLANNING}"),
        };
        self.runtime.wait(STATEMENT_TIMEOUT, self.client.batch_execute(&begin))
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.end("ROLLBACK")
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        // A migration takes as long as it takes.
        self.runtime.wait(Duration::MAX, self.client.batch_execute(&self.in_own_schema(sql)))
    }

    fn also_lock(&mut self, lock: Lock) -> Result<()> {
        self.script(&self.locking(lock))
    }

    fn run(&mut self, sql: &'static str, params: &[Value<'_>], each: EachRow<'_>) -> Result<()> {
        let params: Vec<(Box<dyn ToSql + Sync>, Type)> = (params.iter())
            .map(|param| match *param {
                Value::Int(value) => (Box::new(value) as _, Type::INT8),
                Value::Text(value) => (Box::new(value) as _, Type::TEXT),
                Value::Bytes(value) => (Box::new(value) as _, Type::BYTEA),
            })
            .collect();
        self.query(sql, &params, each)
    }

    fn run_batch(&mut self, sql: &'static str, width: usize, values: &[Value<'_>], each: EachRow<'_>) -> Result<()> {
        macro_rules! array {
            ($variant:ident, $column:expr) => {{
                let column = values[$column..].iter().step_by(width);
                Box::new(Vec::from_iter(column.map(|value| match *value {
                    Value::$variant(value) => value,
                    _ => unreachable!("a column has one type"),
                }))) as _
            }};
        }
        let arrays: Vec<(Box<dyn ToSql + Sync>, Type)> = (0..width)
            .map(|column| match values[column] {
                Value::Int(_) => (array!(Int, column), Type::INT8_ARRAY),
                Value::Text(_) => (array!(Text, column), Type::TEXT_ARRAY),
                Value::Bytes(_) => (array!(Bytes, column), Type::BYTEA_ARRAY),
            })
            .collect();
        self.query(sql, &arrays, each)
    }
}

impl Row for tokio_postgres::Row {
    fn int(&self, column: usize) -> Result<Option<i64>> {
        Ok(self.try_get(column)?)
    }

    fn text(&self, column: usize) -> Result<Option<String>> {
        Ok(self.try_get(column)?)
    }

    fn bytes(&self, column: usize) -> Result<Option<Vec<u8>>> {
        Ok(self.try_get(column)?)
    }
}
