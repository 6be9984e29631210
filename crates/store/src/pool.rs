//! Connections and transactions.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::FairMutex;

use crate::checkpoint::Checkpointer;
use crate::driver::postgres::Postgres;
use crate::driver::sqlite::Sqlite;
use crate::{Db, Error, Location, Result, migrate};

const MAX_READERS: u32 = 10;
const MAX_WRITERS: u32 = 4;
const READER_IDLE_LIMIT: Duration = Duration::from_mins(1);
const PATIENCE: Duration = Duration::from_secs(30);
const WRITER_CACHE_KIB: u32 = 10 * 1024;
const READER_CACHE_KIB: u32 = 1024;

/// What a write transaction has to itself, across all processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Schema = 0,
    /// Appending facts.
    Log = 1,
    /// Everything derived from them.
    State = 2,
    /// Shared values and counts, which are too small to wait for either.
    KeyValues = 3,
    Outbox = 4,
}

impl Lock {
    /// Which of this many connections it uses. The log always has one to itself, so that webhooks wait for nothing.
    fn connection(self, writers: usize) -> usize {
        let own = match self {
            Self::Log => 0,
            Self::Schema | Self::State => 1,
            Self::KeyValues => 2,
            Self::Outbox => 3,
        };
        own.min(writers - 1)
    }
}

pub struct Database {
    location: Location,
    readers: r2d2::Pool<Slots>,
    /// Writers queue here for their lock, and not on a connection each, so a slow one cannot starve the readers.
    writers: Vec<FairMutex<Slot>>,
    sqlite: Option<(Arc<SqliteWriter>, Checkpointer)>,
}

/// Its holder makes the connection, and so learns at once why that fails.
type Slot = Option<Db>;

/// Returns whether to commit. Every caller's work has this one type, so that the code around it is compiled once.
type Work<'a> = Box<dyn FnOnce(&mut Db) -> bool + 'a>;
type Statements<'a> = dyn FnMut(&mut Db) -> Result<()> + 'a;

struct Slots;

impl r2d2::ManageConnection for Slots {
    type Connection = Slot;
    type Error = Infallible;

    fn connect(&self) -> Result<Slot, Infallible> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Slot) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Slot) -> bool {
        false
    }
}

/// SQLite has one writer, so all of a process's writes share a connection. Both locks are fair.
pub(crate) struct SqliteWriter {
    /// Held throughout a write of state, also while that only reads.
    pub state: FairMutex<()>,
    pub connection: FairMutex<Db>,
}

