use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use tokio::runtime::Runtime;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

use super::pooling::is_direct;
use super::{Dialect, Driver, EachRow, Row, Value, values};
use crate::location::{DEFAULT_SCHEMA, Server};
use crate::{Error, Lock, Result, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Every query has an index, but a plan made while a table was tiny would go on scanning it as it grows. A plan for
/// any parameters also expects many rows of a large table, and would spend longer on starting parallel workers than on the
/// few that there are. These are set per transaction, so that nothing leaks to other users of a pooled connection.
const PLANNING: &str = "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true), set_config('max_parallel_workers_per_gather', '0', true)";

/// A commit must be on disk whatever the server's default, and a frozen replica must not keep a lock. A backend that waits
/// for one does not notice its client giving up.
pub(crate) const WRITING: &str = "SELECT set_config('idle_in_transaction_session_timeout', '20s', true),
    set_config('lock_timeout', '28s', true),
    CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END";

/// Up to this many, `join_all` starts its futures in order.
const MOST_HELD_BACK: usize = 16;

/// The first half of each advisory lock's key in the default schema: "scat".
const LOCK_SPACE: i32 = 0x7363_6174;

/// The connection is driven by the calling thread, on a runtime of its own, so a query costs no hop between threads.
pub(crate) struct Postgres {
    runtime: OwnRuntime,
    client: Client,
    /// Whether there is no pooler between, so that each transaction finds the statements of the last.
    is_direct: bool,
    queries: HashMap<&'static str, Query>,
    /// Statements whose answers nobody needs. They go with the next one, to save a round trip each. If one fails, so does
    /// the rest of its transaction.
    held_back: Vec<(Query, Parameters)>,
    in_transaction: bool,
    schema: String,
}

type Parameters = Vec<(Box<dyn ToSql + Send + Sync>, Type)>;

#[derive(Clone)]
enum Query {
    Prepared(Statement),
    /// It is parsed each time, and leaves nothing behind on the server.
    Unnamed(Arc<str>),
}

impl Query {
    async fn send(
        &self,
        client: &Client,
        params: &Parameters,
    ) -> Result<Vec<tokio_postgres::Row>, tokio_postgres::Error> {
        let typed = params.iter().map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()));
        match self {
            Self::Prepared(statement) => client.query(statement, &Vec::from_iter(typed.map(|(value, _)| value))).await,
            Self::Unnamed(text) => client.query_typed(text, &Vec::from_iter(typed)).await,
        }
    }
}

pub(crate) struct OwnRuntime(Option<Runtime>);

impl OwnRuntime {
    pub fn wait<T>(&self, limit: Duration, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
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

pub(crate) fn connect(server: &Server) -> Result<(OwnRuntime, Client)> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = OwnRuntime(Some(runtime.map_err(|error| Error::Unavailable(error.to_string()))?));
    let tls = tls::connector(&server.trust)?;
    let client = runtime.wait(CONNECT_TIMEOUT, async {
        let (client, connection) = server.config.connect(tls).await?;
        tokio::spawn(connection);
        Ok(client)
    })?;
    Ok((runtime, client))
}

impl Postgres {
    pub fn connect(server: &Server) -> Result<Self> {
        let (runtime, client) = connect(server)?;
        let is_direct = !server.is_pooled && runtime.wait(STATEMENT_TIMEOUT, is_direct(&client, &server.config))?;
        let (queries, held_back, in_transaction) = Default::default();
        Ok(Self { runtime, client, is_direct, queries, held_back, in_transaction, schema: server.schema.clone() })
    }

    fn in_own_schema(&self, sql: &str) -> String {
        sql.replace("steadycat.", &format!("\"{}\".", self.schema)).replace("{schema}", &self.schema)
    }

    fn prepare(&mut self, sql: &'static str, params: &Parameters) -> Result<Query> {
        if !self.queries.contains_key(sql) {
            let arrays: Vec<String> = (1..=params.len()).map(|index| format!("${index}")).collect();
            let text =
                self.in_own_schema(sql).replace("{rows}", &format!("SELECT * FROM unnest({})", arrays.join(", ")));
            let text = text.replace("{keys}", "= ANY($1)");
            let types: Vec<Type> = params.iter().map(|(_, kind)| kind.clone()).collect();
            let query = if self.is_direct {
                Query::Prepared(self.send(STATEMENT_TIMEOUT, async |client| client.prepare_typed(&text, &types).await)?)
            } else {
                Query::Unnamed(text.into())
            };
            self.queries.insert(sql, query);
        }
        Ok(self.queries[sql].clone())
    }

    fn hold_back(&mut self, sql: &'static str) -> Result<()> {
        let statement = self.prepare(sql, &Vec::new())?;
        self.held_back.push((statement, Vec::new()));
        Ok(())
    }

