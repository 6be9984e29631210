//! Copies SQLite's write-ahead log into the database from a thread of its own, so that writers do not wait for it.

use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::driver::sqlite::Sqlite;
use crate::pool::SqliteWriter;
use crate::{Db, Result};

/// A longer log means fewer copies of the pages that keep changing.
const CHECKPOINT_AFTER_PAGES: i64 = 32_000;
const LOOK_EVERY: Duration = Duration::from_millis(50);

/// Dropping it stops the thread.
pub(crate) struct Checkpointer(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Checkpointer {
    pub fn spawn(path: &Path, writer: Arc<SqliteWriter>) -> Result<Self> {
        let mut db = Db::new(Sqlite::connect(path, 1024)?);
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            while stopped.recv_timeout(LOOK_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                // A failure loses nothing, and what causes it shows in the writers' own errors.
                let _ = checkpoint(&mut db, &writer);
            }
        };
        let thread = std::thread::Builder::new().name("checkpointer".into()).spawn(run);
        Ok(Self(Some((stop, thread.expect("a thread can be started")))))
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

fn checkpoint(db: &mut Db, writer: &SqliteWriter) -> Result<()> {
    const COPY: &str = "PRAGMA wal_checkpoint(PASSIVE)";
    let sizes = db.query::<(i64, (i64, i64))>("PRAGMA wal_checkpoint(NOOP)", &[])?;
    if sizes.iter().all(|&(_, (logged, copied))| logged < CHECKPOINT_AFTER_PAGES || logged == copied) {
        return Ok(());
    }
    // The log starts over only once all of it is copied. Each pass leaves less, and writers wait only for the last.
    db.execute(COPY, &[])?;
    db.execute(COPY, &[])?;
    // A write of state holds a snapshot while it prepares, which would keep the log from starting over.
    let _paused = (writer.state.lock(), writer.connection.lock());
    db.execute(COPY, &[])
}