impl Database {
    /// Creates or migrates the database.
    pub fn open(location: Location) -> Result<Self> {
        let most = if let Location::Postgres(server) = &location { server.max_connections } else { u32::MAX };
        let writers = MAX_WRITERS.min(most / 2);
        let readers = MAX_READERS.min(most - writers);
        let unconnected = || (0..writers).map(|_| FairMutex::default()).collect();
        let readers = r2d2::Pool::builder().max_size(readers).min_idle(Some(0)).idle_timeout(Some(READER_IDLE_LIMIT));
        let readers = readers.connection_timeout(PATIENCE).build_unchecked(Slots);
        let mut database = Self { location, readers, writers: unconnected(), sqlite: None };
        if let Location::Sqlite(path) = &database.location {
            Sqlite::create(path)?;
        }
        migrate::run(&database)?;
        database.writers = unconnected();
        if let Location::Sqlite(path) = &database.location {
            let connection = FairMutex::new(Db::new(Sqlite::connect(path, WRITER_CACHE_KIB)?));
            let writer = Arc::new(SqliteWriter { state: FairMutex::default(), connection });
            database.sqlite = Some((writer.clone(), Checkpointer::spawn(path, writer)?));
        }
        Ok(database)
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// Leaves all of a SQLite database in its one file, so that a plain copy of that is whole.
    pub fn checkpoint(&self) -> Result<()> {
        let Some((writer, _)) = &self.sqlite else { return Ok(()) };
        writer.connection.lock().execute("PRAGMA wal_checkpoint(TRUNCATE)", &[])
    }

    /// For statements that need not see the same moment as each other. `work` may run twice.
    pub fn read<T>(&self, mut work: impl FnMut(&mut Db) -> Result<T>) -> Result<T> {
        let mut value = None;
        self.with_reader(&mut |db| work(db).map(|read| value = Some(read)))?;
        Ok(value.expect("work that succeeds gives a value"))
    }

    /// Reads from one moment.
    pub fn snapshot<T, E: From<Error>>(&self, work: impl FnOnce(&mut Db) -> Result<T, E>) -> Result<T, E> {
        outcome_of(work, |work| self.in_snapshot(work))
    }

    /// Returns `Ok` only after a durable commit.
    pub fn write<T, E: From<Error>>(&self, lock: Lock, work: impl FnOnce(&mut Db) -> Result<T, E>) -> Result<T, E> {
        outcome_of(work, |work| self.under_lock(lock, work))
    }

    /// A write of state that lets facts be appended while it reads and computes. `prepare` must write nothing, and
    /// may run twice.
    pub fn update<Prepared, T, E: From<Error>>(
        &self,
        mut prepare: impl FnMut(&mut Db) -> Result<Prepared, E>,
        save: impl FnOnce(&mut Db, Prepared) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some((writer, _)) = &self.sqlite else {
            return self.write(Lock::State, |db| prepare(db).and_then(|prepared| save(db, prepared)));
        };
        let _state = writer.state.lock();
        let commits_before = writer.connection.lock().others_commits()?;
        let prepared = self.snapshot(&mut prepare)?;
        let work = |db: &mut Db| {
            // Another process has written meanwhile, perhaps state.
            let prepared = if db.others_commits()? == commits_before { prepared } else { prepare(db)? };
            save(db, prepared)
        };
        outcome_of(work, |work| writer.transaction(work))
    }

    fn with_reader(&self, work: &mut Statements<'_>) -> Result<()> {
        let mut slot = self.readers.get().map_err(|_| none_free())?;
        *slot = Some(self.start(&mut slot, work)?);
        Ok(())
    }

    fn in_snapshot(&self, work: Work<'_>) -> Result<()> {
        self.transaction(&mut *self.readers.get().map_err(|_| none_free())?, None, work)
    }

    fn under_lock(&self, lock: Lock, work: Work<'_>) -> Result<()> {
        let Some((writer, _)) = &self.sqlite else {
            let mut slot =
                self.writers[lock.connection(self.writers.len())].try_lock_for(PATIENCE).ok_or_else(none_free)?;
            return self.transaction(&mut slot, Some(lock), work);
        };
        let _state = (lock == Lock::State).then(|| writer.state.lock());
        writer.transaction(work)
    }

    /// The connection is kept only once it is known to be outside a transaction. After a panic or a failure it is
    /// dropped, which rolls back.
    fn transaction(&self, slot: &mut Slot, lock: Option<Lock>, work: Work<'_>) -> Result<()> {
        let mut db = self.start(slot, &mut |db| db.driver().begin(lock))?;
        if work(&mut db) {
            db.driver().commit()?;
        } else if db.driver().rollback().is_err() {
            return Ok(());
        }
        *slot = Some(db);
        Ok(())
    }

    /// Takes a connection and runs its first statement. Idle ones die with their server, so a new one gets a second try.
    fn start(&self, slot: &mut Slot, first: &mut Statements<'_>) -> Result<Db> {
        if let Some(mut db) = slot.take() {
            match first(&mut db) {
                Err(Error::Unavailable(_)) if self.sqlite.is_none() => {}
                result => return result.map(|()| db),
            }
        }
        let mut db = match &self.location {
            Location::Sqlite(path) => Db::new(Sqlite::connect(path, READER_CACHE_KIB)?),
            Location::Postgres(server) => Db::new(Postgres::connect(server)?),
        };
        first(&mut db).map(|()| db)
    }
}

/// Has `transact` run the work, and gives the work's own outcome unless the transaction failed to begin or to commit.
fn outcome_of<T, E: From<Error>>(
    work: impl FnOnce(&mut Db) -> Result<T, E>,
    transact: impl FnOnce(Work<'_>) -> Result<()>,
) -> Result<T, E> {
    let mut outcome = None;
    transact(Box::new(|db| outcome.insert(work(db)).is_ok()))?;
    outcome.expect("a transaction that has begun runs its work")
}

fn none_free() -> Error {
    Error::Unavailable(format!("no connection was free within {PATIENCE:?}"))
}

impl SqliteWriter {
    fn transaction(&self, work: Work<'_>) -> Result<()> {
        // After a commit there is nothing to roll back. After a failure or a panic, this frees the file.
        let mut db = scopeguard::guard(self.connection.lock(), |mut db| _ = db.driver().rollback());
        db.driver().begin(Some(Lock::State))?;
        if work(&mut db) { db.driver().commit() } else { Ok(()) }
    }
}

impl Db {
    /// Takes a second lock within a write.
    pub fn also_lock(&mut self, lock: Lock) -> Result<()> {
        self.driver().also_lock(lock)
    }

    /// A number that SQLite changes whenever another connection commits.
    fn others_commits(&mut self) -> Result<i64> {
        self.number("PRAGMA data_version", &[])
    }
}
