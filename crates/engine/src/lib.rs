//! Runs the rules against the store: webhook bodies become facts, and facts become state.
//!
//! Calls block. This crate has no HTTP and no SQL.

mod alerts;
mod apply;
mod audit;
mod clock;
mod counter;
mod decode;
mod derive;
mod digest;
mod erasure;
mod error;
mod events;
mod explain;
mod feed;
mod hashes;
mod import;
mod json;
mod lookup;
mod narrate;
mod notes;
mod outcome;
mod readings;
mod rebuild;
mod receive;
mod recovery;
mod schedule;
mod search;
mod series;
mod settings;
mod status;
mod upgrade;
mod vitals;
mod wallet;
mod working_set;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use alerts::{Alert, AlertKind, AlertNotice, Alerts, Volume};
pub use audit::AuditEntry;
pub use clock::Clock;
pub use decode::storable;
pub use error::{Error, Result};
pub use events::{EventDetail, EventRecord, Redelivery};
pub use explain::{Explanation, recovery_note};
pub use feed::{Attempted, BadCursor, Cursor, DeadLetter, EndpointStatus, FeedPage, Parcel, Replay};
pub use import::Imported;
pub use lookup::{CustomerView, Depth, StoredCustomer};
pub use narrate::moment;
pub use outcome::{Flag, Outcome, Resulting, Skip};
use parking_lot::RwLock;
pub use rebuild::{Difference, Excess, Rebuilt, Repair};
pub use receive::{Delivery, Receipt, Source};
pub use recovery::{
    AddressedMessage, AppContact, CaseRecord, Cohort, Contact, Dispatch, Experiment, InApp, Message, MessageStatus,
    Reach, Recipient, Recovery, Reviewed, Sent, Suppressible, SuppressionKey,
};
pub use schedule::{Lane, ReadTask, Unread};
pub use search::{EventPage, EventSearch, FailureGroup};
pub use series::{Counts, LATENCY_BOUNDS_MS, Series};
use settings::Settings;
pub use settings::{Config, LocalConfig};
pub use status::Status;
use steadycat_core::Time;
use steadycat_store::Store;
pub use steadycat_store::{CaseRow, EventFilter, Location, LocationError, Seq, WithheldCount, WithheldRow};
pub use vitals::Vitals;
pub use wallet::{LedgerEntry, Opened, OpeningBalance, Refusal, Request, Transacted};

pub struct Engine {
    store: Store,
    /// What this process was started with. State is decided by `settings`, which all processes share.
    own: Config,
    settings: RwLock<Arc<Settings>>,
    clock: Clock,
    /// How many facts the next transaction takes on. It shrinks to single out one that cannot be applied.
    batch_limit: AtomicUsize,
}

impl Engine {
    /// Creates or migrates the database.
    pub fn open(location: Location, own: Config, clock: Clock) -> Result<Self> {
        let store = Store::open(location)?;
        let settings = RwLock::new(Arc::new(store.snapshot(|db| Settings::provisional(db, &own))?));
        let engine = Self { store, own, settings, clock, batch_limit: usize::MAX.into() };
        engine.check_project()?;
        engine.upgrade()?;
        Ok(engine)
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn location(&self) -> &Location {
        self.store.location()
    }

    /// For SQLite only, as is [`Engine::copy_into`].
    pub fn copy_to_file(&self, path: &std::path::Path) -> Result<()> {
        Ok(self.store.copy_to_file(path)?)
    }

    pub fn copy_into(&self, target: Location, copied: impl FnMut(&str, usize)) -> Result<()> {
        Ok(self.store.copy_into(target, copied)?)
    }

    /// Succeeds if the database answers.
    pub fn ping(&self) -> Result<()> {
        Ok(self.store.read(|db| db.last_seq().map(drop))?)
    }
}
