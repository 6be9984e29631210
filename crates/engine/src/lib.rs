//! Runs the rules against the store: webhook bodies become facts, and facts become state.
//!
//! Calls block. This crate has no HTTP and no SQL. Each folder imports only those above it here:
//!
//! | Folder | Its job |
//! |---|---|
//! | `storage` | How values are kept in the store |
//! | `settings` | The settings that decide state |
//! | `records` | Loading and saving customers |
//! | `ledger` | Posting to their wallets |
//! | `intake` | Appending events to the log |
//! | `apply` | Bringing facts into the records |
//! | `wallets` | Spends, grants, holds and opening balances |
//! | `recovery` | Cases and their messages |
//! | `queries` | Answering, and changing nothing |
//! | `jobs` | Work that falls due |
//! | `upkeep` | Upgrades, erasure, alerts and `rebuild` |

mod apply;
mod clock;
mod error;
mod faces;
mod intake;
mod jobs;
mod ledger;
mod queries;
mod records;
mod recovery;
mod settings;
mod storage;
mod upkeep;
mod wallets;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize};

pub use apply::Imported;
pub use clock::{Clock, Skew};
pub use error::{Error, Result};
pub use faces::{Jobs, Queries, Recovery, Upkeep, Wallets};
pub use intake::{Delivery, Receipt, sheet, storable};
pub use jobs::{Claim, DeadLetter, EndpointStatus, Lane, OutgoingChange, ReadTask, Replay, Sequel};
pub use ledger::LedgerEntry;
use parking_lot::{Mutex, RwLock};
pub use queries::{
    Backlog, BadCursor, Cursor, CustomerPage, CustomerStatus, CustomerView, DeniedBuyer, EventDetail, EventPage,
    EventRecord, EventSearch, Explanation, FailureGroup, FeedPage, Redelivery, RightRow, Status, StoredAnswer,
    StoredCustomer, moment, recovery_note,
};
pub use recovery::{
    AddressedMessage, AppContact, CaseRecord, CaseSearch, CaseWeek, Cohort, Contact, Dispatch, Draft, Experiment,
    InApp, ManagementPage, Message, NextMessage, Reach, Recipient, Reviewed, Suppressed, Suppression,
};
pub use settings::{Config, LocalConfig, RecoveryConfig};
use steadycat_core::Time;
use steadycat_store::Database;
pub use steadycat_store::{CaseRow, EventFilter, Location, LocationError, Seq, WithheldCount, WithheldRow};
pub use storage::hashes::{Suppressible, SuppressionKey};
pub use storage::log::Source;
pub use storage::outcome::{Flag, Outcome, Resulting, Skip};
pub use storage::series::{Counts, LATENCY_BOUNDS_MS, Series};
pub use storage::sold_once::expiry_warning;
pub use upkeep::{
    AccessRequest, Alert, AlertKind, AlertNotice, Alerts, AuditEntry, CampaignEdit, CampaignVersion, Comparison,
    Difference, Earlier, EditRefusal, Excess, FaultTotal, Finding, Grantor, KEY_PREFIX, NamedKey, Rebuilt, Repair,
    Role, Volume, key_hash,
};
pub use wallets::{
    Closing, Opened, OpeningBalance, Operation, Refusal, Request, Term, Transacted, parse_expiry,
    parse_opening_balances,
};

use crate::intake::Tail;
use crate::settings::Settings;

pub struct Engine {
    database: Database,
    /// What this process was started with. State is decided by `settings`, which all processes share.
    own: Config,
    settings: RwLock<Arc<Settings>>,
    clock: Clock,
    tail: Mutex<Tail>,
    /// How many facts the next transaction takes on. It shrinks to single out one that cannot be applied.
    batch_limit: AtomicUsize,
    /// The latest version at the last look for a restore.
    seen_version: AtomicI64,
}

impl Engine {
    /// Creates or migrates the database.
    pub fn open(location: Location, own: Config, clock: Clock) -> Result<Self> {
        let database = Database::open(location)?;
        let settings = RwLock::new(Arc::new(database.snapshot(|db| Settings::provisional(db, &own))?));
        let (tail, seen_version) = Default::default();
        let engine = Self { database, own, settings, clock, tail, batch_limit: usize::MAX.into(), seen_version };
        engine.follow_database_clock()?;
        engine.check_project()?;
        engine.upkeep().look_for_restore()?;
        engine.upkeep().upgrade()?;
        Ok(engine)
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn location(&self) -> &Location {
        self.database.location()
    }

    /// For SQLite only, as is [`Engine::copy_into`].
    pub fn copy_to_file(&self, path: &std::path::Path) -> Result<()> {
        Ok(self.database.copy_to_file(path)?)
    }

    pub fn copy_into(&self, target: Location, copied: impl FnMut(&str, usize)) -> Result<()> {
        Ok(self.database.copy_into(target, copied)?)
    }

    /// For a process that is about to end.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.database.checkpoint()?)
    }

    /// Succeeds if the database answers.
    pub fn ping(&self) -> Result<()> {
        Ok(self.database.read(|db| db.last_seq().map(drop))?)
    }
}