    /// Sends what is held back and then `last`, in one round trip.
    fn send<T>(
        &mut self,
        limit: Duration,
        last: impl AsyncFnOnce(&Client) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T> {
        let (held_back, client) = (std::mem::take(&mut self.held_back), &self.client);
        self.runtime.wait(limit, async {
            let earlier = held_back.iter().map(|(query, params)| query.send(client, params));
            let (earlier, last) = join(join_all(earlier), last(client)).await;
            earlier.into_iter().find_map(Result::err).map_or(last, Err)
        })
    }

    fn query(&mut self, sql: &'static str, params: Parameters, each: EachRow<'_>) -> Result<()> {
        let (statement, is_alone) = (self.prepare(sql, &params)?, !self.in_transaction);
        if is_alone {
            ["BEGIN READ ONLY", PLANNING].into_iter().try_for_each(|sql| self.hold_back(sql))?;
        } else if gives_no_rows(sql) && self.held_back.len() < MOST_HELD_BACK {
            self.held_back.push((statement, params));
            return Ok(());
        }
        let rows = self.send(STATEMENT_TIMEOUT, async |client| {
            let end = async { if is_alone { client.batch_execute("COMMIT").await } else { Ok(()) } };
            let (rows, ended) = join(statement.send(client, &params), end).await;
            ended.and(rows)
        })?;
        rows.iter().try_for_each(|row| each(row))
    }

    fn end(&mut self, command: &str) -> Result<()> {
        self.in_transaction = false;
        self.send(STATEMENT_TIMEOUT, async |client| client.batch_execute(command).await)
    }
}

fn gives_no_rows(sql: &str) -> bool {
    ["INSERT", "UPDATE", "DELETE"].iter().any(|verb| sql.starts_with(verb)) && !sql.contains("RETURNING")
}

impl Driver for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    fn begin(&mut self, lock: Option<Lock>) -> Result<()> {
        self.in_transaction = true;
        let Some(lock) = lock else {
            self.hold_back("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")?;
            return self.run(PLANNING, &[], &mut |_| Ok(()));
        };
        // Under READ COMMITTED each statement sees all that the lock's last holder wrote.
        ["BEGIN ISOLATION LEVEL READ COMMITTED", PLANNING, WRITING]
            .into_iter()
            .try_for_each(|sql| self.hold_back(sql))?;
        self.also_lock(lock)
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) -> Result<()> {
        self.held_back.clear();
        self.end("ROLLBACK")
    }

    fn script(&mut self, sql: &str) -> Result<()> {
        let sql = self.in_own_schema(sql);
        // A migration takes as long as it takes.
        self.send(Duration::MAX, async |client| client.batch_execute(&sql).await)
    }

    /// Each schema has locks of its own. Two that came to share them would only wait for each other.
    fn also_lock(&mut self, lock: Lock) -> Result<()> {
        let hash = |name: &str| name.bytes().fold(0_i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let space = (LOCK_SPACE ^ hash(&self.schema) ^ hash(DEFAULT_SCHEMA)) & i32::MAX;
        let key = values![i64::from(space), lock as i64];
        self.run("SELECT pg_advisory_xact_lock($1::INT, $2::INT)", &key, &mut |_| Ok(()))
    }

    fn run(&mut self, sql: &'static str, params: &[Value<'_>], each: EachRow<'_>) -> Result<()> {
        let params = params.iter().map(|param| match *param {
            Value::Int(value) => (Box::new(value) as _, Type::INT8),
            Value::Text(value) => (Box::new(value.map(str::to_owned)) as _, Type::TEXT),
            Value::Bytes(value) => (Box::new(value.map(<[u8]>::to_owned)) as _, Type::BYTEA),
        });
        self.query(sql, params.collect(), each)
    }

    fn run_batch(&mut self, sql: &'static str, width: usize, values: &[Value<'_>], each: EachRow<'_>) -> Result<()> {
        macro_rules! array {
            ($variant:ident, $column:expr) => {{
                let column = values[$column..].iter().step_by(width);
                Box::new(Vec::from_iter(column.map(|value| match *value {
                    Value::$variant(value) => value.map(|value| value.to_owned()),
                    _ => unreachable!("a column has one type"),
                }))) as _
            }};
        }
        let arrays = (0..width).map(|column| match values[column] {
            Value::Int(_) => (array!(Int, column), Type::INT8_ARRAY),
            Value::Text(_) => (array!(Text, column), Type::TEXT_ARRAY),
            Value::Bytes(_) => (array!(Bytes, column), Type::BYTEA_ARRAY),
        });
        self.query(sql, arrays.collect(), each)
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
